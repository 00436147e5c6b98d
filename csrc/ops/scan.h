// Scans: each element is folded together with all that come before it along one axis. For a scan
// from the other end, flip the operand and the result.
//
// The order of the folds is fixed for a schedule, so every run gives the same bits.
#pragma once

#include <functional>
#include <vector>

#include "ir/fusion.h"

namespace fusewright {

// Integers and bools become int64, and reals of 16 bits or fewer are folded as floats.
TensorView* cumsum(TensorView* x, int64_t axis);
TensorView* cumprod(TensorView* x, int64_t axis);
// log(cumsum(exp(x))), with no overflow.
TensorView* logcumsumexp(TensorView* x, int64_t axis);

struct ValuesAndIndices {
  TensorView* values;
  TensorView* indices;  // int64 positions along the axis
};

// NaN wins, and of equal values the latest.
ValuesAndIndices cummax(TensorView* x, int64_t axis);
ValuesAndIndices cummin(TensorView* x, int64_t axis);

// It gets an earlier and a later tuple of tensors of rank 0, which belong to a fusion of their own,
// and gives one of the same types. It must be associative, and made of pointwise operations, casts
// and numbers.
using MergeTuples = std::function<std::vector<TensorView*>(const std::vector<TensorView*>& earlier,
                                                           const std::vector<TensorView*>& later)>;

// Of tensors of one shape. An `identity`, with a number for each, makes it faster. The merge's
// tensors go into `scratch`, an empty fusion, if they must outlive the call.
std::vector<TensorView*> associativeScan(const std::vector<TensorView*>& tuple, int64_t axis,
                                         const MergeTuples& merge,
                                         const std::vector<Number>& identity = {},
                                         Fusion* scratch = nullptr);

}  // namespace fusewright
