// A recurrence as one persistent kernel, whose blocks share out each time step.

#include <numeric>

#include "base/arithmetic.h"
#include "base/text.h"
#include "scheduler/recurrence/emitter.h"
#include "scheduler/strategy/strategy.h"

namespace fusewright {
namespace {

// Of a state, which a thread may hold in registers.
constexpr int64_t kMostElementsInThread = 16;
constexpr int64_t kMostTotalsInThread = 64;

// A sum of products of two halves, of which one goes by the rows and the other by the batch.
bool suitsTensorCores(const StepWork::Reduction& reduction) {
  const Stage& terms = reduction.terms;
  const Stage::Node& product = terms.nodes[terms.stores[0].value];
  if (reduction.node.operation->combiner != Combiner::Sum ||
      product.kind != Stage::Node::Kind::Apply || product.operation->opcode != Opcode::Mul ||
      product.dtype != DataType::Float || reduction.loads.size() != 2)
    return false;
  const auto isFactor = [&](Stage::NodeId id) {
    const auto load = reduction.loads.find(id);
    return load != reduction.loads.end() && load->second.by_depth &&
           load->second.by_row != load->second.by_batch && isHalfType(terms.nodes[id].dtype);
  };
  const Stage::NodeId a = product.operands[0];
  const Stage::NodeId b = product.operands[1];
  return isFactor(a) && isFactor(b) && terms.nodes[a].dtype == terms.nodes[b].dtype &&
         reduction.loads.at(a).by_row != reduction.loads.at(b).by_row;
}

// Of one step, as far as the schedules differ.
double cyclesOf(const StepWork& work, const PersistentSchedule& schedule, const Rates& rates) {
  double cycles = real(schedule.share * schedule.batchOfGroup(work)) / rates.elements_in_cycle;
  if (schedule.blocks > 1 && work.exchanges())
    cycles += schedule.is_cluster ? rates.cluster_barrier_cycles : rates.grid_barrier_cycles;
  for (const StepWork::Reduction& reduction : work.reductions) {
    const ReductionTile tile(work, reduction, schedule);
    cycles +=
        schedule.on_tensor_cores
            ? static_cast<double>((tile.rows + tile.batch) * tile.depth) / rates.factors_in_cycle
            : static_cast<double>(tile.rows * tile.batch * tile.depth) / rates.terms_in_cycle;
  }
  return cycles;
}

std::optional<PersistentSchedule> scheduleFor(const StepWork& work, const Target& target,
                                              int64_t most_blocks, bool on_tensor_cores,
                                              int64_t groups) {
  PersistentSchedule schedule{.share = ceilDiv(work.rows, most_blocks / groups),
                              .groups = groups,
                              .on_tensor_cores = on_tensor_cores};
  if (on_tensor_cores) {
    schedule.share = roundUp(schedule.share,
                             kWarpMma.m / std::gcd<int64_t>(kWarpMma.m, work.reductions[0].parts));
    // Each warp adds a partial sum to every element, so it should have several steps to make.
    constexpr int64_t kDepthInWarp = 64;
    const int64_t depth = std::ranges::max(work.reductions, {}, &StepWork::Reduction::depth).depth;
    schedule.warps_y =
        std::clamp<int64_t>(floorPowerOfTwo(ceilDiv(depth, kDepthInWarp)), 4, schedule.warps_y);
  } else if (work.reductions.empty()) {
    schedule.share = roundUp(schedule.share, kWarpSize);
    schedule.warps_y = std::min(schedule.warps_y, schedule.share / kWarpSize);
  } else if (work.batch > 4) {
    schedule.warps_z = 2;
    schedule.warps_y /= 2;
  }

  schedule.blocks = groups * ceilDiv(work.rows, schedule.share);
  schedule.is_cluster = target.hasClusters() && work.exchanges() && schedule.blocks > 1 &&
                        schedule.blocks <= kMaxClusterBlocks;
  const int64_t threads = kWarpSize * schedule.warps_y * schedule.warps_z;
  const bool has_too_many_totals =
      on_tensor_cores &&
      std::ranges::any_of(work.reductions, [&](const StepWork::Reduction& reduction) {
        const ReductionTile tile(work, reduction, schedule);
        return tile.rows * tile.batch > kMostTotalsInThread * kWarpSize;
      });
  if (has_too_many_totals ||
      schedule.share * schedule.batchOfGroup(work) > kMostElementsInThread * threads)
    return std::nullopt;
  return schedule;
}

// What a block holds of the operands that are the same in every step.
int64_t weightBytes(const StepWork& work, const PersistentSchedule& schedule) {
  int64_t bytes = 0;
  for (const StepWork::Reduction& reduction : work.reductions) {
    const ReductionTile tile(work, reduction, schedule);
    for (const auto& [id, load] : reduction.loads) {
      if (load.source != StepWork::Source::Invariant) continue;
      bytes += (load.by_batch ? tile.batch : 1) * (load.by_row ? tile.rows : 1) *
               (load.by_depth ? tile.depth : 1) * sizeOf(reduction.terms.nodes[id].dtype);
    }
  }
  return bytes;
}

std::string detailsOf(const StepWork& work, const PersistentSchedule& schedule) {
  const StepFusion& step = work.step;
  std::string text;
  for (const StepWork::Reduction& reduction : work.reductions) {
    for (Stage::NodeId id = 0; id < reduction.terms.nodes.size(); ++id) {
      const auto load = reduction.loads.find(id);
      if (load == reduction.loads.end() || load->second.source != StepWork::Source::Invariant)
        continue;
      const TensorView* weight =
          step.parts.reads[load->second.input - step.parts.states.size()].source;
      text += str("  keeps in shared memory ",
                  load->second.by_row ? str("1/", schedule.blocksInGroup(), " of ") : "",
                  describe(weight), "\n");
    }
  }
  for (size_t i = 0; i < step.parts.states.size(); ++i) {
    const char* where = !work.is_exchanged[i]  ? "in registers"
                        : schedule.blocks == 1 ? "in shared memory"
                        : schedule.is_cluster  ? "in global memory, with one cluster barrier a step"
                                               : "in global memory, with one grid barrier a step";
    text += str("  carries ", describe(step.parts.states[i].state), " ", where, "\n");
  }
  return text;
}

Candidate candidateFor(const Problem& problem, const PersistentSchedule& schedule) {
  const StepWork& work = *problem.graph->recurrence;
  const Rates rates = machineOf(problem.target).rates;
  // Nothing hides the latency of a step, since the next needs its state.
  const double steps = real(std::max<int64_t>(work.step.loop.length, 1));
  return {
      .name = str("persistent recurrence, ", schedule.is_cluster ? "a cluster of " : "",
                  schedule.blocks, schedule.blocks == 1 ? " block" : " blocks",
                  schedule.on_tensor_cores ? ", on tensor cores" : ""),
      .graph = problem.graph,
      .work = {.blocks = real(schedule.blocks),
               .waits = steps * cyclesOf(work, schedule, rates) / rates.cycles},
      .apply = [&work, schedule](KernelWriter& writer) { emitRecurrence(writer, work, schedule); },
      .details = detailsOf(work, schedule),
      .needs_room = true,
      .least_shared_bytes = weightBytes(work, schedule)};
}

}  // namespace

// Empty if the blocks that can be resident are too few to hold the states.
Candidates offerRecurrence(const Problem& problem) {
  if (problem.graph->recurrence == nullptr) return {};
  const StepWork& work = *problem.graph->recurrence;
  const Target& target = problem.target;
  // One block on each SM is resident whatever it needs. Blocks that never meet need not be.
  std::vector<int64_t> counts = {1, std::min(kMaxClusterBlocks, target.sm_count), target.sm_count};
  if (work.reductions.empty() && !work.exchanges())
    counts = {ceilDiv(work.rows, machineOf(target).budgets.small_block)};

  const bool may_use_tensor_cores =
      !work.reductions.empty() && std::ranges::all_of(work.reductions, suitsTensorCores);
  Candidates candidates;
  const auto add = [&](std::optional<PersistentSchedule> schedule) {
    if (!schedule) return;
    candidates.push_back(candidateFor(problem, *schedule));
    schedule->prefetches = false;
    candidates.push_back(candidateFor(problem, *schedule));
  };
  for (const int64_t count : counts) {
    if (may_use_tensor_cores) add(scheduleFor(work, target, count, true, 1));
    add(scheduleFor(work, target, count, false, 1));
  }
  // Each group has a copy of the weights, and reads only its part of the state.
  for (int64_t batch = kWarpMma.n; may_use_tensor_cores && batch < work.batch; batch *= 2) {
    const int64_t groups = ceilDiv(work.batch, batch);
    if (groups <= target.sm_count) add(scheduleFor(work, target, target.sm_count, true, groups));
  }
  sortByTime(candidates, target);
  return candidates;
}

}  // namespace fusewright
