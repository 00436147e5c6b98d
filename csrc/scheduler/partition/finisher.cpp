#include "scheduler/partition/finisher.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "ops/matmul.h"
#include "scheduler/chain/chain.h"

namespace fusewright {

// A way to run that work as a kernel of its own, if the two are clearly faster than `fused_time`.
std::optional<Finisher::Split> Finisher::splitOffFirstStage(size_t index, const Group& group,
                                                            double fused_time,
                                                            bool may_store_more) {
  constexpr size_t kMostCutsTried = 4;
  if (fuse_always_ || group.reductions.empty() || multiplicationOf(*group.reductions[0]) != nullptr)
    return std::nullopt;
  const TensorView* tensor = group.reductions[0]->operands[0].tensor;
  for (size_t tried = 0; tried < kMostCutsTried && tensor != nullptr; ++tried) {
    const Operation& definition = *tensor->definition();
    if (stored_.isStored(tensor) || split_off_.contains(tensor) || definition.takesRows()) break;
    if (stored_.isWorthStoring(tensor)) {
      std::optional<BuiltKernel> first =
          stored_.build(groupOf(bound_, definition), index, may_store_more);
      std::optional<BuiltKernel> rest = buildKernel(bound_, group, [&](const TensorView* each) {
        return each == tensor ? Provision::Load : stored_.provide(each, index, may_store_more);
      });
      if (!first || !rest) break;
      const double time = cache_.timeOf(bound_, first->graph) + cache_.timeOf(bound_, rest->graph);
      if (time < kSplitMargin * fused_time)
        return Split{tensor, std::move(first->graph), std::move(rest->graph), time};
    }
    tensor = definition.operands[0].tensor;
  }
  return std::nullopt;
}

double Finisher::timeOf(size_t index, const Group& group, const SharedGraph& graph) {
  const double fused = cache_.timeOf(bound_, graph);
  const std::optional<Split> split = splitOffFirstStage(index, group, fused, true);
  return split ? split->time : fused;
}

// Last kernel first, so that each stores only what is read.
Partition Finisher::finish(const std::vector<DraftKernel>& kernels) {
  Partition result;
  std::unordered_set<const TensorView*> needed = stored_.outputs();
  const auto take = [&](PlannedKernel planned) {
    if (planned.inputs.empty()) planned.inputs = planned.graph->sources();
    needed.insert(planned.inputs.begin(), planned.inputs.end());
    for (const TensorView* tensor : planned.graph->results()) {
      if (const TensorView* old = overwrittenBy(tensor)) needed.insert(old);
      if (stored_.outputs().contains(tensor)) continue;
      const Boundaries& reasons = split_off_.contains(tensor) ? split_off_ : stored_.why_stored;
      result.why_stored[tensor] =
          reasons.contains(tensor) ? reasons.at(tensor) : "a later kernel needs this reduction";
    }
    result.kernels.push_back(std::move(planned));
  };
  for (size_t index = kernels.size(); index-- > 0;) {
    if (const std::vector<const Operation*>& external = kernels[index].external;
        !external.empty()) {
      PlannedKernel& call = result.kernels.emplace_back(PlannedKernel{.external = external});
      for (const Operand& input : external[0]->operands)
        needed.insert(call.inputs.emplace_back(input.tensor));
      continue;
    }
    const auto isUnread = [&](const auto& stored) {
      const BoundFusion::Part* part = bound_.partOf(stored.tensor);
      return !needed.contains(part != nullptr ? part->whole : stored.tensor) &&
             !stored.tensor->definition()->scatters();
    };
    if (const SharedGraph& chain = kernels[index].chain) {
      auto graph = std::make_shared<KernelGraph>(*chain);
      std::vector<Stage::Store>& stores = graph->stages[0].stores;
      if (std::ranges::all_of(stores, isUnread)) continue;
      const auto rows = stores.begin() + std::ssize(chain->chain->products);
      stores.erase(std::remove_if(rows, stores.end(), isUnread), stores.end());
      take({std::move(graph), kernels[index].why_apart});
      continue;
    }
    Group group = kernels[index].group;
    std::erase_if(group.stored, isUnread);
    if (group.stored.empty()) continue;
    for (Group::Member& member : group.stored) member.is_provisional = false;
    std::optional<BuiltKernel> built = stored_.build(group, index, false);
    FW_ASSERT(built.has_value(), "kernel ", index, " can no longer be built");
    const Choice fused = group.product != nullptr
                             ? cache_.choose(bound_, built->graph)
                             : Choice{.time = cache_.timeOf(bound_, built->graph)};
    std::optional<Split> split = splitOffFirstStage(index, group, fused.time, false);
    if (!split) {
      PlannedKernel whole{std::move(built->graph), kernels[index].why_apart};
      if (fused.candidate && fused.candidate->offer != nullptr) {
        for (const size_t id : fused.candidate->offer->inputs)
          whole.inputs.push_back(bound_.fusion().tensor(id));
      }
      take(std::move(whole));
      continue;
    }
    split_off_[split->tensor] =
        str("the reduction after it would starve its computation: ", microseconds(split->time),
            " apart against ", microseconds(fused.time), " fused");
    take({std::move(split->rest), str("it is faster apart from ", split->tensor->name())});
    take({std::move(split->first), kernels[index].why_apart});
  }
  std::ranges::reverse(result.kernels);
  return result;
}

}  // namespace fusewright
