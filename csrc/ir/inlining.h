// Inlining many tensors at once.
#pragma once

#include <vector>

#include "ir/tensor_view.h"

namespace fusewright {

// Inlines each tensor as deeply as is legal, but not into an Unroll or vector axis of its own.
void inlineMost();  // all of the current fusion's
void inlineMost(const std::vector<TensorView*>& tensors);

// The same, but no deeper than the loops that correspond to the first `position` of `reference`.
void inlineAllAt(TensorView* reference, int64_t position);
// For `selected` alone. Without `best_effort`, lowering refuses a position that is not legal.
void inlineSelectedAt(const std::vector<TensorView*>& selected, TensorView* reference,
                      int64_t position, bool best_effort = false);

}  // namespace fusewright
