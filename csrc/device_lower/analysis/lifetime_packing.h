// Offset packing for items that conflict exactly when their lifetimes meet, as an arena's do.
// Knowing the lifetimes lets the search prune far more than `pack` can.
#pragma once

#include "device_lower/analysis/packing.h"

namespace fusewright {

struct LiveItem {
  int64_t begin;  // live in [begin, end)
  int64_t end;
  int64_t size;  // at least 1

  bool operator==(const LiveItem&) const = default;
};

// No packing is lower than this.
int64_t mostLiveAtOnce(const std::vector<LiveItem>& items);

// What planning can afford for so many items: at most about a tenth of a second.
int64_t planningStepsFor(size_t items);

// It ends at the lower bound, or after about `steps` steps. The result depends on the arguments
// alone. Every offset is a sum of sizes.
Packing packLifetimes(const std::vector<LiveItem>& items, int64_t steps);

}  // namespace fusewright
