// Turns the partitioner's groups into kernels that store only what is read, and splits one in two
// where its reduction would starve the work that feeds it.
#pragma once

#include "scheduler/partition/partitioner.h"
#include "scheduler/partition/stored_values.h"

namespace fusewright {

// A split must win by this factor, since the estimate is rough and memory for intermediates is not
// free.
inline constexpr double kSplitMargin = 0.95;

// A step that later operations may still join.
struct DraftKernel {
  Group group;  // its stores include every reduction's results, until `finish` drops the unread
  std::string why_apart;
  double time = 0;
  std::vector<const Operation*> external;
  std::vector<const TensorView*> storable;  // those that have their home here, unless stored
  SharedGraph chain;                        // in the place of a group; nothing joins it
};

class Finisher {
 public:
  // Keeps references.
  Finisher(const BoundFusion& bound, StoredValues& stored, KernelCache& cache, bool fuse_always)
      : bound_(bound), stored_(stored), cache_(cache), fuse_always_(fuse_always) {}

  // Of the group as kernel number `index`: as one kernel, or as two if `finish` will split it.
  double timeOf(size_t index, const Group& group, const SharedGraph& graph);
  Partition finish(const std::vector<DraftKernel>& kernels);

 private:
  // A kernel with reductions may have too few or too hungry blocks for the work that feeds them.
  struct Split {
    const TensorView* tensor;  // that the first stage stores
    SharedGraph first;
    SharedGraph rest;
    double time;
  };

  std::optional<Split> splitOffFirstStage(size_t index, const Group& group, double fused_time,
                                          bool may_store_more);

  const BoundFusion& bound_;
  StoredValues& stored_;
  KernelCache& cache_;
  bool fuse_always_;
  Boundaries split_off_;
};

}  // namespace fusewright
