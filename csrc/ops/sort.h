// Sorting along one axis. NaN is greater than any number, and equal values keep their order.
#pragma once

#include "ops/scan.h"

namespace fusewright {

struct SortOptions {
  bool descending = false;
  // Without them the sort is faster, `indices` is null, and -0 counts as less than 0.
  bool with_indices = true;
};

// An axis of symbolic size may be at most longestSortInBlock. A longer one of constant size takes
// several kernels.
ValuesAndIndices sort(TensorView* x, int64_t axis, const SortOptions& options = {});
TensorView* argsort(TensorView* x, int64_t axis, bool descending = false);
// The first k of that sort.
ValuesAndIndices topk(TensorView* x, int64_t k, int64_t axis,
                      const SortOptions& options = {.descending = true});

// The most elements that one block sorts, for any size of the axis: from 4,096 to 16,384.
int64_t longestSortInBlock(DataType dtype, bool with_indices);

}  // namespace fusewright
