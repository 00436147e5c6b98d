// Turns a scheduled fusion into a kernel. lower.cpp holds the table of passes.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "ir/fusion.h"
#include "kernel_ir/kernel.h"

namespace fusewright {

struct LowerOptions {
  SharedAllocator shared_allocator = SharedAllocator::Packed;
  // Lets Packed add barriers unasked, where they make the kernel fit or raise its occupancy.
  bool automatic_promotion = true;
  // Keeps FusionExecutorCache from splitting a kernel for speed; it still splits where it must.
  bool fuse_always = false;
  Target target = {};
  // Example arguments, from bindArguments or bindSizes. The kernel is specialized for them, and
  // lists what it assumed. Without them it is general, and assumes only what it cannot do without.
  std::optional<Bindings> example = std::nullopt;
  // Called after each pass with its name. It may edit the kernel.
  std::function<void(std::string_view pass, kir::Kernel& kernel)> after_pass = nullptr;
  // For a dependent launch: the inputs that no kernel which may still be running writes.
  std::optional<std::vector<size_t>> settled_inputs = std::nullopt;
};

// Throws a ScheduleError for a schedule that would give a wrong value.
kir::Kernel lower(const Fusion& fusion, const LowerOptions& options = {});

// Runs the passes on kernel IR that was built directly.
kir::Kernel runPasses(kir::Kernel kernel, const LowerOptions& options = {});

}  // namespace fusewright
