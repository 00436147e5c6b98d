// What the operations' definitions have in common.
#pragma once

#include <string>
#include <vector>

#include "ir/fusion.h"

namespace fusewright {

// Throws, naming the operation, if the tensor is null.
TensorView* nonNull(TensorView* tensor, const char* operation);

TensorView* defineMove(Fusion* fusion, std::string name, const std::vector<Expr>& sizes,
                       std::vector<Operand> operands, DataType dtype);

// A move of `source`, with zeros where that is not valid.
TensorView* defineZeroFilled(Fusion* fusion, std::string name, const std::vector<Expr>& sizes,
                             const Operand& source, DataType dtype);

// The terms of a product of two reals of one type: folded, and in float for half types.
TensorView* defineProducts(std::vector<Operand> factors, const std::vector<Expr>& sizes);

// A Scan or a Sort of tensors of one shape, with a result like each.
std::vector<TensorView*> defineAlongAxis(Operation operation, const std::vector<TensorView*>& tuple,
                                         int64_t axis);
// Each element's position along one axis of `x`, folded; as int32 where that holds them all.
TensorView* positionsAlong(TensorView* x, int64_t axis, const char* operation);
// `x` itself if it has that type already, or is null.
TensorView* inType(DataType dtype, TensorView* x);
// Whether each element is not zero.
TensorView* asBool(TensorView* x, const char* operation);
// The type in which `x` is computed with. Throws unless it holds reals.
DataType realComputeType(TensorView* x, const char* operation);

// A mean of floats or doubles that is exact for equal values; see bounded_mean.h. The reduced axes
// stay, with extent 1.
TensorView* boundedMean(TensorView* x, const std::vector<int64_t>& axes);

// One flag for each axis of `tensor`. Throws if an axis is missing or named twice.
std::vector<bool> axisFlags(TensorView* tensor, const std::vector<int64_t>& axes,
                            const char* operation);

// The type that PyTorch gives to an operation on both.
DataType promoteTypes(DataType a, DataType b);

// The position of `coordinates` among the elements of a row-major tensor of `sizes`.
Expr rowMajorIndex(const std::vector<Expr>& coordinates, const std::vector<Expr>& sizes);

// Its inverse, for a position within the tensor.
std::vector<Expr> rowMajorCoordinates(Expr index, const std::vector<Expr>& sizes);

// The coordinates in a tensor of sizes `from` of the element at coordinate(0), ... of its reshape.
std::vector<Expr> reshapeCoordinates(const std::vector<Expr>& from, const std::vector<Expr>& to);

}  // namespace fusewright
