// The loops of a block that works on a tile: a walk for each load and store, and those that reduce
// its rows.
#pragma once

#include <map>

#include "scheduler/emit/stage_emitter.h"
#include "scheduler/stage/tiling.h"

namespace fusewright {

// Of a tile, that a thread takes in unrolled code.
inline constexpr int64_t kMostUnrolledElements = 64;

// All threads go over the tile together, with its sides merged in this order.
struct Walk {
  std::vector<size_t> order;
  int64_t vector = 1;
  int64_t steps = 1;
  bool is_even = false;  // every thread has work in the last step
};

struct TiledLoad {
  Walk walk;
  Padding padding = {};
  bool is_asynchronous = false;
};

struct TileSchedule {
  std::vector<Tiling::Side> sides;
  StageLayout layout;  // its vectors are those of the reductions
  int64_t threads_x = 1;
  int64_t threads_y = 1;
  bool holds_rows = true;  // in registers, from one reduction to the next
  std::map<Stage::NodeId, TiledLoad> loads = {};
  std::vector<Walk> stores = {};
  std::vector<size_t> walks = {};   // see StageSchedule
  std::vector<size_t> blocks = {};  // the order of the tiles

  void apply(KernelWriter& writer, const Stage& stage, std::vector<NodeStorage> storage) const;
  void transform(TensorView* tensor, const Role& role) const;
};

}  // namespace fusewright
