// All that a pass may know besides the kernel.
#pragma once

#include "device_lower/lower.h"
#include "symbolic/facts.h"

namespace fusewright {

struct PassContext {
  const LowerOptions& options;
  Assumptions assumptions;
};

// What holds everywhere in the kernel: the range of each launch index.
inline Facts launchFacts(const kir::Kernel& kernel) {
  Facts facts;
  for (const ParallelType type : kLaunchTypes)
    facts.bound(kir::launchIndex(type), kernel.launch[type]);
  return facts;
}

}  // namespace fusewright
