// What holds everywhere in a kernel: the range of each launch index.
#pragma once

#include "kernel_ir/kernel.h"
#include "symbolic/facts.h"

namespace fusewright::kir {

inline Facts launchFacts(const Kernel& kernel) {
  Facts facts;
  for (const ParallelType type : kLaunchTypes) facts.bound(launchIndex(type), kernel.launch[type]);
  return facts;
}

}  // namespace fusewright::kir
