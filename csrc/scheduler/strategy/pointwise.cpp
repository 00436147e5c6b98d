// Nothing is reduced. Any movement can run with all its axes as one, in the order of the stores.
// Where operands are broadcast, the loops of a reduction load and compute those less often.

#include <ranges>

#include "base/arithmetic.h"
#include "base/text.h"
#include "scheduler/loops.h"
#include "scheduler/stage/regrouping.h"
#include "scheduler/strategy/row_schedule.h"

namespace fusewright {
namespace {

Candidate flatCandidate(const StageProperties& properties, const StageLayout& layout,
                        int64_t unroll) {
  const int64_t vector = layout.vector;
  const int64_t threads = properties.budgets.small_block;
  const int64_t in_block = threads * unroll * vector;
  // An interleaved axis is the layout's first.
  const size_t first = properties.interleaved ? 1 : 0;
  const std::vector<size_t> axes(layout.order.begin() + static_cast<ptrdiff_t>(first),
                                 layout.order.end());
  WorkCounter counter(properties, real(ceilDiv(properties.rows, in_block)), threads);
  counter.sweep({properties.extents, vector, {{axes, threads, in_block}}},
                /*along_rows=*/false, {}, real(unroll));
  counter.work.registers += unroll * registersForLoads(properties, vector);
  counter.work.round_trips = 1;

  const auto transform = [=, rank = axes.size()](TensorView* tensor, const Role& role) {
    using enum ParallelType;
    Loops loops(tensor);
    IterDomain* blocks = mergeRun(tensor, first, rank);
    IterDomain* lanes = loops.peel(blocks, vector);
    IterDomain* x = loops.peel(blocks, threads);
    IterDomain* unrolled = loops.peel(blocks, unroll);
    if (first > 0) blocks = loops.merge(blocks, tensor->axis(0));
    loops.arrange({{blocks, BIDx}, {unrolled, Unroll}, {x, TIDx}, {lanes, role.laneType()}});
  };
  return {
      .name = "pointwise",
      .graph = properties.graph,
      .work = counter.work,
      .apply = [&stage = properties.stage, layout, transform](
                   KernelWriter& writer) { StageEmitter(writer, stage, layout).emit({transform}); },
      .details = str("  ", threads, " threads, each with ", unroll, " x ", vector, " elements",
                     first > 0 ? ", repeats interleaved" : "", "\n")};
}

// A block takes a few steps along the axes that stand for a reduction's.
void addInRows(const StageProperties& rows, const Guard& needs, Candidates& candidates) {
  for (const StageLayout& layout : layoutsOf(rows)) {
    for (const int64_t bytes : {2 * kMaxVectorBytes, 4 * kMaxVectorBytes}) {
      RowSchedule schedule{layout};
      schedule.unswitches = true;
      const int64_t threads = rows.budgets.small_block;
      const int64_t unroll = vectorsInFlight(rows, layout.vector, bytes);
      const int64_t along = layout.along_rows ? rows.vectorsInRow(layout) : rows.width;
      schedule.threads_x = std::min(
          ceilPowerOfTwo(layout.along_rows ? along / unroll : ceilDiv(rows.rows, layout.vector)),
          layout.along_rows ? threads : kWarpSize);
      schedule.threads_y =
          layout.along_rows && layout.row_rank == 0 ? 1 : threads / schedule.threads_x;
      if (!layout.along_rows && along < schedule.threads_y * unroll) {
        schedule.threads_x = threads;
        schedule.threads_y = 1;
      }
      const int64_t steps = ceilDiv(along, schedule.threadsInRow());
      schedule.unroll = std::min(unroll, ceilPowerOfTwo(steps));
      schedule.blocks_per_row =
          std::clamp<int64_t>(steps / schedule.unroll, 1, rows.target.max_grid[1]);
      Candidate& candidate = candidates.emplace_back(candidateFor(rows, schedule));
      candidate.name = layout.along_rows ? "pointwise, a row at a time" : "pointwise, down columns";
      candidate.needs = needs;
    }
  }
}

void addInterleaved(const StageProperties& properties, Candidates& candidates) {
  Guard needs;
  const std::optional<StageProperties> split = withRepeatsInterleaved(properties, needs);
  if (!split) return;
  StageLayout layout = split->layout;
  std::erase(layout.order, *split->interleaved);
  layout.vector = alignedWidth(split->dominant(), split->extents, layout.order,
                               kMaxVectorBytes / split->dominant().element_bytes);
  layout.order.insert(layout.order.begin(), *split->interleaved);
  for (const int64_t bytes : {2 * kMaxVectorBytes, 4 * kMaxVectorBytes}) {
    candidates.push_back(
        flatCandidate(*split, layout, vectorsInFlight(*split, layout.vector, bytes)));
    candidates.back().needs = needs;
  }
}

void addBroadcasting(const StageProperties& properties, Candidates& candidates) {
  constexpr int64_t kShortestRow = 4096;
  constexpr int64_t kShortestRun = 256;
  const auto inRows = [&](Stage stage) {
    return StageProperties(properties.bound, graphOf(std::move(stage)), properties.target);
  };
  std::vector<bool> is_invariant(properties.extents.size(), true);
  for (const MemoryStream& stream : properties.streams) {
    for (size_t axis = 0; axis < is_invariant.size() && !properties.isLarge(stream); ++axis)
      is_invariant[axis] = is_invariant[axis] && stream.strides[axis] == 0;
  }
  // Long rows also keep vectors from straddling the end of one.
  std::vector<bool> is_inner(is_invariant.size());
  int64_t width = 1;
  for (const size_t axis : std::views::reverse(properties.memory_order)) {
    if (width >= kShortestRow) break;
    is_inner[axis] = true;
    width *= properties.extents[axis];
  }
  const bool selects =
      std::ranges::count(properties.stage.nodes, Stage::Node::Kind::Select, &Stage::Node::kind) > 0;
  if (width >= kShortestRow && width < properties.rows && !selects)
    addInRows(inRows(asRows(properties.stage, is_inner)), {}, candidates);

  if (std::ranges::count(is_invariant, true) == 0 || std::ranges::count(is_invariant, false) == 0)
    return;
  const StageProperties invariant = inRows(asRows(properties.stage, is_invariant));
  if (std::optional<Regrouped> columns = keepingInnerRun(invariant, kShortestRun))
    addInRows(inRows(std::move(columns->stage)), columns->needs, candidates);
}

}  // namespace

Candidates offerPointwise(const Problem& problem) {
  if (problem.alone() == nullptr || problem.alone()->stage.hasRows()) return {};
  const StageProperties& properties = *problem.alone();
  const StageLayout& own = properties.layout;
  Candidates candidates = {
      flatCandidate(properties, own, properties.unrollFor(2 * kMaxVectorBytes, own.vector))};
  if (properties.extents.empty() || !problem.isWorthImproving(candidates[0])) return candidates;

  std::vector<StageLayout> layouts = layoutsOf(properties);
  // Whole vectors for the stores, whatever the loads can do.
  layouts.emplace_back(own).vector =
      std::max(own.vector, alignedWidth(properties.dominant(), properties.extents, own.order,
                                        vectorsInFlight(properties, 1, kMaxVectorBytes)));
  for (const StageLayout& layout : layouts) {
    for (const int64_t bytes : {kMaxVectorBytes, 2 * kMaxVectorBytes, 4 * kMaxVectorBytes}) {
      candidates.push_back(
          flatCandidate(properties, layout, vectorsInFlight(properties, layout.vector, bytes)));
    }
  }
  if (!properties.stage.scatters()) {
    addInterleaved(properties, candidates);
    if (!properties.stage.hasReduction()) addBroadcasting(properties, candidates);
  }
  rankAlternatives(candidates, 1, problem.target);
  return candidates;
}

}  // namespace fusewright
