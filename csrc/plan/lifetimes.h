// When each slot of a plan is last read, and what follows: releases, and the arena.
#pragma once

#include "plan/execution_plan.h"

namespace fusewright {

// What a slot holds.
struct SlotContents {
  std::string name;
  DataType dtype = DataType::Bool;
  int64_t bytes = 0;
  bool is_overwritten = false;  // of an argument, whose memory goes on to hold the new value
};

// Fills in each step's `released`, and the plan's `arena` and `offsets`. `pack` is as planArena,
// and also gets each buffer's slot.
using PackArena = std::function<ArenaPlan(
    std::vector<std::string> steps, std::vector<MemoryPlan::Buffer> buffers,
    const std::vector<int64_t>& argument_bytes, const std::vector<size_t>& slots)>;
void planLifetimes(ExecutionPlan& plan, const std::vector<SlotContents>& contents,
                   const PackArena& pack);

// Which of an arena's buffers lie below which. For nearby sizes, keeping that order takes a
// fraction of the packer's time, and packs about as well.
class ArenaOrder {
 public:
  ArenaOrder() = default;
  explicit ArenaOrder(const ExecutionPlan& plan);

  // For a copy of that plan, whose slots now have these bytes.
  void place(ExecutionPlan& plan, const std::vector<int64_t>& bytes) const;

 private:
  struct Buffer {
    size_t index;  // among the arena plan's
    size_t slot;
    std::vector<size_t> below = {};  // positions in `buffers_`
  };
  std::vector<Buffer> buffers_;  // those outside the arena, and then the others by offset
};

}  // namespace fusewright
