// Sums along the rows and down the columns of the same data, as in a norm's backward pass.
//
// Persistent blocks loop over the rows, with the columns' sums in their registers. A link through
// global memory takes those to the second stage, where the blocks add up each other's.

#include <numeric>

#include "base/arithmetic.h"
#include "base/text.h"
#include "ops/define.h"
#include "ops/movement.h"
#include "scheduler/loops.h"
#include "scheduler/stage/row_passes.h"
#include "scheduler/strategy/strategy.h"

namespace fusewright {
namespace {

struct PersistentRows {
  SharedGraph graph;
  StageLayout layout;
  int64_t blocks;
  int64_t threads_x;
  int64_t threads_y;
  int64_t columns_per_block;  // in the second stage
  int64_t partials_in_flight;
  bool holds_row;  // in registers, beside the weights; otherwise each pass loads both again
  std::vector<NodeStorage> storage;
  int64_t slots = 0;  // rows on their way into shared memory
  Expr grid = 0;      // `blocks`, as it is passed at run time

  void transformRow(TensorView* tensor, const Role& role) const {
    using enum ParallelType;
    if (role.is_hoisted) return spreadColumns(tensor, 0);
    Loops loops(tensor);
    IterDomain* rows = mergeRun(tensor, 0, layout.row_rank);
    IterDomain* row =
        mergeRun(tensor, 1, role.per_element ? layout.order.size() - layout.row_rank : 0);
    IterDomain* lanes = loops.peel(row, layout.vector);
    IterDomain* x = loops.peel(row, threads_x);
    IterDomain* y = loops.peel(rows, threads_y);
    IterDomain* block = loops.peel(rows, grid);
    loops.arrange({{block, BIDx},
                   {rows, Serial},
                   {y, TIDy},
                   {row, Unroll},
                   {x, TIDx},
                   {lanes, role.laneType()}});
  }

  // As a block does a row. The columns start at axis `first`.
  void spreadColumns(TensorView* tensor, size_t first) const {
    using enum ParallelType;
    Loops loops(tensor);
    IterDomain* block = first > 0 ? tensor->axis(0) : nullptr;
    IterDomain* columns = mergeRun(tensor, first, tensor->rank() - first);
    IterDomain* lanes = loops.peel(columns, layout.vector);
    IterDomain* x = loops.peel(columns, threads_x);
    loops.arrange({{block, BIDx}, {columns, Unroll}, {x, TIDx}, {lanes, TryVectorize}});
  }

  // Gives each block's share of a sum, in global memory, with the blocks as its first axis.
  TensorView* publish(TensorView* sum) const {
    transformRow(sum, {true});
    TensorView* own = sum->rFactor(threads_y > 1 ? Shape{1, 2} : Shape{1});
    Shape blocks_first(own->rank());
    std::iota(blocks_first.begin(), blocks_first.end(), -1);
    TensorView* partials = permute(own, blocks_first)->setMemoryType(MemoryType::Global);
    spreadColumns(partials, 1);
    return partials;
  }

  TensorView* transformColumns(TensorView* tensor, bool has_partials) const {
    using enum ParallelType;
    Loops loops(tensor);
    IterDomain* partials = has_partials ? tensor->axis(0) : nullptr;
    IterDomain* columns =
        mergeRun(tensor, has_partials ? 1 : 0, layout.order.size() - layout.row_rank);
    IterDomain* x = loops.peel(columns, columns_per_block);
    IterDomain* block = loops.peel(columns, grid);
    IterDomain* y = loops.peel(partials, threads_y);
    IterDomain* unrolled = loops.peel(partials, partials_in_flight);
    loops.arrange({{block, BIDx},
                   {columns, Serial},
                   {partials, Serial},
                   {unrolled, Unroll},
                   {y, TIDy},
                   {x, TIDx}});
    return tensor;
  }

  TensorView* addUp(KernelWriter& writer, const Stage::Node& sum, TensorView* partials) const {
    TensorView* some =
        defineMove(&writer.fusion, "load", partials->sizes(), {whole(partials)}, partials->dtype());
    std::vector<IterType> kinds(partials->rank(), IterType::Iteration);
    kinds[0] = IterType::Reduction;
    TensorView* total = writer.defineNode(sum, {whole(some)}, partials->sizes(), kinds);
    transformColumns(total, /*has_partials=*/true);
    transformColumns(some, /*has_partials=*/true)->inlineAt(3);
    return total->inlineAt(2);
  }

  void operator()(KernelWriter& writer) {
    const Stage& stage = graph->stages[0];
    StageEmitter rows(writer, stage, layout);
    grid = writer.addSize(blocks);
    rows.emit({.transform = std::bind_front(&PersistentRows::transformRow, this),
               .serial_loop = StageSchedule::SerialLoop::OverRows,
               .loads_in_each_pass = !holds_row,
               .hoists_weights = holds_row,
               .storage = storage,
               .slots = slots,
               .after_load = [&](TensorView* load, const Stage::Node& node) {
                 // A vector at a time, since the sums take most of the registers.
                 if (node.per_element && !holds_row) inlineInUnrolledLoop(load);
                 if (!node.per_element && node.operands.empty()) load->circularBuffer(2);
               }});
    std::unordered_map<Stage::NodeId, std::pair<Stage::NodeId, TensorView*>> linked;
    for (const Link& link : graph->links)
      linked[link.consumer] = {link.producer, publish(rows.reduceAcrossRows(link.producer))};

    StageLayout across{.row_rank = layout.order.size() - layout.row_rank};
    for (const size_t axis : std::span(layout.order).subspan(layout.row_rank))
      across.order.push_back(std::count(
          stage.reduced.begin(), stage.reduced.begin() + static_cast<ptrdiff_t>(axis), true));
    StageEmitter(writer, *graph->columns(), across)
        .emit(
            {.transform = [&](TensorView* tensor, const Role&) { transformColumns(tensor, false); },
             .serial_loop = StageSchedule::SerialLoop::OverRows,
             .take =
                 [&](Stage::NodeId id) {
                   return addUp(writer, stage.nodes[linked.at(id).first], linked.at(id).second);
                 }});
  }
};

// A whole block if the row has work for it. Otherwise 16 elements a thread, or near that if fewer
// threads then idle.
int64_t threadsAlongRow(const StageProperties& properties, int64_t vectors, int64_t vector,
                        int64_t sum_bytes) {
  const auto threadsFor = [&](int64_t each) {
    return std::min(rowThreads(ceilDiv(vectors, each)), properties.budgets.large_block);
  };
  if (vectors % properties.budgets.large_block == 0) return properties.budgets.large_block;
  const int64_t usual = std::max<int64_t>(16 / vector, 1);
  int64_t threads = threadsFor(usual);
  for (const int64_t other : {usual + usual / 2, std::max<int64_t>(usual / 2, 1)}) {
    if (other * vector * sum_bytes <= properties.budgets.sums_in_thread &&
        roundUp(vectors, threadsFor(other)) < roundUp(vectors, threads))
      threads = threadsFor(other);
  }
  return threads;
}

Candidate candidateFor(const StageProperties& properties, const PersistentRows& schedule,
                       int64_t held) {
  const Rates rates = machineOf(properties.target).rates;
  std::vector<bool> kept;
  for (const NodeStorage storage : schedule.storage) kept.push_back(storage != NodeStorage::None);
  const int64_t threads = schedule.threads_x * schedule.threads_y;
  const int64_t vector = schedule.layout.vector;
  const double rows = real(ceilDiv(properties.rows, schedule.blocks * schedule.threads_y));
  WorkCounter counter(properties, real(schedule.blocks), threads);
  const ThreadMap map{properties.extents,
                      vector,
                      {{schedule.layout.reducedAxes(), schedule.threads_x, properties.width},
                       {schedule.layout.rowAxes(), schedule.threads_y, properties.rows}}};
  counter.sweep(map, /*along_rows=*/true, kept, rows * real(held / vector));
  Work& work = counter.work;
  work.registers = kSpareRegisters + held;
  work.round_trips = rows / real(std::max<int64_t>(schedule.slots, 1));
  work.grid_barriers = 1;
  const double sums = real(std::ssize(schedule.graph->links));
  work.bytes += 2 * sizeof(float) * sums * work.blocks * real(properties.width) * rates.cached_cost;
  work.waits = sums * rates.memory_latency;
  return {.name = "inner and outer reduction, resident blocks",
          .graph = schedule.graph,
          .work = work,
          .apply = schedule,
          .storage = schedule.storage,
          .details = str("  ", schedule.threads_x, " x ", schedule.threads_y, " threads, with ",
                         schedule.slots, " slots for rows\n"),
          .needs_room = schedule.slots > 0};
}

}  // namespace

// With ever fewer rows on their way into shared memory, and at last none.
Candidates offerPersistentRows(const Problem& problem) {
  constexpr int64_t kMostPartialsInFlight = 48;
  constexpr int64_t kMostSlots = 6;
  // With one row ahead, nothing is in flight between its arrival and the end of the row before it.
  constexpr int64_t kFewestAhead = 2;
  if (!problem.properties || problem.graph->columns() == nullptr ||
      problem.graph->product() != nullptr)
    return {};
  const StageProperties& properties = *problem.properties;
  const Budgets& budgets = properties.budgets;
  std::vector<bool> sums(properties.stage.nodes.size());
  for (const Link& link : problem.graph->links) sums[link.producer] = true;
  const int64_t sum_bytes = properties.bytesOf(sums, sizeof(float));
  if (properties.width * sum_bytes > budgets.sums_in_thread * budgets.large_block) return {};

  PersistentRows direct{problem.graph, properties.layout};
  const int64_t vectors = properties.vectorsInRow(direct.layout);
  const int64_t sms = problem.target.sm_count;
  direct.threads_x = threadsAlongRow(properties, vectors, direct.layout.vector, sum_bytes);
  direct.threads_y = budgets.large_block / direct.threads_x;
  direct.blocks = std::min(sms, ceilDiv(properties.rows, direct.threads_y));
  direct.columns_per_block =
      std::min(roundUp(ceilDiv(properties.width, sms), kWarpSize), direct.threads_x);
  const int64_t partials = ceilDiv(sms, direct.threads_y);
  direct.partials_in_flight = ceilDiv(partials, ceilDiv(partials, kMostPartialsInFlight));

  // A float of the weight, and either the row as it was loaded or what is computed from it.
  const int64_t held = ceilDiv(vectors, direct.threads_x) * direct.layout.vector;
  const auto hasRoomFor = [&](int64_t bytes) {
    return held * (sum_bytes + 4 + bytes) <= budgets.held_in_thread;
  };
  direct.holds_row = hasRoomFor(4);
  const std::vector<bool> computed = computedForLaterPasses(properties.stage);
  const bool keeps = direct.holds_row && hasRoomFor(properties.bytesOf(computed, sizeof(float)));
  direct.storage = storedIn(keeps ? NodeStorage::Registers : NodeStorage::None, computed);

  PersistentRows piped = direct;
  int64_t slot_bytes = 0;
  for (const MemoryStream& stream : properties.streams) {
    if (!stream.load || stream.is_gather || !stream.per_element ||
        isCommon(properties.stage, stream) || piped.layout.is_uniform[*stream.load])
      continue;
    piped.storage[*stream.load] = NodeStorage::Shared;
    slot_bytes += stream.element_bytes * held * piped.threads_x * piped.threads_y;
  }
  Candidates candidates;
  for (piped.slots = std::min(
           {std::max<int64_t>(ceilDiv(budgets.copies_in_flight, slot_bytes), kFewestAhead) + 1,
            kMostSlots, floorDiv(problem.target.shared_bytes_per_block, slot_bytes)});
       piped.slots >= 2; --piped.slots)
    candidates.push_back(candidateFor(properties, piped, held));
  // Without slots, all loads of a row that is held would be in registers at once.
  if (held * sum_bytes + 4 * registersForLoads(properties, held) > budgets.held_in_thread) {
    direct.holds_row = false;
    direct.storage = storedIn(NodeStorage::None, computed);
  }
  candidates.push_back(candidateFor(properties, direct, held));
  return candidates;
}

}  // namespace fusewright
