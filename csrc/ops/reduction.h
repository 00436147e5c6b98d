// Reductions over any axes. Half types accumulate in float.
#pragma once

#include <vector>

#include "ir/fusion.h"

namespace fusewright {

// Bools and integers sum and multiply in int64.
TensorView* sum(TensorView* x, const std::vector<int64_t>& axes, bool keep_dim = false);
TensorView* prod(TensorView* x, const std::vector<int64_t>& axes, bool keep_dim = false);
// NaN propagates. The reduced axes must not be empty.
TensorView* max(TensorView* x, const std::vector<int64_t>& axes, bool keep_dim = false);
TensorView* min(TensorView* x, const std::vector<int64_t>& axes, bool keep_dim = false);
TensorView* any(TensorView* x, const std::vector<int64_t>& axes, bool keep_dim = false);
TensorView* all(TensorView* x, const std::vector<int64_t>& axes, bool keep_dim = false);
// The first row-major position, within the reduced axes, of the extreme or of a NaN.
TensorView* argmax(TensorView* x, const std::vector<int64_t>& axes, bool keep_dim = false);
TensorView* argmin(TensorView* x, const std::vector<int64_t>& axes, bool keep_dim = false);
TensorView* mean(TensorView* x, const std::vector<int64_t>& axes, bool keep_dim = false);
TensorView* var(TensorView* x, const std::vector<int64_t>& axes, int64_t correction = 1,
                bool keep_dim = false);

// The three share one schedule: transforming any of them transforms all. Half types give float.
struct WelfordResult {
  TensorView* avg;
  TensorView* var_sum;  // the sum of squared deviations from the mean
  TensorView* n;
};
WelfordResult Welford(TensorView* x, const std::vector<int64_t>& axes);

// Softmax's two statistics, in one pass. They share one schedule. Half types give float.
struct MaxSumResult {
  TensorView* max;
  TensorView* sum;  // of exp(x - max); 0 where the max is -infinity
};
MaxSumResult maxAndSumExp(TensorView* x, const std::vector<int64_t>& axes);

// How many elements of x each result of a reduction over `axes` covers.
Expr reducedCount(TensorView* x, const std::vector<int64_t>& axes);

}  // namespace fusewright
