// What a kernel needs for particular arguments, and whether a GPU can give it.
#pragma once

#include "kernel_ir/kernel.h"

namespace fusewright::kir {

struct LaunchConfig {
  PerLaunchType<int64_t> dims;
  int64_t shared_bytes = 0;

  int64_t blocks() const;
  int64_t threads() const;
};

std::string toString(const LaunchConfig& config);

// Checks the kernel's assumptions and index type, and throws a ResourceError if the launch exceeds
// `target`: for shared memory, with the bytes needed, the bytes available and the largest buffers.
LaunchConfig launchConfig(const Kernel& kernel, const Bindings& bindings, const Target& target);

// What decides whether 32 bits are enough: each index symbol with its extent, outermost first, and
// all that is computed from them.
struct IndexUses {
  std::vector<std::pair<Expr, Expr>> extents;
  std::vector<Expr> exprs;
};
IndexUses indexUsesOf(const Kernel& kernel);

// Whether every index subexpression, in any order of evaluation, fits in 32 bits.
bool indicesFitInt32(const Kernel& kernel, const Bindings& bindings);

// Registers a thread, from the most register-array bytes live at once and a fixed allowance.
int64_t estimateRegisters(const Kernel& kernel);

}  // namespace fusewright::kir
