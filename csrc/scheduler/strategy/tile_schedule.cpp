#include "scheduler/strategy/tile_schedule.h"

#include <ranges>
#include <utility>

#include "scheduler/loops.h"

namespace fusewright {

void TileSchedule::transform(TensorView* tensor, const Role& role) const {
  using enum ParallelType;
  constexpr int64_t kUnrolledInLoop = 8;
  Loops loops(tensor);
  std::vector<IterDomain*> outer;
  for (const Tiling::Side& side : sides) {
    if (role.per_element || !side.is_reduced)
      outer.push_back(mergeRun(tensor, outer.size(), side.axes.size()));
  }
  std::vector<IterDomain*> inner;
  for (IterDomain*& axis : outer) {
    const Tiling::Side& side = sides[inner.size()];
    inner.push_back(side.isWhole() ? std::exchange(axis, nullptr) : loops.peel(axis, side.tile));
  }
  const auto merged = [&](const std::vector<IterDomain*>& axes, const auto& order) {
    IterDomain* all = nullptr;
    for (const size_t side : order) all = side < axes.size() ? loops.merge(all, axes[side]) : all;
    return all;
  };
  IterDomain* block = merged(outer, blocks);

  if (role.tile || role.walk) {
    const Walk& walk = role.tile ? loads.at(*role.tile).walk : stores[*role.walk];
    IterDomain* steps = merged(inner, walk.order);
    IterDomain* lanes = loops.peel(steps, walk.vector);
    IterDomain* x = loops.peel(steps, threads_x);
    IterDomain* y = loops.peel(steps, threads_y);
    const bool is_short = walk.steps * walk.vector <= kMostUnrolledElements ||
                          (role.tile && !loads.at(*role.tile).is_asynchronous);
    // One test of the tile's edges, rather than a branch for each element.
    IterDomain* for_all = walk.is_even && is_short ? loops.wrap(steps) : nullptr;
    IterDomain* for_each = role.walk && for_all == nullptr ? loops.wrap(lanes) : nullptr;
    loops.arrange({{block, BIDx},
                   {for_all, Unswitch},
                   {steps, is_short ? Unroll : Serial},
                   {y, TIDy},
                   {x, TIDx},
                   {for_each, Unswitch},
                   {lanes, role.laneType()}});
    if (role.tile && tensor->getMemoryType() == MemoryType::Shared)
      tensor->padStorage(loads.at(*role.tile).padding.run, loads.at(*role.tile).padding.gap);
    return;
  }
  const auto kept =
      static_cast<size_t>(std::ranges::count(sides, false, &Tiling::Side::is_reduced));
  IterDomain* rows = merged(inner, std::views::iota(size_t{0}, kept));
  IterDomain* row = merged(inner, std::views::iota(kept, sides.size()));
  const bool is_inner = layout.along_rows;
  IterDomain* lanes = loops.peel(row, layout.vector);
  IterDomain* x = loops.peel(is_inner ? row : rows, threads_x);
  IterDomain* y = loops.peel(is_inner ? rows : row, threads_y);
  IterDomain* unrolled =
      holds_rows ? std::exchange(row, nullptr) : loops.peel(row, kUnrolledInLoop);
  loops.arrange({{block, BIDx},
                 {rows, Unroll},
                 {is_inner ? y : x, is_inner ? TIDy : TIDx},
                 {row, Serial},
                 {unrolled, Unroll},
                 {is_inner ? x : y, is_inner ? TIDx : TIDy},
                 {lanes, role.laneType()}});
}

void TileSchedule::apply(KernelWriter& writer, const Stage& stage,
                         std::vector<NodeStorage> storage) const {
  std::vector<bool> is_asynchronous(stage.nodes.size());
  for (const auto& [id, load] : loads) is_asynchronous[id] = load.is_asynchronous;
  StageEmitter(writer, stage, layout)
      .emit({.transform = std::bind_front(&TileSchedule::transform, this),
             .serial_loop =
                 holds_rows ? StageSchedule::SerialLoop::None : StageSchedule::SerialLoop::AlongRow,
             .loads_in_each_pass = !holds_rows,
             .storage = std::move(storage),
             .walks = walks,
             .is_asynchronous = std::move(is_asynchronous)});
}

}  // namespace fusewright
