// Matrix products. Half and bfloat16 operands accumulate in float, on tensor cores.
#pragma once

#include "ir/fusion.h"

namespace fusewright {

// As PyTorch's: leading axes broadcast, and an operand may be a vector.
TensorView* matmul(TensorView* a, TensorView* b);
// x times the transpose of `weight`, plus `bias` if it is not null, rounded once.
TensorView* linear(TensorView* x, TensorView* weight, TensorView* bias = nullptr);
// matmul before it rounds: float for half and bfloat16.
TensorView* wideMatmul(TensorView* a, TensorView* b);

// For the schedulers: the multiplication, if `operation` is such a product of halves. Its last root
// axis is the one that is summed over.
const Operation* multiplicationOf(const Operation& operation);

}  // namespace fusewright
