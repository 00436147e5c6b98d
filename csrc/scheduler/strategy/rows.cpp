// Rows that lie along memory: threads run along a row, and short rows share a block.

#include <utility>

#include "base/arithmetic.h"
#include "scheduler/stage/one_pass.h"
#include "scheduler/stage/row_passes.h"
#include "scheduler/strategy/row_schedule.h"

namespace fusewright {
namespace {

void setRowThreads(const StageProperties& properties, RowSchedule& schedule, int64_t threads) {
  schedule.threads_x = rowThreads(threads);
  schedule.threads_y = schedule.layout.row_rank > 0 && schedule.threads_x <= kWarpSize
                           ? properties.budgets.small_block / schedule.threads_x
                           : 1;
}

RowSchedule streamRows(const StageProperties& properties) {
  constexpr int64_t kLongRow = 4096;  // vectors
  constexpr int64_t kFewRounds = 8;
  RowSchedule schedule{properties.layout};
  const int64_t vectors = properties.vectorsInRow(schedule.layout);
  // With many rows, small blocks leave less of the GPU idle at the end.
  const bool is_long = vectors > kLongRow && properties.rows < 8 * properties.target.sm_count;
  schedule.unroll =
      std::min(properties.unrollFor((is_long ? 8 : 4) * kMaxVectorBytes, schedule.layout.vector),
               floorPowerOfTwo(ceilDiv(vectors, 8)));
  setRowThreads(properties, schedule,
                is_long ? properties.budgets.large_block
                        : std::min(properties.budgets.block,
                                   ceilPowerOfTwo(ceilDiv(vectors, schedule.unroll))));
  // An SM starts blocks too slowly for each to take only two warps' loads.
  if (properties.rows >= 8 * properties.target.sm_count && schedule.layout.row_rank > 0)
    schedule.threads_y = std::max<int64_t>(properties.budgets.small_block / schedule.threads_x, 1);
  const int64_t steps = ceilDiv(vectors, schedule.threads_x);
  if (is_long) {
    schedule.shareRows(properties.target, properties.rows, ceilDiv(steps, schedule.unroll));
  } else if (steps > schedule.unroll && steps < kFewRounds * schedule.unroll) {
    // A last round with little to load would take as long as a full one.
    schedule.unroll = ceilDiv(steps, steps / schedule.unroll);
  }
  schedule.stream(properties.stage);
  return schedule;
}

int64_t threadsToHoldRow(const StageProperties& properties, const RowSchedule& schedule,
                         int64_t bytes) {
  const bool is_narrow = schedule.layout.vector <= 2;
  const int64_t vectors = properties.vectorsInRow(schedule.layout);
  // Together they should cover whole sectors of memory.
  const int64_t fewest = std::min<int64_t>(
      vectors,
      is_narrow ? (roundUp(vectors, 16) == roundUp(vectors, 8) && vectors > 32 ? 16 : 8) : 4);
  // A ragged row's extra vectors should not cost a warp.
  const auto threadsFor = [&](int64_t each) {
    return rowThreads(std::max(ceilDiv(vectors - (schedule.layout.anchor ? 2 : 0), each), fewest));
  };
  const int64_t most = std::clamp<int64_t>(
      properties.budgets.row_in_thread / (bytes * schedule.layout.vector), 1, is_narrow ? 32 : 8);
  // Twice the threads hide latency a little better, if they all have work.
  const int64_t more = threadsFor(ceilDiv(most, 2));
  if (is_narrow
          ? more <= properties.budgets.small_block
          : more <= properties.budgets.large_block && more >= kWarpSize && vectors % more == 0)
    return more;
  const int64_t threads = threadsFor(most);
  return std::min(threads > properties.budgets.large_block
                      ? std::max(properties.budgets.large_block, ceilDiv(threads, 2))
                      : threads,
                  properties.target.threads_per_block);
}

RowSchedule rowsInRegisters(const StageProperties& properties) {
  RowSchedule schedule{properties.layout, RowSchedule::RowStorage::Registers,
                       chooseKept(properties.stage, properties.streams)};
  StageLayout& layout = schedule.layout;
  // Vectors of one word leave little to do at a ragged row's ends, and need no realigned weights.
  if (const std::optional<MemoryStream> anchor = std::exchange(layout.anchor, std::nullopt))
    properties.chooseVector(std::clamp<int64_t>(4 / anchor->element_bytes, 1, layout.vector),
                            layout);
  const int64_t bytes = std::max<int64_t>(properties.bytesOf(schedule.kept, sizeof(float)), 1);
  setRowThreads(properties, schedule, threadsToHoldRow(properties, schedule, bytes));
  schedule.unroll = ceilDiv(properties.vectorsInRow(layout), schedule.threads_x);
  return schedule;
}

// Several blocks should fit an SM, so that some load while others compute. A cluster's barrier is
// dear, so one block keeps a larger row than each of a cluster would.
int64_t clusterBlocksFor(const StageProperties& properties, int64_t bytes) {
  if (largestClusterFor(properties) < kMaxClusterBlocks) return 1;
  if (properties.rows * kMaxClusterBlocks <= 2 * properties.target.sm_count)
    return kMaxClusterBlocks;
  return bytes <= properties.budgets.shared_row
             ? 1
             : std::min(ceilDiv(bytes, properties.budgets.cluster_slice), kMaxClusterBlocks);
}

// Whether all that it keeps is copied from memory, so that no thread need wait for a single load.
bool copiesAll(const StageProperties& properties, const RowSchedule& schedule) {
  return std::ranges::count(schedule.kept, true) ==
         std::ranges::count_if(properties.streams, [&](const MemoryStream& each) {
           return each.load && !each.is_gather && schedule.kept[*each.load];
         });
}

// Whether it fits is for the allocator to say: buffers may share bytes.
std::optional<RowSchedule> rowsInShared(const StageProperties& properties) {
  const Target& target = properties.target;
  RowSchedule schedule{properties.layout};
  schedule.storage = RowSchedule::RowStorage::Shared;
  schedule.unswitches = true;
  schedule.kept = chooseKept(properties.stage, properties.streams);
  const int64_t bytes = properties.width * properties.bytesOf(schedule.kept);
  schedule.blocks_per_row = clusterBlocksFor(properties, bytes);
  schedule.is_cluster = schedule.blocks_per_row > 1;
  const int64_t slice = bytes / schedule.blocks_per_row;
  if (bytes == 0 || slice > 2 * target.shared_bytes_per_block) return std::nullopt;

  // Fewer threads have less to combine, but those that fetch or realign as they go need company.
  const bool fetches = schedule.layout.anchor || !copiesAll(properties, schedule) ||
                       std::ranges::any_of(properties.streams, [&](const MemoryStream& each) {
                         return each.load && each.per_element && !schedule.kept[*each.load] &&
                                !schedule.layout.is_uniform[*each.load];
                       });
  const int64_t resident = target.shared_bytes_per_sm / (slice + 2 * target.reserved_shared_bytes);
  const int64_t usual = resident >= (schedule.layout.anchor ? 3 : 4)
                            ? properties.budgets.small_block
                        : resident >= 2 ? properties.budgets.block
                                        : properties.budgets.large_block;
  const int64_t vectors =
      ceilDiv(properties.vectorsInRow(schedule.layout), schedule.blocks_per_row);
  setRowThreads(properties, schedule,
                std::min({fetches ? 2 * usual : usual, target.threads_per_block, vectors}));
  // Equal rounds, so that little of the last is wasted.
  const int64_t steps = ceilDiv(vectors, schedule.threads_x);
  schedule.unroll = ceilDiv(
      steps, ceilDiv(steps, properties.unrollFor(4 * kMaxVectorBytes, schedule.layout.vector)));
  return schedule;
}

// In registers a second pass costs less than a tuple's combiner, so only the others take one pass.
Candidates usualRows(const StageProperties& plain, const StageProperties& merged) {
  const RowSchedule streamed = streamRows(merged);
  const Candidate streaming = candidateFor(merged, streamed);
  const RowSchedule held = rowsInRegisters(plain);
  if (held.fitsRegisters(plain, plain.budgets.small_row))
    return {candidateFor(plain, held), streaming};
  if (streamed.storage != RowSchedule::RowStorage::ReadAgain) return {streaming};

  const StageProperties keeper = inOnePass(plain, OnePass::Softmax);
  const std::optional<RowSchedule> shared = rowsInShared(keeper);
  const int64_t most =
      shared && plain.target.hasClusters() ? plain.budgets.middling_row : plain.budgets.large_row;
  if ((!shared || shared->layout.anchor || !copiesAll(keeper, *shared)) &&
      held.fitsRegisters(plain, most))
    return {candidateFor(plain, held), streaming};
  return shared ? Candidates{candidateFor(keeper, *shared), streaming} : Candidates{streaming};
}

void addOtherRows(const StageProperties& plain, const StageProperties& merged,
                  Candidates& candidates) {
  const Budgets& budgets = plain.budgets;
  const auto withThreads = [&](const StageLayout& layout, int64_t threads) {
    RowSchedule schedule{layout};
    setRowThreads(plain, schedule, threads);
    return schedule;
  };
  for (const StageLayout& layout : layoutsOf(merged)) {
    for (const int64_t steps : {2, 8, 32, 128}) {
      const int64_t threads = ceilPowerOfTwo(merged.vectorsInRow(layout) / steps);
      addStreaming(merged, withThreads(layout, std::min(threads, budgets.block)), candidates);
      addStreaming(merged, withThreads(layout, std::min(threads, budgets.large_block)), candidates);
    }
  }
  for (const StageLayout& layout : layoutsOf(plain)) {
    for (const int64_t elements : {8, 16, 32, 64}) {
      const int64_t vectors = plain.vectorsInRow(layout);
      RowSchedule held = withThreads(layout, ceilDiv(vectors, ceilDiv(elements, layout.vector)));
      held.storage = RowSchedule::RowStorage::Registers;
      held.kept = chooseKept(plain.stage, plain.streams);
      held.unroll = ceilDiv(vectors, held.threads_x);
      if (held.threads_x <= plain.target.threads_per_block &&
          held.fitsRegisters(plain, budgets.large_row))
        candidates.push_back(candidateFor(plain, held));
    }
  }
  const StageProperties keeper = inOnePass(plain, OnePass::Softmax);
  for (const StageProperties* properties : {&keeper, &merged}) {
    for (const int64_t threads : {budgets.small_block, budgets.block, budgets.large_block})
      addInShared(*properties, withThreads(properties->layout, threads), candidates);
  }
}

}  // namespace

Candidates offerRows(const Problem& problem) {
  if (problem.alone() == nullptr || !problem.alone()->layout.along_rows) return {};
  const StageProperties& plain = *problem.alone();
  const StageProperties merged = inOnePass(plain, OnePass::All);
  Candidates candidates = usualRows(plain, merged);
  candidates[0].is_tuned = candidates.size() > 1;  // its row stays on chip
  if (problem.isWorthImproving(candidates[0])) {
    addOtherRows(plain, merged, candidates);
    rankAlternatives(candidates, 1, problem.target);
  }
  return candidates;
}

}  // namespace fusewright
