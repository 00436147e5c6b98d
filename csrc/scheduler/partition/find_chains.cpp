#include "scheduler/partition/find_chains.h"

#include <cmath>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "ir/operands.h"
#include "ops/matmul.h"
#include "scheduler/chain/chain.h"
#include "scheduler/chain/chain_builder.h"

namespace fusewright {
namespace {

class ChainFinder {
 public:
  ChainFinder(const BoundFusion& bound, const Boundaries& stored, KernelCache& cache,
              bool fuse_always)
      : bound_(bound),
        stored_(stored),
        cache_(cache),
        fuse_always_(fuse_always),
        operations_(bound.fusion().operations()) {}

  Chains find() {
    std::unordered_map<const TensorView*, std::vector<const Operation*>> readers;
    for (const Operation* operation : operations_) {
      for (const Operand& operand : operation->operands)
        readers[operand.tensor].push_back(operation);
    }
    for (const Operation* operation : operations_) {
      if (multiplicationOf(*operation) == nullptr) continue;
      const TensorView* result = operation->outputs[0];
      const std::vector<const Operation*>& next = readers[result];
      if (next.size() == 1 && !result->isFusionOutput() && !stored_.contains(result) &&
          isRounding(*next[0]))
        result = next[0]->outputs[0];
      consider(*operation, result);
    }
    while (dropWasteful()) {
    }
    return inOrder().value_or(Chains{.operations = operations_});
  }

 private:
  struct Found {
    std::vector<ChainEnd> ends;
    SharedGraph graph;
  };

  static bool isRounding(const Operation& operation) {
    const Operand& source = operation.operands[0];
    return operation.kind == Operation::Kind::Move && operation.operands.size() == 1 &&
           isHalfType(operation.outputs[0]->dtype()) &&
           operation.outputs[0]->sizes() == source.tensor->sizes() &&
           source.map.coordinates == AccessMap::identity(source.tensor->rank()).coordinates;
  }

  // Most often nothing reads the rows' own values, and only then can blocks share a row.
  static SharedGraph withoutRowStores(const KernelGraph& chain) {
    auto graph = std::make_shared<KernelGraph>(chain);
    graph->stages[0].stores.resize(chain.chain->products.size());
    return graph;
  }

  // Apart, the scores would be written and read at least twice, as halves.
  bool pays(const SharedGraph& graph) {
    constexpr double kBytesOfScore = 8;
    constexpr double kLaunches = 4;  // a library's take longer than ours
    const Chain& chain = *graph->chain;
    const double scores = real(bound_.hint(chain.extents[0] * chain.extents[1] * chain.extents[2]));
    const Rates rates = machineOf(cache_.target()).rates;
    const double apart = kLaunches * (rates.launch + rates.memory_latency) +
                         kBytesOfScore * scores / cache_.target().bytes_per_microsecond;
    const double time = cache_.choose(bound_, graph).time;
    return fuse_always_
               ? std::isfinite(time)
               : time < apart * real(std::ssize(chain.scores) + 1) / 2 + readingTime(*graph);
  }

  double readingTime(const KernelGraph& graph) const {
    constexpr double kShareOfBandwidth = 0.6;  // that a product of few rows reaches on its own
    double bytes = 0;
    for (const TensorView* source : graph.sources()) bytes += real(bound_.bytesOf(source));
    return bytes / (kShareOfBandwidth * cache_.target().bytes_per_microsecond);
  }

  void consider(const Operation& product, const TensorView* result) {
    const std::vector<Operand>& factors = multiplicationOf(product)->operands;
    for (const size_t side : {0, 1}) {
      const ChainEnd end{&product, result, side};
      // The other factor is then wider than a tile can be.
      if (bound_.elementsOf(multiplicationOf(product)->outputs[0]) / kLongestChainDepth >
          bound_.elementsOf(factors[side].tensor))
        continue;
      const SharedGraph alone = buildChain(bound_, stored_, {end});
      if (alone == nullptr || !pays(withoutRowStores(*alone))) continue;
      if (!joinsEarlier(end, *alone)) found_.push_back({{end}, alone});
      return;
    }
  }

  // Two products may share their scores, as the gradients of keys and values do.
  bool joinsEarlier(const ChainEnd& end, const KernelGraph& alone) {
    constexpr size_t kMostTried = 3;
    for (Found& earlier : found_ | std::views::reverse | std::views::take(kMostTried)) {
      if (earlier.ends.size() > 1 || earlier.graph->stages[0].hasReduction() ||
          alone.stages[0].hasReduction())
        continue;
      const SharedGraph both = buildChain(bound_, stored_, {earlier.ends[0], end});
      if (both == nullptr ||
          both->chain->scores.size() >=
              earlier.graph->chain->scores.size() + alone.chain->scores.size() ||
          !pays(both))
        continue;
      earlier = {{earlier.ends[0], end}, both};
      return true;
    }
    return false;
  }

  std::unordered_map<const TensorView*, const Found*> givers() const {
    std::unordered_map<const TensorView*, const Found*> by_result;
    for (const Found& found : found_) {
      for (const TensorView* result : found.graph->results()) by_result.emplace(result, &found);
    }
    return by_result;
  }

  static std::vector<const TensorView*> sourcesOf(const Operation& operation, const Found* chain) {
    if (chain != nullptr) return chain->graph->sources();
    std::vector<const TensorView*> sources;
    for (const TensorView* source : tensorsReadBy(operation)) sources.push_back(source);
    return sources;
  }

  // A chain whose scores are needed anyway saves nothing. Neither may two give one reduction.
  bool dropWasteful() {
    const auto by_result = givers();
    needed_.clear();
    std::vector<const Operation*> pending;
    for (const Fusion::Output& output : bound_.fusion().outputs())
      pending.push_back(output.tensor->definition());
    for (const Operation* operation : operations_) {
      if (operation->outputs[0]->isGiven()) pending.push_back(operation);
    }
    while (!pending.empty()) {
      const Operation* operation = pending.back();
      pending.pop_back();
      if (!needed_.insert(operation).second) continue;
      const auto chain = by_result.find(operation->outputs[0]);
      for (const TensorView* source :
           sourcesOf(*operation, chain != by_result.end() ? chain->second : nullptr))
        pending.push_back(source->definition());
    }
    std::vector<Found> kept;
    std::ranges::copy_if(found_, std::back_inserter(kept), [&](const Found& found) {
      const auto isNeeded = [&](const Chain::Scores& scores) {
        return needed_.contains(found.graph->stages[0].nodes[scores.node].operation);
      };
      const auto isOwn = [&](const TensorView* result) { return by_result.at(result) == &found; };
      const auto isReadReduction = [&](const Stage::Node& node) {
        return node.kind == Stage::Node::Kind::Reduce && needed_.contains(node.operation);
      };
      return (std::ranges::none_of(found.graph->stages[0].nodes, isReadReduction) ||
              (!found.graph->chain->changes_reductions && pays(found.graph))) &&
             std::ranges::none_of(found.graph->chain->scores, isNeeded) &&
             std::ranges::all_of(found.graph->results(), isOwn);
    });
    return std::exchange(found_, kept).size() != kept.size();
  }

  // Empty if a step that must keep its place would have to wait for a chain.
  std::optional<Chains> inOrder() const {
    if (found_.empty()) return std::nullopt;
    const auto by_result = givers();
    Chains chains;
    std::unordered_set<const TensorView*> ready;
    std::vector<Operation*> waiting;
    const auto place = [&](Operation* operation) {
      const auto giver = by_result.find(operation->outputs[0]);
      const Found* chain = giver != by_result.end() ? giver->second : nullptr;
      if (!std::ranges::all_of(sourcesOf(*operation, chain),
                               [&](auto* each) { return ready.contains(each); }))
        return false;
      chains.operations.push_back(operation);
      ready.insert(operation->outputs.begin(), operation->outputs.end());
      if (chain == nullptr) return true;
      chains.graphs.emplace(operation, chain->graph);
      for (const TensorView* result : chain->graph->results()) ready.insert(result);
      return true;
    };
    size_t begun = 0;  // chains that have passed their first result and not their last
    for (Operation* operation : operations_) {
      const auto giver = by_result.find(operation->outputs[0]);
      if (giver != by_result.end()) {
        const std::vector<ChainEnd>& ends = giver->second->ends;
        begun += ends.front().result == operation->outputs[0] ? 1 : 0;
        if (ends.back().result != operation->outputs[0]) continue;
        --begun;
      } else if (!needed_.contains(operation)) {
        continue;
      }
      if (operation->overwrites && (begun > 0 || !waiting.empty())) return std::nullopt;
      if (!place(operation)) {
        if (operation->outputs[0]->isGiven()) return std::nullopt;
        waiting.push_back(operation);
      }
      while (giver != by_result.end() && std::erase_if(waiting, place) > 0) {
      }
    }
    return waiting.empty() ? std::optional(std::move(chains)) : std::nullopt;
  }

  const BoundFusion& bound_;
  const Boundaries& stored_;
  KernelCache& cache_;
  bool fuse_always_;
  std::vector<Operation*> operations_;
  std::vector<Found> found_;
  std::unordered_set<const Operation*> needed_;
};

}  // namespace

Chains findChains(const BoundFusion& bound, const Boundaries& stored, KernelCache& cache,
                  bool fuse_always) {
  return ChainFinder(bound, stored, cache, fuse_always).find();
}

}  // namespace fusewright
