// Rows that lie across memory, as a matrix's columns do: TIDx runs along the axes that are kept,
// and TIDy along the reduced ones.

#include <ranges>

#include "base/arithmetic.h"
#include "scheduler/stage/one_pass.h"
#include "scheduler/stage/row_passes.h"
#include "scheduler/strategy/row_schedule.h"

namespace fusewright {
namespace {

// Rows of 128 bytes use the memory's bursts well, and leave more blocks than whole warps would.
// Wider ones may divide the columns so that fewer SMs stay idle.
int64_t threadsAcrossColumns(const Target& target, int64_t vectors, int64_t narrowest) {
  const auto fillsGpu = [&](int64_t threads) {
    const int64_t blocks = std::max<int64_t>(ceilDiv(vectors, threads), 1);
    return blocks >= 4 * target.sm_count ||
           target.sm_count / blocks * blocks >= target.sm_count * 7 / 8;
  };
  for (int64_t threads = narrowest; threads <= std::min(kWarpSize, vectors); threads *= 2) {
    if (fillsGpu(threads)) return threads;
  }
  return std::min(ceilPowerOfTwo(vectors), narrowest);
}

RowSchedule walkDownColumns(const StageProperties& properties) {
  constexpr int64_t kShortColumn = 32;
  constexpr int64_t kLongColumn = 512;
  RowSchedule schedule{properties.layout};
  const int64_t vectors = ceilDiv(properties.rows, schedule.layout.vector);
  const bool is_wide = vectors >= properties.target.sm_count * properties.budgets.large_block;
  if (properties.width <= kShortColumn || is_wide) {
    schedule.threads_x = properties.budgets.small_block;
    schedule.unroll = properties.unrollFor(4 * kMaxVectorBytes, schedule.layout.vector);
    return schedule;
  }
  const bool is_long = properties.width >= kLongColumn;
  const int64_t narrowest = schedule.layout.vector > 2 ? 8 : kWarpSize;
  schedule.threads_x = is_long
                           ? threadsAcrossColumns(properties.target, vectors, narrowest)
                           : std::min(ceilPowerOfTwo(vectors), std::max<int64_t>(narrowest, 16));
  schedule.threads_y =
      (is_long ? properties.budgets.large_block : properties.budgets.block) / schedule.threads_x;
  schedule.unroll =
      properties.unrollFor((is_long ? 8 : 4) * kMaxVectorBytes, schedule.layout.vector);
  if (is_long)
    schedule.shareRows(properties.target, ceilDiv(vectors, schedule.threads_x),
                       ceilDiv(properties.width, schedule.threads_y * schedule.unroll));
  return schedule;
}

RowSchedule inRegisters(const StageProperties& properties, RowSchedule schedule) {
  schedule.storage = RowSchedule::RowStorage::Registers;
  schedule.kept = chooseKept(properties.stage, properties.streams);
  schedule.unroll = ceilDiv(properties.width, schedule.threads_y);
  return schedule;
}

// From a sector to a few lines of the cache. Where only a few kept elements are consecutive, a
// block takes just those, and its warps run on down the columns.
std::vector<int64_t> widthsAcrossColumns(const StageProperties& properties, int64_t vector) {
  int64_t consecutive = 1;
  for (const size_t axis : std::views::reverse(properties.memory_order)) {
    if (properties.stage.reduced[axis]) break;
    consecutive *= properties.extents[axis];
  }
  const int64_t bytes = vector * properties.dominant().element_bytes;
  std::vector<int64_t> widths;
  if (consecutive > 0 && consecutive % vector == 0 && consecutive / vector <= 2 * kWarpSize)
    widths.push_back(consecutive / vector);
  for (int64_t threads = ceilDiv(kSectorBytes, bytes);
       threads <= 2 * kWarpSize && threads * bytes <= 16 * kSectorBytes &&
       threads * vector < 2 * properties.rows;
       threads *= 2)
    widths.push_back(threads);
  return widths;
}

void addOtherColumns(const StageProperties& plain, const StageProperties& merged,
                     Candidates& candidates) {
  const Budgets& budgets = plain.budgets;
  const auto forEachShape = [&](const StageProperties& properties, const auto& add) {
    for (const StageLayout& layout : layoutsOf(properties)) {
      for (const int64_t x : widthsAcrossColumns(properties, layout.vector)) {
        for (const int64_t threads : {budgets.small_block, budgets.block, budgets.large_block}) {
          if (2 * (threads / x) <= properties.width)
            add(RowSchedule{.layout = layout, .threads_x = x, .threads_y = threads / x});
        }
      }
      add(RowSchedule{.layout = layout, .threads_x = budgets.small_block});
    }
  };
  forEachShape(merged, [&](const RowSchedule& schedule) {
    addStreaming(merged, schedule, candidates);
    addInShared(merged, schedule, candidates);
  });
  forEachShape(plain, [&](const RowSchedule& schedule) {
    const RowSchedule held = inRegisters(plain, schedule);
    if (held.fitsRegisters(plain, budgets.large_row))
      candidates.push_back(candidateFor(plain, held));
    if (plain.graph != merged.graph) addInShared(plain, schedule, candidates);
  });
}

}  // namespace

Candidates offerColumns(const Problem& problem) {
  if (problem.alone() == nullptr || !problem.alone()->stage.hasRows() ||
      problem.alone()->layout.along_rows)
    return {};
  const StageProperties& plain = *problem.alone();
  const StageProperties merged = inOnePass(plain, OnePass::All);
  RowSchedule streamed = walkDownColumns(merged);
  streamed.stream(merged.stage);
  const RowSchedule held = inRegisters(plain, walkDownColumns(plain));
  const bool reads_again = streamed.storage == RowSchedule::RowStorage::ReadAgain;
  Candidates candidates;
  if (held.fitsRegisters(plain, reads_again ? plain.budgets.large_row : plain.budgets.small_row))
    candidates.push_back(candidateFor(plain, held));
  candidates.push_back(candidateFor(merged, streamed));
  if (problem.isWorthImproving(candidates[0])) {
    addOtherColumns(plain, merged, candidates);
    rankAlternatives(candidates, 1, problem.target);
  }
  return candidates;
}

}  // namespace fusewright
