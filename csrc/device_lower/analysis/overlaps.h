// What it would cost for two shared buffers to overlap.
#pragma once

#include "device_lower/analysis/hazards.h"
#include "device_lower/analysis/liveness.h"
#include "device_lower/analysis/packing.h"

namespace fusewright {

// Periods are in the terms of PackingProblem::Constraint; 1 allows any overlap.
struct Overlap {
  struct OpenHazard {
    Hazard hazard;   // no barrier of the kernel orders it
    int64_t period;  // at which it is no hazard, because each byte keeps its thread
  };

  size_t earlier;  // tenants
  size_t later;
  bool is_impossible;  // both are live at once
  std::vector<OpenHazard> hazards;

  // At which they may overlap if the kernel gets the barriers `added`, and no others.
  int64_t period(const Outline& outline, const std::vector<Barrier>& added) const;
};

// One for each pair.
std::vector<Overlap> possibleOverlaps(const Outline& outline, const std::vector<Tenant>& tenants);

}  // namespace fusewright
