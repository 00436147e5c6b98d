// Rewrites pairs of reductions, of which the second waits for the first, as one reduction of a
// tuple. The row is then read once less, and its threads meet once less.
#pragma once

#include <memory>

#include "scheduler/segment.h"
#include "scheduler/situation.h"

namespace fusewright {

enum class OnePass : uint8_t {
  Softmax,  // sum(exp(x - max(x)))
  All,      // also sum((x - mean(x))^2), whose combiner costs more than a pass over shared memory
};

// Null if there is nothing to rewrite. The stores keep their order.
std::shared_ptr<const Segment> inOnePass(const Situation& situation, const Segment& segment,
                                         OnePass which);

}  // namespace fusewright
