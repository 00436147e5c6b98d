// A reduction in two kernels. The first reduces only some of the axes, so it has more rows to
// spread over the GPU, or longer runs of kept elements to move as vectors. The second reduces the
// rest.

#include "base/arithmetic.h"
#include "base/text.h"
#include "scheduler/stage/one_pass.h"
#include "scheduler/stage/regrouping.h"
#include "scheduler/stage/row_passes.h"
#include "scheduler/strategy/strategy.h"

namespace fusewright {
namespace {

// With less than this left to reduce, the partial results would be a good part of the traffic.
constexpr int64_t kShortestRow = 6;
constexpr int64_t kRowOfTile = 128;

bool makesOnePass(const Stage& stage) {
  const std::vector<int> passes = firstPasses(stage);
  return std::ranges::max(passes) == 1 &&
         std::ranges::none_of(stage.stores, [&](const Stage::Store& store) {
           return store.per_element && passes[store.value] > 0;
         });
}

}  // namespace

Candidates offerTwoSteps(const Problem& problem) {
  if (problem.alone() == nullptr || !problem.alone()->stage.hasRows() ||
      problem.alone()->width < 2 * kShortestRow || problem.alone()->rows == 0)
    return {};
  const StageProperties merged = inOnePass(*problem.alone(), OnePass::All);
  if (!makesOnePass(merged.stage) || merged.stage.runsAlongRows()) return {};

  const int64_t sms = problem.target.sm_count;
  const int64_t vector = kMaxVectorBytes / merged.dominant().element_bytes;
  std::vector<std::optional<Regrouped>> regroupings = {keepingInnerRun(merged, kWarpSize * vector)};
  int64_t consecutive = 1;
  for (auto axis = merged.memory_order.rbegin(); !merged.stage.reduced[*axis]; ++axis)
    consecutive *= merged.extents[*axis];
  for (const int64_t blocks : {sms, 4 * sms}) {
    // A block that walks down columns takes about a line of the cache.
    const int64_t parts = ceilDiv(blocks * 8 * vector, merged.rows);
    regroupings.push_back(keepingInnerRun(merged, consecutive * parts));
    if (merged.layout.along_rows)
      regroupings.push_back(keepingOuterParts(merged, ceilDiv(2 * blocks, merged.rows)));
  }

  // Rows that are one run of memory can align their vectors to it.
  if (merged.layout.along_rows) {
    const ThreadMap whole{merged.extents, 1, {{merged.layout.reducedAxes(), 1, merged.width}}};
    const int64_t run =
        footprintOf(merged.dominant(), whole).burst_bytes / merged.dominant().element_bytes;
    if (run >= kWarpSize * vector)
      regroupings.push_back(keepingOuterParts(merged, merged.width / run));
  }
  // Large streams that run along different axes need tiles, which hold whole rows.
  const size_t innermost = merged.memory_order.back();
  const bool disagree = std::ranges::any_of(merged.streams, [&](const MemoryStream& each) {
    return merged.isLarge(each) && each.per_element && std::abs(each.strides[innermost]) > 1;
  });
  if (disagree) regroupings.push_back(keepingOuterParts(merged, merged.width / kRowOfTile));

  Candidates candidates;
  std::vector<int64_t> seen = {merged.rows};
  for (const std::optional<Regrouped>& regrouped : regroupings) {
    if (!regrouped) continue;
    const StageProperties shape(problem.bound, graphOf(regrouped->stage), problem.target);
    if (shape.width < kShortestRow || std::ranges::count(seen, shape.rows) > 0) continue;
    seen.push_back(shape.rows);
    auto [partial, rest] = inTwoSteps(shape, regrouped->was_reduced);
    Problem first(problem.bound, problem.target, graphOf(std::move(partial)));
    first.wants_all = true;
    const bool in_tiles = disagree && &regrouped == &regroupings.back();
    const SharedGraph second = graphOf(std::move(rest));
    for (Candidate& candidate : in_tiles                              ? offerTiledRows(first)
                                : first.properties->layout.along_rows ? offerRows(first)
                                                                      : offerColumns(first)) {
      if (candidate.work.grid_barriers > 0) continue;
      candidate.name += ", first of two steps";
      candidate.details += str("  leaves ", shape.rows / merged.rows, " partial results a row\n");
      candidate.rest = second;
      candidate.needs = regrouped->needs;
      candidates.push_back(std::move(candidate));
    }
  }
  rankAlternatives(candidates, 0, problem.target);
  return candidates;
}

}  // namespace fusewright
