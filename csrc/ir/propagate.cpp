#include "ir/propagate.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "ir/fusion.h"
#include "ir/spanning_tree.h"

namespace fusewright {
namespace {

OperationSet definitionsOf(const std::vector<TensorView*>& tensors) {
  OperationSet operations;
  for (const TensorView* tensor : tensors) operations.insert(tensor->definition());
  return operations;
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
