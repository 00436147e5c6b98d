#include "scheduler/early_starts.h"

namespace fusewright {

EarlyStarts::EarlyStarts(const BoundFusion& bound, const Target& target)
    : bound_(bound), target_(target) {
  for (const Fusion::Output& output : bound.fusion().outputs()) overwritten_.insert(output.updates);
  for (const Operation* operation : bound.fusion().operations()) {
    if (operation->overwrites)
      overwritten_.insert(memoryOwnerOf(operation->operands[*operation->overwrites].tensor));
  }
}

bool EarlyStarts::isSettled(const TensorView* tensor) const {
  return tensor->fusion() == &bound_.fusion() && tensor->isFusionInput() &&
         !overwritten_.contains(tensor);
}

double EarlyStarts::settledBytes(const Candidate& candidate) const {
  const std::vector<const TensorView*> sources = candidate.graph->sources();
  double bytes = 0;
  for (const TensorView* source : std::unordered_set(sources.begin(), sources.end()))
    bytes += isSettled(source) ? real(bound_.bytesOf(source)) : 0;
  return bytes;
}

bool EarlyStarts::isBrief(const Candidate& candidate) const {
  constexpr double kLaunches = 5;
  return estimateTime(candidate.work, target_) < kLaunches * machineOf(target_).rates.launch;
}

// Memory idles between two kernels, unless the later one is loading already. A brief kernel gains
// little itself, but lets the one after it start.
IsSettled EarlyStarts::decide(const Candidate& candidate, bool follows_kernel, bool is_last) const {
  // A longer kernel has little to gain, and its loads could no longer be moved freely.
  constexpr double kMostLaunches = 40;
  const Machine machine = machineOf(target_);
  if (!machine.has_dependent_launch || candidate.work.grid_barriers > 0) return nullptr;
  const bool loads_ahead =
      follows_kernel &&
      (candidate.copies_in_bulk || 2 * settledBytes(candidate) >= candidate.work.bytes) &&
      estimateTime(candidate.work, target_) < kMostLaunches * machine.rates.launch;
  if (!loads_ahead && !(isBrief(candidate) && (follows_kernel || !is_last))) return nullptr;
  return [this](const TensorView* tensor) { return isSettled(tensor); };
}

// Early blocks go to the SMs that have room first, and so may crowd onto some of them.
const char* EarlyStarts::reasonToOverlap(const Candidate& candidate) const {
  if (isBrief(candidate)) return "its launch is much of its time";
  if (2 * settledBytes(candidate) < candidate.work.bytes) return nullptr;
  return "most of what it reads is ready by then";
}

}  // namespace fusewright
