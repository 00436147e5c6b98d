// Chooses among the strategies' candidates, and keeps lowered kernels for other graphs and
// arguments.
#pragma once

#include <map>

#include "ir/fusion_key.h"
#include "scheduler/strategy/strategy.h"

namespace fusewright {

struct Choice {
  std::optional<Candidate> candidate;
  double time = std::numeric_limits<double>::infinity();
  // Of those that shared memory had no room for, the one that needs the least, with what it needs.
  std::optional<Candidate> too_large = std::nullopt;
};

struct LoweredKernel {
  Candidate candidate;
  std::shared_ptr<const kir::Kernel> kernel;
  std::vector<KernelInput> inputs;
  int64_t shared_bytes = 0;
};

using IsSettled = std::function<bool(const TensorView*)>;

class KernelCache {
 public:
  explicit KernelCache(LowerOptions options) : options_(std::move(options)) {}

  const Target& target() const { return options_.target; }
  // It lowers only the candidates that need room, and may take less time than is `of_interest`.
  Choice choose(const BoundFusion& bound, const SharedGraph& graph,
                double of_interest = std::numeric_limits<double>::infinity());
  // That of its choice. It remembers, so that repeated layers do not repeat the search.
  double timeOf(const BoundFusion& bound, const SharedGraph& graph);
  // Whatever their time, and whether they fit or not.
  Candidates allCandidates(const BoundFusion& bound, const SharedGraph& graph) const;
  // A ScheduleError means that `updates` cannot be made in place. With `is_settled` it starts
  // early.
  LoweredKernel lower(const BoundFusion& bound, const Candidate& candidate,
                      const Updates& updates = {}, const IsSettled& is_settled = nullptr);

 private:
  LowerOptions options_;
  // By the scheduled fusion; the variants differ in what they assume of the arguments.
  std::unordered_map<FusionKey, std::vector<std::shared_ptr<const kir::Kernel>>, FusionKey::Hash>
      kernels_;
  std::map<Shape, double> times_;  // by fingerprint
};

}  // namespace fusewright
