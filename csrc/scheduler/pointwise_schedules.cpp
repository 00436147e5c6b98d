#include "scheduler/pointwise_schedules.h"

#include <algorithm>
#include <ranges>

#include "scheduler/row_schedules.h"
#include "scheduler/vectors.h"

namespace fusewright {
namespace {

// The run of axes along which `stream` is packed, innermost last, short of those in `taken`.
std::vector<size_t> packedRun(const Survey& survey, const MemoryStream& stream,
                              const std::vector<size_t>& taken, int64_t& length) {
  std::vector<size_t> run;
  length = 1;
  for (size_t axis = 0; axis < survey.extents.size();) {
    if (stream.strides[axis] != length || survey.extents[axis] <= 1 ||
        std::ranges::count(taken, axis) > 0) {
      ++axis;
      continue;
    }
    run.insert(run.begin(), axis);
    length *= survey.extents[axis];
    axis = 0;
  }
  return run;
}

std::optional<Schedule> throughTiles(const Survey& survey) {
  constexpr int64_t kShortestSide = 16;
  constexpr int64_t kMostTiles = 4;
  constexpr int64_t kTileRowBytes = 128;
  if (survey.extents.size() < 2) return std::nullopt;
  const size_t store_inner = survey.base.order.back();
  std::vector<size_t> along_loads;
  std::vector<bool> tiled(survey.segment.nodes.size());
  int widest = 2;
  for (const MemoryStream& stream : survey.streams) {
    if (!stream.load || std::abs(stream.strides[store_inner]) <= 1 ||
        !survey.segment.nodes[*stream.load].operands.empty())
      continue;
    int64_t length = 0;
    const std::vector<size_t> run = packedRun(survey, stream, {store_inner}, length);
    if (length < kShortestSide || std::ranges::count(tiled, true) == kMostTiles) continue;
    if (along_loads.empty()) along_loads = run;
    if (run.back() != along_loads.back()) continue;
    tiled[*stream.load] = true;
    widest = std::max(widest, stream.element_bytes);
  }
  int64_t length = 0;
  const std::vector<size_t> along_stores =
      packedRun(survey, survey.dominant(), along_loads, length);
  if (along_loads.empty() || length < kShortestSide) return std::nullopt;

  Schedule schedule = survey.base;
  for (const std::vector<size_t>& run : {along_loads, along_stores}) {
    std::erase_if(schedule.order, [&](size_t axis) { return std::ranges::count(run, axis) > 0; });
    schedule.order.insert(schedule.order.end(), run.begin(), run.end());
  }
  schedule.kind = Schedule::Kind::Transpose;
  schedule.load_axes = along_loads.size();
  schedule.store_axes = along_stores.size();
  schedule.tile = kTileRowBytes / widest;
  schedule.vector = kMaxVectorBytes / widest;
  bool is_aligned = packs(survey.dominant(), survey.extents, along_stores, schedule.vector);
  for (const MemoryStream& stream : survey.streams)
    is_aligned &= !stream.load || !tiled[*stream.load] ||
                  packs(stream, survey.extents, along_loads, schedule.vector);
  if (!is_aligned || survey.instructions * schedule.vector > kMostUnrolledInstructions) {
    schedule.vector = 1;
    schedule.tile = kWarpSize;
  }
  schedule.threads_x = kSmallBlock;
  schedule.on_chip = std::move(tiled);
  schedule.is_uniform.assign(schedule.is_uniform.size(), false);
  return schedule;
}

// The same work, with `axes` in the place of reduced ones.
Segment withRowsAlong(Segment segment, const std::vector<size_t>& axes) {
  for (const size_t axis : axes) segment.reduced[axis] = true;
  for (Segment::Node& node : segment.nodes) node.per_element = variesInRow(segment, node);
  for (Segment::Store& store : segment.stores) store.per_element = true;
  return segment;
}

std::optional<Candidate> rowByRow(const Situation& situation, const Survey& survey) {
  constexpr int64_t kShortestRow = 4096;
  constexpr int64_t kFewestRowsAnSm = 16;
  constexpr int kFewestSharedInstructions = 8;
  std::vector<size_t> axes;
  int64_t width = 1;
  for (const size_t axis : std::views::reverse(survey.base.order)) {
    if (width >= kShortestRow) break;
    axes.push_back(axis);
    width *= survey.extents[axis];
  }
  if (width < kShortestRow || survey.rows / width < kFewestRowsAnSm * survey.target.sm_count)
    return std::nullopt;

  const auto rewritten = std::make_shared<const Segment>(withRowsAlong(survey.segment, axes));
  int shared_instructions = 0;
  for (const Segment::Node& node : rewritten->nodes)
    shared_instructions += node.per_element ? 0 : instructionsFor(node);
  const Survey rows(situation, *rewritten, survey.target);
  // Where vectors would straddle the rows, each lane would have to find its own.
  const bool straddles =
      rows.base.anchor && std::ranges::any_of(survey.streams, [&](const MemoryStream& each) {
        return each.strides != survey.dominant().strides;
      });
  if (rows.base.kind != Schedule::Kind::Inner ||
      (shared_instructions < kFewestSharedInstructions && !straddles))
    return std::nullopt;
  Schedule schedule = scheduleStreaming(rows);
  schedule.rung = Schedule::Rung::NoReduction;
  return Candidate{std::move(schedule), rewritten};
}

}  // namespace

Candidate schedulePointwise(const Situation& situation, const Survey& survey) {
  if (std::optional<Schedule> tiled = throughTiles(survey)) return {*std::move(tiled)};
  if (std::optional<Candidate> by_rows = rowByRow(situation, survey)) return *std::move(by_rows);
  Schedule schedule = survey.base;
  schedule.threads_x = kSmallBlock;
  schedule.unroll = survey.unrollFor(2 * kMaxVectorBytes, schedule);
  return {schedule};
}

}  // namespace fusewright
