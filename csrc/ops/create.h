// Tensors and scalars that have no tensor operand. They join the fusion of the current FusionGuard.
#pragma once

#include <vector>

#include "ir/fusion.h"

namespace fusewright {

// Inputs: pass each to Fusion::addInput. A size of -1 is symbolic, and a size of 1 broadcasts.
// Those not named Contig take any strides.
TensorView* makeSymbolicTensor(size_t rank, DataType dtype = DataType::Float);
TensorView* makeContigTensor(size_t rank, DataType dtype = DataType::Float);
TensorView* makeConcreteTensor(const Shape& sizes, DataType dtype = DataType::Float);
TensorView* makeContigConcreteTensor(const Shape& sizes, DataType dtype = DataType::Float);
// Integers arrive as int64 and reals as double.
Scalar makeScalar(DataType dtype);

TensorView* full(const std::vector<Expr>& sizes, const Scalar& value,
                 DataType dtype = DataType::Float);
TensorView* zeros(const std::vector<Expr>& sizes, DataType dtype = DataType::Float);
TensorView* ones(const std::vector<Expr>& sizes, DataType dtype = DataType::Float);
// start, start + step, ...
TensorView* iota(const Expr& length, const Scalar& start = 0, const Scalar& step = 1,
                 DataType dtype = DataType::Int64);

// Uniform in [0, 1). An element depends only on the seed, the offset and its row-major position,
// never on the schedule; give each draw from one seed its own offset.
TensorView* uniform(const std::vector<Expr>& sizes, const Scalar& seed, const Scalar& offset,
                    DataType dtype = DataType::Float);

}  // namespace fusewright
