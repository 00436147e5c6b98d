// The launch indices: the range of each, and which of them an expression follows.
#pragma once

#include <algorithm>

#include "kernel_ir/kernel.h"
#include "symbolic/facts.h"

namespace fusewright::kir {

inline Facts launchFacts(const Kernel& kernel) {
  Facts facts;
  for (const ParallelType type : kLaunchTypes) facts.bound(launchIndex(type), kernel.launch[type]);
  return facts;
}

inline bool dependsOnThread(const Expr& expr) {
  return std::ranges::any_of(kThreadTypes,
                             [&](ParallelType type) { return expr.contains(launchIndex(type)); });
}

// Whether it varies with anything but the block's index.
inline bool variesInBlock(const Expr& expr) {
  Substitution first_block;
  for (const ParallelType type : kBlockTypes) first_block.emplace(launchIndex(type), 0);
  return fusewright::substitute(expr, first_block).varies();
}

}  // namespace fusewright::kir
