#include "scheduler/kernel_cache.h"

#include "base/error.h"
#include "device_lower/hand_schedule.h"
#include "kernel_ir/launch.h"

namespace fusewright {
namespace {

// A process that meets ever new shapes of a graph with concrete parts must not grow without end.
constexpr size_t kMostKeptKernels = 4096;

Bindings exampleFor(const KernelWriter& writer) {
  Arguments arguments;
  for (const KernelInput& input : writer.inputs)
    arguments.push_back(
        input.value(writer.bound).standIn(writer.bound.bindings(), arguments.size()));
  return bindArguments(writer.fusion.signature(), arguments);
}

std::optional<std::vector<size_t>> settledInputs(const KernelWriter& writer,
                                                 const IsSettled& is_settled) {
  if (!is_settled) return std::nullopt;
  std::vector<size_t> settled;
  for (size_t i = 0; i < writer.inputs.size(); ++i) {
    if (writer.inputs[i].tensor != nullptr && is_settled(writer.inputs[i].tensor))
      settled.push_back(i);
  }
  return settled;
}

std::optional<std::vector<size_t>> settledInputs(const kir::Kernel& kernel) {
  if (!kernel.starts_early) return std::nullopt;
  std::vector<size_t> settled;
  for (const kir::Buffer& buffer : kernel.buffers) {
    if (buffer.is_settled) settled.push_back(buffer.input.value_or(0));
  }
  std::ranges::sort(settled);
  return settled;
}

double timeToBeat(const Problem& problem, const Choice& best, double margin) {
  constexpr double kTunedMargin = 0.9;
  // The estimate of a short streaming kernel is no more exact than this.
  constexpr double kLeastMicroseconds = 1;
  if (!best.candidate) return best.time;
  return best.time * (best.candidate->is_tuned ? std::min(margin, kTunedMargin) : margin) -
         (problem.alone() != nullptr ? kLeastMicroseconds : 0);
}

}  // namespace

LoweredKernel KernelCache::lower(const BoundFusion& bound, const Candidate& candidate,
                                 const Updates& updates, const IsSettled& is_settled) {
  KernelWriter writer(bound, updates);
  candidate.apply(writer);
  writer.labelCopies();
  LowerOptions options = options_;
  const Bindings& example = options.example.emplace(exampleFor(writer));
  options.settled_inputs = settledInputs(writer, is_settled);
  if (kernels_.size() > kMostKeptKernels) kernels_.clear();
  auto& variants = kernels_[FusionKey(writer.fusion)];
  auto found =
      std::ranges::find_if(variants, [&](const std::shared_ptr<const kir::Kernel>& kernel) {
        return settledInputs(*kernel) == options.settled_inputs &&
               sameAnswers(kernel->assumptions, example) &&
               kir::indicesFitInt32(*kernel, example) == (kernel->index_type == DataType::Int32);
      });
  if (found == variants.end()) {
    kir::Kernel kernel = lowerGenerated(writer.fusion, options);
    kernel.name = candidate.name.substr(0, candidate.name.find(','));
    std::ranges::replace(kernel.name, ' ', '_');
    kernel.last_blocks_first = candidate.last_blocks_first;
    kernel.blocks_per_sm = candidate.blocks_per_sm;
    found = variants.insert(variants.end(), std::make_shared<const kir::Kernel>(std::move(kernel)));
  }
  return {candidate, *found, std::move(writer.inputs), evaluate((*found)->shared_bytes, example)};
}

Candidates KernelCache::allCandidates(const BoundFusion& bound, const SharedGraph& graph) const {
  Problem problem(bound, target(), graph);
  problem.wants_all = true;
  Candidates all;
  for (const Strategy& strategy : strategies())
    std::ranges::move(strategy.offer(problem), std::back_inserter(all));
  return all;
}

double KernelCache::timeOf(const BoundFusion& bound, const SharedGraph& graph) {
  if (graph->stages.size() != 1) return choose(bound, graph).time;
  if (times_.size() > kMostKeptKernels) times_.clear();
  const auto [known, is_new] =
      times_.try_emplace(StageProperties(bound, graph, target()).fingerprint());
  if (is_new) known->second = choose(bound, graph).time;
  return known->second;
}

Choice KernelCache::choose(const BoundFusion& bound, const SharedGraph& graph, double of_interest) {
  const Problem problem(bound, target(), graph);
  Choice best;
  for (const Strategy& strategy : strategies()) {
    if (best.candidate &&
        (strategy.margin == 0 || !problem.isWorthImproving(*best.candidate, best.time)))
      continue;
    std::unordered_map<const KernelGraph*, double> times_of_rest;
    bool is_ours = false;
    bool suits_copy_engine = true;
    for (Candidate& candidate : strategy.offer(problem)) {
      const double to_beat =
          timeToBeat(problem, best, is_ours ? candidate.margin : strategy.margin);
      Work work = candidate.work;
      if (estimateTime(work, target()) >= to_beat ||
          (candidate.copies_in_bulk && !suits_copy_engine))
        continue;
      const auto [rest, is_new] = times_of_rest.try_emplace(candidate.rest.get(), 0);
      if (is_new && candidate.rest) rest->second = choose(bound, candidate.rest).time;
      const double later = rest->second;
      const double estimate = estimateTime(work, target()) + later;
      if (estimate >= to_beat) continue;
      int64_t shared_bytes = candidate.least_shared_bytes;
      if (candidate.needs_room && estimate < of_interest &&
          shared_bytes <= target().shared_bytes_per_block) {
        try {
          const LoweredKernel lowered = lower(bound, candidate);
          shared_bytes = lowered.shared_bytes;
          if (work.is_pipelined) {
            work.shared_bytes = shared_bytes;
            work.registers = kir::estimateRegisters(*lowered.kernel);
          }
        } catch (const ScheduleError&) {
          if (!candidate.copies_in_bulk) throw;
          suits_copy_engine = false;
          continue;
        }
      }
      if (shared_bytes <= target().shared_bytes_per_block) {
        const double time = estimateTime(work, target()) + later;
        is_ours |= time < to_beat;
        if (time < to_beat) best = {std::move(candidate), time};
      } else if (!best.too_large || shared_bytes < best.too_large->work.shared_bytes) {
        best.too_large.emplace(std::move(candidate)).work.shared_bytes = shared_bytes;
      }
    }
  }
  return best;
}

}  // namespace fusewright
