#include "ir/propagate.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <queue>

#include "ir/fusion.h"
#include "ir/replay.h"

namespace fusewright {
namespace {

using OperationSet = absl::flat_hash_set<const Operation*>;

OperationSet definitionsOf(const std::vector<TensorView*>& tensors) {
  OperationSet operations;
  for (const TensorView* tensor : tensors) operations.insert(tensor->definition());
  return operations;
}

// A spanning tree from `reference`, through `allowed` operations (any, if it is empty). Each one is
// reached along the path that keeps most of the reference's axes: in a softmax, the subtraction
// takes its schedule from the row and not from the row's maximum.
std::vector<Crossing> spanningTree(Operation* reference, const OperationSet& allowed) {
  reference->fusion().refuseExternalWork("a hand schedule");
  absl::flat_hash_map<const Operation*, std::vector<Crossing>> edges;
  for (Operation* consumer : reference->fusion().operations()) {
    for (size_t i = 0; i < consumer->operands.size(); ++i) {
      if (consumer->operands[i].tensor == nullptr) continue;
      edges[consumer].push_back({consumer, i, true});
      edges[consumer->operands[i].tensor->definition()].push_back({consumer, i, false});
    }
  }
  struct Candidate {
    std::pair<size_t, int64_t> priority;  // axes kept, then first found
    Crossing crossing;
    Axes informed;
    bool operator<(const Candidate& other) const { return priority < other.priority; }
  };
  std::priority_queue<Candidate> candidates;
  OperationSet reached;
  int64_t found = 0;
  const auto reach = [&](Operation* operation, Axes informed) {
    reached.insert(operation);
    // Partial results stand for the reduced root axes, and the other way round.
    const Domain& domain = operation->domain;
    if (domain.isPartial()) {
      informed = domain.ancestry(informed);
      for (IterDomain* axis : domain.logical()) {
        if (std::ranges::find_first_of(informed, domain.ancestry({axis})) != informed.end())
          informed.push_back(axis);
      }
    }
    for (const Crossing& crossing : edges[operation]) {
      const Operation* target = &crossing.target();
      if (reached.contains(target) || (!allowed.empty() && !allowed.contains(target))) continue;
      Candidate candidate{{0, -found++}, crossing};
      for (const AxisGroup& group : correspondingAxes(crossing)) {
        if (std::ranges::count(informed, group.source[0]) == 0) continue;
        candidate.informed.insert(candidate.informed.end(), group.target.begin(),
                                  group.target.end());
        ++candidate.priority.first;
      }
      if (candidate.priority.first > 0) candidates.push(std::move(candidate));
    }
  };
  reach(reference, reference->domain.root());
  std::vector<Crossing> tree;
  while (!candidates.empty()) {
    const Candidate best = candidates.top();
    candidates.pop();
    if (reached.contains(&best.crossing.target())) continue;
    tree.push_back(best.crossing);
    reach(&best.crossing.target(), best.informed);
  }
  return tree;
}

}  // namespace

void transformAllLike(TensorView* reference, const std::vector<TensorView*>& selected) {
  OperationSet allowed = definitionsOf(selected);
  // Inputs and folded tensors have no loops to spoil, and may be all that links the others.
  for (const Operation* operation : reference->fusion()->operations()) {
    const bool has_no_loops = operation->folded || operation->kind == Operation::Kind::Input;
    if (!selected.empty() && has_no_loops) allowed.insert(operation);
  }
  for (const Crossing& crossing : spanningTree(reference->definition(), allowed)) {
    replay(crossing, crossing.source().domain.loop().size());
  }
}

void forEachCounterpart(TensorView* reference,
                        const std::function<void(Operation&, size_t, size_t)>& visit) {
  absl::flat_hash_map<const IterDomain*, size_t> origin;
  const Axes& loop = reference->domain().loop();
  for (size_t position = 0; position < loop.size(); ++position) {
    origin[loop[position]] = position;
    visit(*reference->definition(), position, position);
  }
  for (const Crossing& crossing : spanningTree(reference->definition(), {})) {
    const AxisMap map = matchAxes(crossing);
    const Axes& target_loop = crossing.target().domain.loop();
    for (const auto& [from, to] : map) {
      const auto known = origin.find(from);
      if (known == origin.end()) continue;
      const size_t position = known->second;
      origin[to] = position;
      const size_t place = std::ranges::find(target_loop, to) - target_loop.begin();
      if (place < target_loop.size()) visit(crossing.target(), place, position);
    }
  }
}

void parallelizeAllLike(TensorView* reference, const std::vector<TensorView*>& selected) {
  const OperationSet allowed = definitionsOf(selected);
  const Axes& loop = reference->domain().loop();
  forEachCounterpart(reference, [&](Operation& operation, size_t position, size_t origin) {
    IterDomain* axis = operation.domain.loop()[position];
    const ParallelType type = loop[origin]->getParallelType();
    const bool is_allowed = allowed.empty() || allowed.contains(&operation);
    if (is_allowed && type != ParallelType::Serial && !isVector(type) && !isTile(type) &&
        !isVector(axis->getParallelType())) {
      axis->parallelize(type);
    }
  });
}

}  // namespace fusewright
