// The splits and bindings of a persistent recurrence's tensors.
//
// A reduction's tensors have the axes [block, batch, row, depth], of extent 1 where they do not
// vary. Its totals lack the last. On tensor cores the sums have [block, warp, row, batch, depth].
#pragma once

#include "scheduler/persistent_schedules.h"

namespace fusewright {

class PersistentLoops {
 public:
  PersistentLoops(const StepWork& work, const PersistentSchedule& schedule)
      : work_(work), schedule_(schedule) {}

  // For a tensor in the step's space, which starts at axis `first`. A further axis is unrolled.
  TensorView* elements(TensorView* tensor, int64_t first = 0) const;
  // All threads share the filling of an operand in shared memory.
  void copy(TensorView* tensor, const ReductionTile& tile) const;
  // Each warp takes a few rows and a few of the batch, with its lanes along the depth.
  void byWarps(TensorView* tensor, const ReductionTile& tile) const;
  // Each warp takes all rows and all of the batch, for its part of the depth.
  void fragments(TensorView* tensor) const;

 private:
  const StepWork& work_;
  const PersistentSchedule& schedule_;
};

}  // namespace fusewright
