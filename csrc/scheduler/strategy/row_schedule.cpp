#include "scheduler/strategy/row_schedule.h"

#include <bit>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "scheduler/loops.h"
#include "scheduler/stage/row_passes.h"

namespace fusewright {
namespace {

using RowStorage = RowSchedule::RowStorage;

// `blocks` stands for the schedule's blocks_per_row.
void transformRows(TensorView* tensor, const Role& role, const RowSchedule& schedule,
                   const Expr& blocks, const std::optional<Expr>& row_start) {
  using enum ParallelType;
  const StageLayout& layout = schedule.layout;
  const bool is_inner = layout.along_rows;
  Loops loops(tensor);
  IterDomain* rows = mergeRun(tensor, 0, layout.row_rank);
  IterDomain* row = mergeRun(tensor, rows != nullptr ? 1 : 0,
                             role.per_element ? layout.order.size() - layout.row_rank : 0);
  IterDomain* lanes = loops.peel(is_inner ? row : rows, layout.vector, row_start);
  IterDomain* x = loops.peel(is_inner ? row : rows, schedule.threads_x);
  IterDomain* consecutive =
      schedule.scans && !is_inner ? loops.peel(row, schedule.unroll) : nullptr;
  IterDomain* y = loops.peel(is_inner ? rows : row, schedule.threads_y);
  // A row in registers has no serial loop: all that is left of it is unrolled.
  IterDomain* unrolled = schedule.storage == RowStorage::Registers ? std::exchange(row, nullptr)
                         : consecutive != nullptr                  ? nullptr
                                                  : loops.peel(row, schedule.unroll);
  IterDomain* shares = loops.peel(row, blocks);
  loops.arrange({{rows, BIDx},
                 {shares, BIDy},
                 {is_inner ? y : nullptr, TIDy},
                 {row, schedule.unswitches ? Unswitch : Serial},
                 {unrolled, Unroll},
                 {consecutive, Unroll},
                 {is_inner ? nullptr : y, TIDy},
                 {x, TIDx},
                 {lanes, role.laneType()}});
}

// A load whose address needs nothing that the kernel computes.
bool isKnownAhead(const Stage& stage, const Stage::Node& node) {
  return node.kind == Stage::Node::Kind::Load &&
         std::ranges::all_of(node.operands,
                             [&](Stage::NodeId index) { return stage.nodes[index].isPlainLoad(); });
}

void applyRows(KernelWriter& writer, const Stage& stage, const RowSchedule& schedule,
               std::vector<NodeStorage> storage) {
  StageEmitter emitter(writer, stage, schedule.layout);
  if (schedule.is_cluster) writer.fusion.setCluster(ParallelType::BIDy);
  const int64_t count = schedule.blocks_per_row;
  const Expr blocks = count > 1 && !schedule.is_cluster ? writer.addSize(count) : count;
  const std::optional<Expr> row_start = emitter.rowStart();
  const bool loops = schedule.storage != RowStorage::Registers;
  std::vector<TensorView*> weights;
  emitter.emit(
      {.transform =
           [&](TensorView* tensor, const Role& role) {
             transformRows(tensor, role, schedule, blocks, row_start);
           },
       .serial_loop = loops ? StageSchedule::SerialLoop::AlongRow : StageSchedule::SerialLoop::None,
       .loads_in_each_pass = loops,
       .storage = std::move(storage),
       .after_load =
           [&](TensorView* load, const Stage::Node& node) {
             if (stage.isWeight(node)) weights.push_back(load);
             if (schedule.prefetches && node.per_element && isKnownAhead(stage, node))
               load->circularBuffer(2);
           }});
  if (loops || !schedule.layout.along_rows || schedule.layout.row_rank == 0) return;
  // A vector at a time, which spares registers.
  for (TensorView* weight : weights) inlineInUnrolledLoop(weight, /*best_effort=*/true);
}

// Vectors of a row along memory, or elements of one across it.
int64_t lengthOfRow(const StageProperties& properties, const RowSchedule& schedule) {
  return schedule.layout.along_rows ? properties.vectorsInRow(schedule.layout) : properties.width;
}

int64_t stepsOfThread(const StageProperties& properties, const RowSchedule& schedule) {
  return ceilDiv(lengthOfRow(properties, schedule),
                 schedule.threadsInRow() * schedule.blocks_per_row);
}

// A warp that meets the end of a ragged row takes its vectors there element by element. Gives the
// average for a thread.
double instructionsAtEnds(const StageProperties& properties, const RowSchedule& schedule) {
  constexpr double kShareRepeated = 0.7;  // of its instructions, by the threads that wait for it
  const StageLayout& layout = schedule.layout;
  const bool ends_in_part = !layout.along_rows && properties.rows % layout.vector != 0;
  const int64_t ends = layout.anchor ? 2 : ends_in_part ? 1 : 0;
  const int64_t threads =
      schedule.threads_x *
      (layout.along_rows ? schedule.blocks_per_row : schedule.blocksOfRows(properties));
  const int64_t vectors = std::min(stepsOfThread(properties, schedule),
                                   layout.along_rows ? ends * schedule.unroll : properties.width);
  const int passes = std::ranges::max(firstPasses(properties.stage)) + 1;
  return std::min(real(ends * kWarpSize) / real(threads), 1.0) *
         real(vectors * layout.vector * (passes + properties.instructions)) * kShareRepeated;
}

Work workOf(const StageProperties& properties, const RowSchedule& schedule) {
  const StageLayout& layout = schedule.layout;
  const int64_t threads = schedule.threads_x * schedule.threads_y;
  WorkCounter counter(properties, real(schedule.blocksOfRows(properties) * schedule.blocks_per_row),
                      threads);
  const int64_t steps = stepsOfThread(properties, schedule);
  counter.sweep(schedule.threadMap(properties), layout.along_rows, schedule.kept, real(steps));
  const int64_t lanes = layout.along_rows ? std::min(schedule.threads_x, kWarpSize) : 1;
  counter.combine(layout.along_rows ? 1 : layout.vector, lanes, schedule.threadsInRow() / lanes,
                  schedule.blocks_per_row, schedule.is_cluster);

  if (schedule.scans) {
    counter.scan(real(layout.along_rows ? steps : ceilDiv(steps, schedule.unroll) * layout.vector),
                 schedule.threadsInRow());
  }
  Work& work = counter.work;
  const std::vector<uint64_t> passes = passesComputing(properties.stage, schedule.kept);
  const std::vector<uint64_t> reading = passesComputing(properties.stage, {});
  const int64_t rounds = ceilDiv(steps, schedule.unroll);
  uint64_t loading = 0;
  for (const MemoryStream& stream : properties.streams) {
    if (!stream.load || !stream.per_element || !properties.isLarge(stream)) continue;
    // Asynchronous copies take no registers, so a thread issues them all at once.
    if (schedule.storage != RowStorage::Shared || !schedule.kept[*stream.load] ||
        globalAccess(stream, schedule.threadMap(properties)).width * stream.element_bytes < 4)
      loading |= passes[*stream.load];
  }
  work.round_trips = real(std::max<int64_t>(std::popcount(loading) * rounds, 1));
  if (schedule.scans && schedule.blocks_per_row > 1) work.grid_barriers += real(rounds);
  work.instructions += work.blocks * real(threads) * instructionsAtEnds(properties, schedule);
  work.registers += schedule.unroll * registersForLoads(properties, layout.vector);
  for (size_t id = 0; id < schedule.kept.size(); ++id) {
    if (!schedule.kept[id]) continue;
    if (schedule.storage == RowStorage::Registers) {
      work.registers += schedule.unroll * layout.vector / 2;
      continue;
    }
    const int64_t bytes = layout.vector * sizeOf(properties.stage.nodes[id].dtype);
    work.shared_bytes +=
        threads * bytes * (schedule.blocks_per_row > 1 ? rounds * schedule.unroll : steps);
    counter.moveShared({.cycles = real(ceilDiv(bytes, 4))},
                       real(steps * (1 + std::popcount(reading[id]))));
  }
  return work;
}

// In equal rounds, so that little of the last is wasted.
void unrollEvenly(const StageProperties& properties, RowSchedule& schedule, int64_t bytes) {
  const int64_t steps = stepsOfThread(properties, schedule);
  const int64_t most = vectorsInFlight(properties, schedule.layout.vector, bytes);
  constexpr int64_t kFewRounds = 4;
  schedule.unroll = steps < kFewRounds * most ? ceilDiv(steps, ceilDiv(steps, most)) : most;
}

}  // namespace

int64_t RowSchedule::blocksOfRows(const StageProperties& properties) const {
  return std::max<int64_t>(
      ceilDiv(properties.rows, layout.along_rows ? threads_y : threads_x * layout.vector), 1);
}

ThreadMap RowSchedule::threadMap(const StageProperties& properties) const {
  const int64_t lanes = layout.along_rows ? layout.vector : 1;
  const ThreadMap::Run row{layout.reducedAxes(), threadsInRow(),
                           blocks_per_row > 1 ? threadsInRow() * unroll * lanes : properties.width};
  if (layout.along_rows) {
    return {properties.extents,
            layout.vector,
            {row, {layout.rowAxes(), threads_y, threads_y}},
            0,
            layout.anchor ? &*layout.anchor : nullptr};
  }
  return {properties.extents,
          layout.vector,
          {{layout.rowAxes(), threads_x, threads_x * layout.vector}, row},
          1};
}

void RowSchedule::shareRows(const Target& target, int64_t blocks, int64_t steps) {
  constexpr int64_t kFewestStepsWorthABarrier = 4;
  if (blocks > 0 && steps >= kFewestStepsWorthABarrier)
    blocks_per_row = std::clamp<int64_t>(target.sm_count / blocks, 1, steps);
}

void RowSchedule::stream(const Stage& stage) {
  const std::vector<uint64_t> passes = passesComputing(stage, {});
  for (size_t id = 0; id < passes.size(); ++id) {
    if (stage.nodes[id].per_element && std::popcount(passes[id]) > 1)
      storage = RowStorage::ReadAgain;
    // Guards are cheap unless each element has its own, or a batch must count its elements.
    unswitches |= layout.anchor || stage.nodes[id].kind == Stage::Node::Kind::Result;
  }
}

bool RowSchedule::fitsRegisters(const StageProperties& properties, int64_t most_bytes) const {
  const int64_t held = unroll * layout.vector;
  const int64_t bytes = held * properties.bytesOf(kept, sizeof(float));
  return std::ranges::count(kept, true) > 0 && blocks_per_row == 1 &&
         bytes <= 2 * properties.budgets.row_in_thread &&
         bytes * threads_x * threads_y <= most_bytes &&
         held * properties.instructions <= 4 * properties.budgets.unrolled_instructions;
}

int64_t largestClusterFor(const StageProperties& properties) {
  return properties.stage.runsAlongRows()
             ? 1
             : std::max<int64_t>(properties.target.largestCluster(), 1);
}

Candidate candidateFor(const StageProperties& properties, const RowSchedule& given) {
  RowSchedule schedule = given;
  schedule.unroll = std::max<int64_t>(schedule.unroll, 1);  // a row may be empty
  schedule.scans = properties.stage.has(Operation::Kind::Scan);
  schedule.prefetches = schedule.scans && schedule.storage == RowStorage::None &&
                        stepsOfThread(properties, schedule) > 2 * schedule.unroll &&
                        schedule.blocksOfRows(properties) <= 4 * properties.target.sm_count;
  const StageLayout& layout = schedule.layout;
  const bool is_shared = schedule.storage == RowStorage::Shared;
  const Work work = workOf(properties, schedule);
  const bool has_grid_barrier = work.grid_barriers > 0;
  constexpr std::array kNames = {" reduction", " normalization, row in registers",
                                 " normalization, row in shared memory",
                                 " normalization, row read again"};
  const std::vector<NodeStorage> storage =
      storedIn(is_shared ? NodeStorage::Shared : NodeStorage::Registers, schedule.kept);
  return {.name = str(layout.along_rows ? "inner" : "outer",
                      schedule.scans && schedule.storage == RowStorage::None
                          ? " scan"
                          : kNames.at(static_cast<size_t>(schedule.storage)),
                      schedule.is_cluster ? ", across a cluster"
                      : has_grid_barrier  ? ", across blocks"
                                          : ""),
          .graph = properties.graph,
          .work = work,
          .apply = [&stage = properties.stage, schedule,
                    storage](KernelWriter& writer) { applyRows(writer, stage, schedule, storage); },
          .storage = storage,
          .details = str("  ", schedule.threads_x, " x ", schedule.threads_y,
                         " threads, each with ", schedule.unroll, " x ", layout.vector,
                         " elements at a time", layout.anchor ? ", aligned to addresses" : "",
                         properties.stage.made.empty() ? "" : ", in one pass",
                         schedule.blocks_per_row > 1
                             ? str(", and ", schedule.blocks_per_row, " blocks to a row")
                             : "",
                         "\n"),
          .needs_room = is_shared};
}

void addStreaming(const StageProperties& properties, RowSchedule schedule, Candidates& candidates) {
  constexpr int64_t kFewestStepsToShare = 8;
  constexpr int64_t kLineBytes = 4 * kSectorBytes;
  const Target& target = properties.target;
  // Blocks that walk down columns drift apart, so each must write whole lines of the cache.
  const bool writes_pieces = std::ranges::any_of(properties.streams, [&](const MemoryStream& each) {
    return each.store && each.per_element && !schedule.layout.along_rows &&
           footprintOf(each, schedule.threadMap(properties)).burst_bytes < kLineBytes;
  });
  if (writes_pieces) return;
  schedule.stream(properties.stage);
  const int64_t blocks = schedule.blocksOfRows(properties);
  const int64_t most = stepsOfThread(properties, schedule) / kFewestStepsToShare;
  const auto add = [&](int64_t sharing, bool is_cluster) {
    schedule.blocks_per_row = sharing;
    schedule.is_cluster = is_cluster;
    for (const int64_t bytes : {4 * kMaxVectorBytes, 8 * kMaxVectorBytes}) {
      unrollEvenly(properties, schedule, bytes);
      candidates.push_back(candidateFor(properties, schedule));
    }
  };
  add(1, false);
  for (int64_t sharing = 2; sharing <= std::min(most, largestClusterFor(properties));
       sharing *= 2) {
    if (schedule.storage == RowStorage::None && blocks * sharing <= 16 * target.sm_count &&
        2 * blocks * sharing >= target.sm_count)
      add(sharing, true);
  }
  const int64_t sharing = std::min(target.sm_count / blocks, most);
  if (sharing > 1 && schedule.threads_x * schedule.threads_y == properties.budgets.large_block)
    add(sharing, false);
}

void addInShared(const StageProperties& properties, RowSchedule schedule, Candidates& candidates) {
  constexpr int64_t kFewestSteps = 4;
  constexpr int64_t kMostSteps = 64;
  const Target& target = properties.target;
  schedule.storage = RowStorage::Shared;
  schedule.unswitches = true;
  schedule.kept = chooseKept(properties.stage, properties.streams);
  if (std::ranges::count(schedule.kept, true) == 0) return;
  const auto add = [&](int64_t sharing, bool is_cluster) {
    schedule.blocks_per_row = sharing;
    schedule.is_cluster = is_cluster;
    const int64_t steps = stepsOfThread(properties, schedule);
    if (steps < kFewestSteps || steps * schedule.layout.vector > kMostSteps * kMaxVectorBytes / 2)
      return;
    unrollEvenly(properties, schedule, 4 * kMaxVectorBytes);
    Candidate candidate = candidateFor(properties, schedule);
    if (candidate.work.shared_bytes <= target.shared_bytes_per_block)
      candidates.push_back(std::move(candidate));
  };
  for (int64_t sharing = 1; sharing <= largestClusterFor(properties); sharing *= 2)
    add(sharing, sharing > 1);
  const int64_t sharing = target.sm_count / schedule.blocksOfRows(properties);
  if (sharing > 1 && schedule.threads_x * schedule.threads_y == properties.budgets.large_block)
    add(sharing, false);
}

}  // namespace fusewright
