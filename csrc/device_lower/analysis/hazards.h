// Pairs of accesses that a barrier must keep apart, and the fewest barriers that do it.
#pragma once

#include <vector>

#include "device_lower/analysis/outline.h"

namespace fusewright {

struct Hazard {
  size_t earlier;  // sites
  size_t later;
  size_t scope;            // the one to hold the barrier
  bool crosses_back_edge;  // `later` is in a later iteration of that scope
  kir::SyncScope reach = kir::SyncScope::Block;
};

// Each way in which one of the two sites can run before the other. There is none between two roles:
// handoffs order one buffer's accesses, and lifetimes those of two that share bytes.
std::vector<Hazard> orderings(const Outline& outline, size_t a, size_t b);

// Whether one of the barriers is sure to run between the two.
bool isOrdered(const Outline& outline, const Hazard& hazard, const std::vector<Barrier>& barriers);

// Barriers that, with those in `existing`, order every hazard. Inner scopes go first, since their
// barriers may serve the scopes around them; within a scope the number is the least possible.
std::vector<Barrier> fewestBarriers(const Outline& outline, std::vector<Hazard> hazards,
                                    std::vector<Barrier> existing);

// "T1 is written before other threads read it"
std::string describe(const Outline& outline, const Hazard& hazard);

}  // namespace fusewright
