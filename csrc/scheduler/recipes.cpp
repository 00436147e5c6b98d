#include "scheduler/recipes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/movement.h"
#include "scheduler/loops.h"

namespace fusewright {
namespace {

using Kind = Schedule::Kind;

bool isSerial(const IterDomain* axis) {
  return axis->getParallelType() == ParallelType::Serial ||
         axis->getParallelType() == ParallelType::Unswitch;
}

void scheduleAfterProduct(TensorView* tensor, const Role& role, const Schedule& schedule,
                          ParallelType lane_type) {
  const bool has_columns = role.per_element || !schedule.tiles.spans_rows;
  const size_t batch_axes = schedule.order.size() - schedule.row_axes - schedule.column_axes;
  const size_t first = mergeRun(tensor, 0, batch_axes) != nullptr ? 1 : 0;
  mergeRun(tensor, first, schedule.row_axes);
  if (has_columns) mergeRun(tensor, first + 1, schedule.column_axes);
  scheduleEpilogue(tensor, schedule.tiles, has_columns);
  if (has_columns) tensor->axis(-1)->parallelize(lane_type);
}

void scheduleTranspose(TensorView* tensor, const Role& role, const Schedule& schedule,
                       ParallelType lane_type) {
  using enum ParallelType;
  Loops loops(tensor);
  IterDomain* batch =
      mergeRun(tensor, 0, schedule.row_rank - schedule.load_axes - schedule.store_axes);
  const size_t first = batch != nullptr ? 1 : 0;
  IterDomain* along_loads = mergeRun(tensor, first, schedule.load_axes);
  IterDomain* along_stores = mergeRun(tensor, first + 1, schedule.store_axes);
  IterDomain* load_side = loops.peel(along_loads, schedule.tile);
  IterDomain* store_side = loops.peel(along_stores, schedule.tile);
  IterDomain* blocks = loops.merge(loops.merge(batch, along_loads), along_stores);
  IterDomain* lanes = loops.peel(role.is_tile ? load_side : store_side, schedule.vector);
  IterDomain* steps =
      role.is_tile ? loops.merge(store_side, load_side) : loops.merge(load_side, store_side);
  IterDomain* threads = loops.peel(steps, schedule.threads_x);
  loops.arrange({{blocks, BIDx}, {steps, Unroll}, {threads, TIDx}, {lanes, lane_type}});
  // Threads that read down a column are a vector of rows apart; a gap there staggers their banks.
  if (role.is_tile)
    tensor->padStorage(
        schedule.tile * schedule.vector,
        schedule.vector > 1 ? schedule.vector : std::max(1, 4 / sizeOf(tensor->dtype())));
}

}  // namespace

bool Recipe::hasSerialLoop() const {
  return schedule_.kind != Kind::Pointwise && schedule_.kind != Kind::Transpose &&
         schedule_.rung != Schedule::Rung::Registers;
}

void Recipe::apply(TensorView* tensor, const Role& role) const {
  using enum ParallelType;
  const ParallelType lane_type = role.moves_vectors ? TryVectorize : Unroll;
  if (schedule_.kind == Kind::Product)
    return scheduleAfterProduct(tensor, role, schedule_, lane_type);
  if (schedule_.kind == Kind::Transpose)
    return scheduleTranspose(tensor, role, schedule_, lane_type);
  Loops loops(tensor);
  IterDomain* rows = mergeRun(tensor, 0, schedule_.row_rank);
  IterDomain* row = mergeRun(tensor, rows != nullptr ? 1 : 0,
                             role.per_element ? schedule_.order.size() - schedule_.row_rank : 0);
  const bool is_inner = schedule_.kind == Kind::Inner;
  IterDomain* lanes = loops.peel(is_inner ? row : rows, schedule_.vector, row_start_);
  IterDomain* x = loops.peel(is_inner ? row : rows, schedule_.threads_x);
  IterDomain* y = loops.peel(is_inner ? rows : row, schedule_.threads_y);
  if (schedule_.rung == Schedule::Rung::Resident) {
    IterDomain* blocks = loops.peel(rows, blocks_);
    return loops.arrange(
        {{blocks, BIDx}, {rows, Serial}, {y, TIDy}, {row, Unroll}, {x, TIDx}, {lanes, lane_type}});
  }
  // A row in registers has no serial loop: all that is left of it is unrolled.
  IterDomain* unrolled =
      schedule_.rung == Schedule::Rung::Registers
          ? std::exchange(row, nullptr)
          : loops.peel(schedule_.kind == Kind::Pointwise ? rows : row, schedule_.unroll);
  IterDomain* shares = loops.peel(row, blocks_);
  loops.arrange({{rows, BIDx},
                 {shares, BIDy},
                 {is_inner ? y : nullptr, TIDy},
                 {row, schedule_.unswitches ? Unswitch : Serial},
                 {unrolled, Unroll},
                 {is_inner ? nullptr : y, TIDy},
                 {x, TIDx},
                 {lanes, lane_type}});
}

void Recipe::inlineInSerialLoop(TensorView* tensor) const {
  if (!hasSerialLoop()) return;
  const Axes& loop = tensor->domain().loop();
  tensor->inlineAt(std::ranges::find_if(loop, isSerial) - loop.begin() + 1);
}

TensorView* Recipe::partialSums(TensorView* reduction) const {
  TensorView* own = reduction->rFactor(schedule_.threads_y > 1 ? Shape{1, 2} : Shape{1});
  Shape blocks_first(own->rank());
  std::iota(blocks_first.begin(), blocks_first.end(), -1);
  TensorView* published = permute(own, blocks_first)->setMemoryType(MemoryType::Global);

  applyAlongRow(published, 1);
  return published;
}

void Recipe::applyAlongRow(TensorView* tensor, size_t first) const {
  using enum ParallelType;
  Loops loops(tensor);
  IterDomain* blocks = first > 0 ? tensor->axis(0) : nullptr;
  IterDomain* columns = mergeRun(tensor, first, tensor->rank() - first);
  IterDomain* lanes = loops.peel(columns, schedule_.vector);
  IterDomain* x = loops.peel(columns, schedule_.threads_x);
  loops.arrange({{blocks, BIDx}, {columns, Unroll}, {x, TIDx}, {lanes, TryVectorize}});
}

void Recipe::applyToColumns(TensorView* tensor, bool has_blocks) const {
  using enum ParallelType;
  Loops loops(tensor);
  IterDomain* partials = has_blocks ? tensor->axis(0) : nullptr;
  IterDomain* columns =
      mergeRun(tensor, has_blocks ? 1 : 0, schedule_.order.size() - schedule_.row_rank);
  IterDomain* x = loops.peel(columns, schedule_.columns_per_block);
  IterDomain* blocks = loops.peel(columns, blocks_);
  IterDomain* y = loops.peel(partials, schedule_.threads_y);
  IterDomain* unrolled = loops.peel(partials, schedule_.partials_in_flight);
  loops.arrange({{blocks, BIDx},
                 {columns, Serial},
                 {partials, Serial},
                 {unrolled, Unroll},
                 {y, TIDy},
                 {x, TIDx}});
}

void Recipe::inlineInUnrolledLoop(TensorView* tensor, bool best_effort) {
  const Axes& loop = tensor->domain().loop();
  tensor->inlineAt(std::ranges::find(loop, ParallelType::Unroll, &IterDomain::getParallelType) -
                       loop.begin() + 1,
                   best_effort);
}

void Recipe::inlineUpToVector(TensorView* tensor) {
  const Axes& loop = tensor->domain().loop();
  const auto last_outer = std::find_if(loop.rbegin(), loop.rend(), [](const IterDomain* axis) {
    return isLaunch(axis->getParallelType()) || isSerial(axis);
  });
  tensor->inlineAt(loop.rend() - last_outer);
}

}  // namespace fusewright
