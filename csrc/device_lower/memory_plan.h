// Where a kernel's buffers live, and what that costs, for particular sizes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernel_ir/kernel.h"

namespace fusewright {

struct MemoryPlan {
  struct Buffer {
    std::string name;
    std::string label;  // the user's text
    DataType dtype;
    MemoryType memory;
    int64_t bytes = 0;              // a thread's, a block's or the grid's, by memory
    std::optional<int64_t> offset;  // in shared memory
    Lifetime lifetime;
    std::string alias;  // its host's name, or empty
    bool promoted = false;
    std::string note;
  };

  struct Barrier {
    int position;
    kir::SyncScope scope;
    kir::SyncCause cause;
    std::string reason;
  };

  struct SharedAccess {
    int position;
    std::string buffer;
    bool writes;
    int bank_conflict_ways;  // for the first warp's first access; 1 is conflict-free
  };

  // A role's wait at an mbarrier, or its arrival there.
  struct Signal {
    int position;
    std::string mbarrier;
    bool waits;
  };
  struct Role {
    int64_t warps;
    int64_t registers;  // 0 if it keeps those that it starts with
    std::vector<Signal> signals;
  };

  std::string kernel_name;
  SharedAllocator allocator = SharedAllocator::Packed;
  std::string target;
  int64_t shared_bytes = 0;
  // The most shared bytes live at once: no plan, with any number of barriers, takes fewer.
  int64_t lower_bound_bytes = 0;
  int64_t barriers = 0;  // barrier statements
  int64_t threads = 0;   // a block
  int64_t estimated_registers = 0;
  Occupancy occupancy;
  int positions = 0;  // lifetimes lie in [0, positions)

  std::vector<Buffer> buffers;  // all but inputs and outputs
  std::vector<Barrier> barrier_list;
  std::vector<SharedAccess> shared_accesses;
  std::vector<std::string> advice;

  // The shared buffers that lie one on another from 0 to `shared_bytes`, lowest first.
  std::vector<std::string> peak;
  // What it is the plan of. The functions of plan_advice.h work from these.
  std::shared_ptr<const kir::Kernel> kernel;
  Bindings bindings;
  std::vector<Role> roles;  // empty if it has none

  // By name or label; throws if there is none.
  const Buffer& buffer(std::string_view name) const;
  // Whether the two have a byte of shared memory, or a register array, in common.
  bool sharesBytes(std::string_view a, std::string_view b) const;
  // The label of the tensor that a buffer holds or serves; empty if there is none.
  std::string labelOf(std::string_view name) const;
  // `text`, with each buffer's name followed by that label.
  std::string withLabels(std::string_view text) const;
};

// For a kernel with symbolic extents, give the arguments' sizes as bindSizes takes them.
MemoryPlan memoryPlan(const kir::Kernel& kernel, const std::vector<Shape>& sizes = {});
MemoryPlan memoryPlanAt(const kir::Kernel& kernel, const Bindings& bindings);

}  // namespace fusewright
