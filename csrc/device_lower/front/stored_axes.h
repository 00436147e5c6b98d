// Which axes an on-chip buffer holds, and in what order.
#pragma once

#include <unordered_map>

#include "ir/loop_nests.h"

namespace fusewright {

// For each operation that has any, the root axes along which its result is constant because of an
// `expand`, and which no vector or tile runs along.
using ExpandedAxes = std::unordered_map<const Operation*, Axes>;
ExpandedAxes expandedAxesOf(const Fusion& fusion, const LoopNests& nests);

struct StoredAxes {
  Axes axes;      // outermost first
  Axes left_out;  // expanded: position 0 alone is written, and stands for all
};

// `loops` are the loop axes that the buffer must tell apart. They keep their order unless the
// domain has an allocation order. With `may_join`, an axis of that order is held whole in place of
// its loop axes, where all of those are to be stored.
StoredAxes arrangeAxes(const Domain& domain, const Axes& loops, const Axes& expanded,
                       bool may_join);

}  // namespace fusewright
