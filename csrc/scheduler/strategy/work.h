// Counts the work of a kernel that streams through memory, for the cost function.
#pragma once

#include "scheduler/stage/properties.h"
#include "scheduler/stage/thread_map.h"
#include "scheduler/strategy/cost.h"

namespace fusewright {

// Those of a thread that hold no element.
inline constexpr int64_t kSpareRegisters = 24;

// All counts are one thread's.
class WorkCounter {
 public:
  WorkCounter(const StageProperties& properties, double blocks, int64_t threads);

  // `passes` times over the whole stream, in `vectors` accesses each.
  void moveGlobal(const MemoryStream& stream, const ThreadMap& map, double vectors, int passes = 1);
  void moveShared(const WarpAccess& access, double vectors);
  void compute(const Stage::Node& node, double elements);
  // Each reduction of the stage, for `results` at once, across `lanes` of a warp, then `partials`
  // in a block, then `blocks`.
  void combine(int64_t results, int64_t lanes, int64_t partials, int64_t blocks, bool is_cluster);
  // Each scan of the stage, `times` across `threads`.
  void scan(double times, int64_t threads);
  // All loads, arithmetic and stores, where a thread takes `vectors` of its row or of the stage.
  void sweep(const ThreadMap& map, bool along_rows, const std::vector<bool>& kept, double vectors);

  Work work;

 private:
  const StageProperties& properties_;
  double all_threads_;
};

}  // namespace fusewright
