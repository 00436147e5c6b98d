// The splits and bindings of a persistent recurrence's tensors.
//
// A reduction's tensors have the axes [block, batch, row, depth], of extent 1 where they do not
// vary. Its totals lack the last. On tensor cores the sums have [block, warp, row, batch, depth].
#pragma once

#include "base/arithmetic.h"
#include "scheduler/recurrence/step_work.h"

namespace fusewright {

// How the blocks of one persistent kernel share out a recurrence.
struct PersistentSchedule {
  int64_t blocks = 1;
  int64_t share = 1;   // of the sharded axes, for each block
  int64_t groups = 1;  // of the blocks, each of which takes all rows for a part of the batch
  bool is_cluster = false;
  bool on_tensor_cores = false;
  bool prefetches = true;  // the next step of the sequences that reductions read
  // Warps go along y for a block's rows, or on tensor cores for the depth; along z for the batch.
  int64_t warps_y = 8;
  int64_t warps_z = 1;

  int64_t blocksInGroup() const { return blocks / groups; }
  int64_t batchOfGroup(const StepWork& work) const {
    return groups == 1 ? work.batch : ceilPowerOfTwo(ceilDiv(work.batch, groups));
  }
};

// The extents of a block's share of a reduction, with what tensor cores need of padding.
struct ReductionTile {
  ReductionTile(const StepWork& work, const StepWork::Reduction& reduction,
                const PersistentSchedule& schedule);

  int64_t batch;
  int64_t rows;  // each part of each of the block's own
  int64_t depth;
  int64_t vector;  // along the depth
};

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
