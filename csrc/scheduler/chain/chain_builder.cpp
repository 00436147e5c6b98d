#include "scheduler/chain/chain_builder.h"

#include <unordered_set>

#include "ops/define.h"
#include "ops/matmul.h"
#include "scheduler/chain/chain.h"
#include "scheduler/stage/builder.h"
#include "symbolic/facts.h"

namespace fusewright {
namespace {

class ChainBuilder {
 public:
  ChainBuilder(const BoundFusion& bound, const StoredTensors& stored)
      : bound_(bound), stored_(stored) {}

  SharedGraph build(const std::vector<ChainEnd>& ends) {
    Group group;
    for (const ChainEnd& end : ends) {
      if (!addFactor(end, group)) return nullptr;
    }
    for (const Operation* reduction : group.reductions) {
      group.stored.push_back({reduction->outputs[0], false});
      if (reduction->outputs.size() > 1 || !reducesRows(*reduction) ||
          !fits(bound_, group, group.stored.back()))
        return nullptr;
    }
    const std::optional<BuiltKernel> built =
        buildKernel(bound_, group, [&](const TensorView* each) {
          const bool is_own = std::ranges::count(group.reductions, each->definition()) > 0;
          return is_own || isComputable(each) ? Provision::Compute : Provision::Load;
        });
    if (!built || built->graph->stages[0].nodes.size() > kMostNodesInValue) return nullptr;
    stage_ = built->graph->stages[0];
    if (!std::ranges::all_of(stage_.nodes, suitsChain)) return nullptr;
    for (const size_t axis : {0, 1}) {
      if (chain_.extents.at(axis) == 1) addAxis(axis);
    }
    for (size_t id = 0; id < stage_.nodes.size(); ++id) {
      const TensorView* source = stage_.nodes[id].source;
      if (source != nullptr && reachesScores(source) && !addScores(id)) return nullptr;
    }
    for (size_t i = 0; i < ends.size(); ++i) {
      if (!addProduct(ends[i], stage_.stores[i])) return nullptr;
    }
    if (chain_.scores.empty() || !rewriteForOnePass(stage_, chain_)) return nullptr;
    foldBatchesIntoRows(stage_, chain_);
    return finish();
  }

 private:
  static bool suitsChain(const Stage::Node& node) {
    using enum Stage::Node::Kind;
    return node.kind == Load ? node.operands.empty() : node.kind != AlongRow && node.kind != Result;
  }

  bool isComputable(const TensorView* tensor) const {
    const Operation::Kind kind = tensor->definition()->kind;
    return (kind == Operation::Kind::Move || kind == Operation::Kind::Pointwise) &&
           !stored_.contains(tensor);
  }

  bool isScores(const TensorView* tensor) const {
    const Operation* terms = multiplicationOf(*tensor->definition());
    return terms != nullptr && !stored_.contains(tensor) &&
           productOf(bound_.sizesOf(tensor)) ==
               productOf({chain_.extents.begin(), chain_.extents.end()}) &&
           bound_.hint(bound_.sizesOf(terms->outputs[0]).back()) <= kLongestChainDepth;
  }

  // Also notes the reductions on the way.
  bool reachesScores(const TensorView* tensor) {
    if (const auto known = reaches_.find(tensor); known != reaches_.end()) return known->second;
    const Operation& operation = *tensor->definition();
    const bool reduces = operation.kind == Operation::Kind::Reduce &&
                         multiplicationOf(operation) == nullptr && !stored_.contains(tensor);
    bool reaches = isScores(tensor);
    for (const Operand& operand : operation.operands) {
      if (operand.tensor != nullptr && (reduces || isComputable(tensor)))
        reaches |= reachesScores(operand.tensor);
    }
    if (reaches && reduces) reductions_.push_back(&operation);
    return reaches_[tensor] = reaches;
  }

  // It need not be the chain's own space, but its last axis must be.
  bool reducesRows(const Operation& reduction) const {
    const Axes& axes = reduction.domain.root();
    return std::ranges::count_if(axes, &IterDomain::isReduction) == 1 &&
           axes.back()->isReduction() &&
           bound_.specialize(axes.back()->extent()) == chain_.extents[2];
  }

  bool addFactor(const ChainEnd& end, Group& group) {
    const Operation& terms = *multiplicationOf(*end.product);
    const TensorView* factor = terms.operands[end.side].tensor;
    const std::vector<Expr>& space = bound_.sizesOf(terms.outputs[0]);
    const size_t rank = space.size() - 3;
    const std::array extents = {productOf({space.begin(), space.end() - 3}), space[rank + end.side],
                                space.back()};
    if (!group.stored.empty() && extents != chain_.extents) return false;
    chain_.extents = extents;
    group.extents = withoutOnes({extents.begin(), extents.end()});
    group.reduced.assign(group.extents.size(), false);
    if (extents[2] == 1 || !isComputable(factor) || !reachesScores(factor)) return false;
    group.reduced.back() = true;
    group.reductions = reductions_;
    Group::Member& member = group.stored.emplace_back(Group::Member{factor, true});
    for (int64_t axis = 0; axis < factor->rank(); ++axis) member.order.push_back(axis);
    if (end.side == 1) std::swap(member.order.back(), member.order[member.order.size() - 2]);
    return productOf(bound_.sizesOf(factor)) == productOf(group.extents);
  }

  void addAxis(size_t axis) {
    Substitution moved;
    for (size_t later = axis; later < 2; ++later) moved[coordinate(later)] = coordinate(later + 1);
    stage_.mapExpressions([&](const Expr& each) { return substitute(each, moved); });
    const auto place = static_cast<ptrdiff_t>(axis);
    for (Stage::Store& store : stage_.stores)
      store.strides.insert(store.strides.begin() + place, 0);
    stage_.extents.insert(stage_.extents.begin() + place, 1);
    stage_.reduced.insert(stage_.reduced.begin() + place, false);
  }

  // `at` gives the coordinates of the product's terms. Views and copies sink into the address.
  std::optional<Chain::Matrix> matrixOf(const Operand& operand, const std::vector<Expr>& at,
                                        const Expr& rows, const Expr& width) const {
    if (bound_.hint(width) > kLongestChainDepth || bound_.hint(width) < 1) return std::nullopt;
    const TensorView* tensor = operand.tensor;
    Facts facts;
    facts.bound(coordinate(0), chain_.extents[0]);
    const auto through = [&](const Operand& read, const std::vector<Expr>& place) {
      std::vector<Expr> coordinates;
      for (const Expr& each : read.map.coordinates)
        coordinates.push_back(
            facts.simplify(substitute(bound_.specialize(each), atCoordinates(place))));
      return coordinates;
    };
    facts.bound(coordinate(2), width);
    facts.bound(coordinate(1), rows);
    std::vector<Expr> coordinates = through(operand, at);
    while (isComputable(tensor) && tensor->definition()->isView() && !tensor->isFusionOutput()) {
      coordinates = through(tensor->definition()->operands[0], coordinates);
      tensor = tensor->definition()->operands[0].tensor;
    }
    Expr address = 0;
    for (size_t axis = 0; axis < coordinates.size(); ++axis) {
      if (bound_.sizesOf(tensor)[axis] != 1)
        address = address + coordinates[axis] * bound_.stridesOf(tensor)[axis];
    }
    return Chain::Matrix{tensor, facts.simplify(address),
                         bound_.fix(width, "size a chain's tiles")};
  }

  bool addScores(Stage::NodeId id) {
    Stage::Node& node = stage_.nodes[id];
    if (!isScores(node.source) || !node.valid.empty() || !node.operands.empty()) return false;
    const Operation& terms = *multiplicationOf(*node.source->definition());
    std::vector<Expr> at = node.coordinates;
    const size_t rank = at.size() - 2;
    const size_t resident = at[rank] == coordinate(2) ? 1 : 0;
    const Expr row = chain_.extents[1] == 1 ? 0 : coordinate(1);
    const auto variesInBatch = [](const Expr& each) {
      return each.contains(coordinate(1)) || each.contains(coordinate(2));
    };
    if (at[rank + resident] != row || at[rank + 1 - resident] != coordinate(2) ||
        std::any_of(at.begin(), at.end() - 2, variesInBatch))
      return false;
    at[rank] = at[rank + 1] = coordinate(1);
    at.push_back(coordinate(2));
    const Expr& depth = bound_.sizesOf(terms.outputs[0]).back();
    const auto a = matrixOf(terms.operands[resident], at, chain_.extents[1], depth);
    const auto b = matrixOf(terms.operands[1 - resident], at, chain_.extents[2], depth);
    if (!a || !b) return false;
    chain_.scores.push_back({id, *a, *b});
    node = {.kind = Stage::Node::Kind::Linked,
            .dtype = DataType::Float,
            .per_element = true,
            .operation = node.source->definition()};
    return true;
  }

  bool addProduct(const ChainEnd& end, Stage::Store& store) {
    const Operation& terms = *multiplicationOf(*end.product);
    const std::vector<Expr>& space = bound_.sizesOf(terms.outputs[0]);
    const size_t rank = space.size() - 3;
    const std::vector<Expr> batches(space.begin(), space.end() - 3);
    std::vector<Expr> at = reshapeCoordinates(batches, {chain_.extents[0]});
    Expr start = 0;
    const std::vector<Expr> strides = bound_.stridesOf(end.result);
    for (size_t axis = 0; axis < rank; ++axis) start = start + at[axis] * strides[axis];
    const auto [stride, rest] = divideTerms(rejoin(start), coordinate(0));
    at.insert(at.end(), {coordinate(2), coordinate(2), coordinate(1)});
    const auto streamed =
        matrixOf(terms.operands[1 - end.side], at, chain_.extents[2], space[rank + 1 - end.side]);
    if (!streamed || rest != 0 || stride.varies()) return false;
    chain_.products.push_back({{store.value},
                               *streamed,
                               end.result,
                               {stride, strides[rank + end.side], strides[rank + 1 - end.side]}});
    store.tensor = end.result;
    return true;
  }

  SharedGraph finish() {
    const auto reads = [&](const Chain::Matrix& matrix) {
      stage_.add({.kind = Stage::Node::Kind::Load,
                  .dtype = matrix.source->dtype(),
                  .source = matrix.source});
    };
    for (const Chain::Scores& scores : chain_.scores) {
      reads(scores.resident);
      reads(scores.streamed);
    }
    for (const Chain::Product& product : chain_.products) reads(product.streamed);
    return std::make_shared<const KernelGraph>(KernelGraph{
        .stages = {std::move(stage_)}, .chain = std::make_shared<const Chain>(std::move(chain_))});
  }

  const BoundFusion& bound_;
  const StoredTensors& stored_;
  Chain chain_;
  Stage stage_;
  std::unordered_map<const TensorView*, bool> reaches_;
  std::vector<const Operation*> reductions_;
};

}  // namespace

SharedGraph buildChain(const BoundFusion& bound, const StoredTensors& stored,
                       const std::vector<ChainEnd>& ends) {
  return ChainBuilder(bound, stored).build(ends);
}

}  // namespace fusewright
