#include "scheduler/recurrence/step_loops.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/arithmetic.h"
#include "machine/machine.h"
#include "scheduler/loops.h"

namespace fusewright {
namespace {

bool isLoop(const IterDomain* axis) { return axis != nullptr && axis->extent() != 1; }

IterDomain* loopAt(TensorView* tensor, int64_t position) {
  return position < tensor->nDims() && !tensor->axis(position)->isBroadcast()
             ? tensor->axis(position)
             : nullptr;
}

}  // namespace

ReductionTile::ReductionTile(const StepWork& work, const StepWork::Reduction& reduction,
                             const PersistentSchedule& schedule)
    : batch(schedule.batchOfGroup(work)),
      rows(reduction.parts * schedule.share),
      depth(reduction.depth),
      vector(kMaxVectorBytes) {
  for (const auto& [id, load] : reduction.loads) {
    if (load.by_depth)
      vector = std::min(vector, kMaxVectorBytes / sizeOf(reduction.terms.nodes[id].dtype));
  }
  if (!schedule.on_tensor_cores) {
    vector = std::min(vector, ceilPowerOfTwo(ceilDiv(depth, kWarpSize)));
    depth = roundUp(depth, vector);
    return;
  }
  batch = roundUp(batch, batch > kWarpMma.n ? 2 * kWarpMma.n : kWarpMma.n);
  rows = roundUp(rows, kWarpMma.m);
  depth = roundUp(depth, kWarpMma.k * schedule.warps_y);
}

TensorView* PersistentLoops::elements(TensorView* tensor, int64_t first) const {
  using enum ParallelType;
  Loops loops(tensor);
  const Axes axes = tensor->domain().loop();
  IterDomain* further = loopAt(tensor, first + std::ssize(work_.is_sharded));
  IterDomain* blocks = nullptr;
  IterDomain* rest = nullptr;
  for (size_t axis = 0; axis < work_.is_sharded.size(); ++axis) {
    IterDomain*& run = work_.is_sharded[axis] ? blocks : rest;
    run = loops.merge(run, axes[first + axis]);
  }
  IterDomain* groups = schedule_.groups > 1 ? std::exchange(rest, nullptr) : nullptr;
  if (groups != nullptr) rest = loops.peel(groups, schedule_.batchOfGroup(work_));
  rest = loops.merge(rest, loops.peel(blocks, schedule_.share));
  blocks = loops.merge(groups, blocks);
  IterDomain* x = loops.peel(rest, kWarpSize);
  IterDomain* y = loops.peel(rest, schedule_.warps_y);
  IterDomain* z = loops.peel(rest, schedule_.warps_z);
  loops.arrange({{first > 0 ? axes[0] : nullptr, Serial},
                 {blocks, schedule_.blocks > 1 ? BIDx : Unroll},
                 {rest, Unroll},
                 {z, TIDz},
                 {y, TIDy},
                 {x, TIDx},
                 {further, Unroll}});
  return tensor;
}

void PersistentLoops::copy(TensorView* tensor, const ReductionTile& tile) const {
  using enum ParallelType;
  constexpr int64_t kMostInFlight = 16;
  Loops loops(tensor);
  IterDomain* block = loopAt(tensor, 0);
  IterDomain* batch = loopAt(tensor, 1);
  IterDomain* row = loopAt(tensor, 2);
  IterDomain* rest = loopAt(tensor, 3);
  IterDomain* lanes = loops.peel(rest, tile.vector);
  rest = loops.merge(loops.merge(batch, row), rest);
  IterDomain* x = loops.peel(rest, kWarpSize);
  IterDomain* y = loops.peel(rest, schedule_.warps_y);
  IterDomain* z = loops.peel(rest, schedule_.warps_z);
  const bool is_short = rest != nullptr && rest->extent().offset() <= kMostInFlight;
  loops.arrange({{block, BIDx},
                 {rest, is_short ? Unroll : Serial},
                 {z, TIDz},
                 {y, TIDy},
                 {x, TIDx},
                 {lanes, TryVectorize}});
}

void PersistentLoops::byWarps(TensorView* tensor, const ReductionTile& tile) const {
  using enum ParallelType;
  constexpr int64_t kMostInWarp = 4;
  constexpr int64_t kMostUnrolledSteps = 8;
  Loops loops(tensor);
  IterDomain* block = loopAt(tensor, 0);
  IterDomain* batch = loopAt(tensor, 1);
  IterDomain* row = loopAt(tensor, 2);
  IterDomain* depth = loopAt(tensor, 3);
  IterDomain* lanes = loops.peel(depth, tile.vector);
  IterDomain* x = loops.peel(depth, kWarpSize);
  IterDomain* own_rows =
      loops.peel(row, std::min(ceilDiv(tile.rows, schedule_.warps_y), kMostInWarp));
  IterDomain* y = isLoop(row) ? loops.peel(row, schedule_.warps_y) : nullptr;
  IterDomain* own_batch =
      loops.peel(batch, std::min(ceilDiv(tile.batch, schedule_.warps_z), kMostInWarp));
  IterDomain* z = isLoop(batch) ? loops.peel(batch, schedule_.warps_z) : nullptr;
  const bool is_short = tile.depth <= kMostUnrolledSteps * kWarpSize * tile.vector;
  const bool reduces = tensor->definition()->kind == Operation::Kind::Reduce;
  // Axes of one position all walk in step, so among the shared loops they would be confused.
  const auto takeIfLone = [](IterDomain*& axis) {
    return isLoop(axis) ? nullptr : std::exchange(axis, nullptr);
  };
  const std::array lone = {takeIfLone(row), takeIfLone(batch), takeIfLone(depth)};
  loops.arrange({{block, BIDx},
                 {row, Serial},
                 {batch, Serial},
                 {z, TIDz},
                 {y, TIDy},
                 {x, TIDx},
                 {depth, is_short ? Unroll : Serial},
                 {lone[0], Unroll},
                 {lone[1], Unroll},
                 {lone[2], Unroll},
                 {own_rows, Unroll},
                 {own_batch, Unroll},
                 {lanes, reduces ? Unroll : TryVectorize}});
  if (tensor->getMemoryType() != MemoryType::Local) return;
  const auto count = [](std::initializer_list<IterDomain*> axes) {
    return std::ranges::count_if(axes, isLoop);
  };
  tensor->inlineAt(count({block, row, batch, z, y}) + (reduces ? 0 : count({x, depth})));
}

// Lane 4g + t holds rows g and g + 8, and columns 2t and 2t + 1, of each 16 x 8 piece.
void PersistentLoops::fragments(TensorView* tensor) const {
  using enum ParallelType;
  Loops loops(tensor);
  IterDomain* block = loopAt(tensor, 0);
  IterDomain* warp = loopAt(tensor, 1);
  IterDomain* rows = loopAt(tensor, 2);
  IterDomain* batch = loopAt(tensor, 3);
  IterDomain* steps = loopAt(tensor, 4);
  IterDomain* depth = loops.peel(steps, kWarpMma.k);
  IterDomain* g = loops.peel(rows, 8);
  IterDomain* h = loops.peel(rows, 2);
  IterDomain* e = loops.peel(batch, 2);
  IterDomain* lane = loops.merge(g, loops.peel(batch, 4));
  const ParallelType core = depth != nullptr ? Mma : Unroll;
  loops.arrange({{block, BIDx},
                 {warp, TIDy},
                 {lane, TIDx},
                 {steps, Unroll},
                 {rows, core},
                 {batch, core},
                 {h, core},
                 {e, depth != nullptr ? Mma : Vectorize},
                 {depth, Mma}});
}

}  // namespace fusewright
