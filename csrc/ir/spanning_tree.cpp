#include "ir/spanning_tree.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <queue>

#include "ir/fusion.h"

namespace fusewright {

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

}  // namespace fusewright
