// Rewrites that give a chain with few rows, such as a step of decoding, full tiles and more blocks.

#include <unordered_map>

#include "base/arithmetic.h"
#include "machine/machine.h"
#include "scheduler/chain/chain.h"
#include "symbolic/facts.h"
#include "symbolic/slacks.h"

namespace fusewright {
namespace {

// False, with nothing changed, unless each `count` batches in a row can become one.
bool foldBy(int64_t count, Stage& stage, Chain& chain) {
  const Expr rows = chain.extents[1];
  Facts facts;
  facts.bound(coordinate(0), floorDiv(chain.extents[0], count));
  facts.bound(coordinate(1), rows * count);
  const Expr batch = coordinate(0) * count + floorDiv(coordinate(1), rows);
  const auto folded = [&](const Expr& expr) {
    return rejoin(
        facts.simplify(substitute(expr, atCoordinates({batch, floorMod(coordinate(1), rows)}))));
  };
  bool is_possible = true;
  const auto stream = [&](Chain::Matrix& matrix) {
    const Expr column = Expr::symbol("column", Expr::Role::Index);
    const Expr address = folded(substitute(matrix.address, {{coordinate(1), column}}));
    is_possible &= !address.contains(coordinate(1));
    matrix.address = substitute(address, {{column, coordinate(1)}});
  };
  const auto store = [&](std::vector<Expr>& strides) {
    if (rows == 1) strides[1] = strides[0];
    is_possible &= strides[0] == strides[1] * rows;
    strides[0] = strides[0] * count;
  };

  Chain made = chain;
  std::vector<Stage::Store> stores = stage.stores;
  for (Chain::Scores& scores : made.scores) {
    stream(scores.streamed);
    scores.resident.address = folded(scores.resident.address);
    const auto [stride, rest] = divideTerms(scores.resident.address, coordinate(1));
    is_possible &= stride != 0 && !stride.varies() && !rest.contains(coordinate(1));
  }
  for (Chain::Product& product : made.products) {
    stream(product.streamed);
    store(product.strides);
  }
  for (size_t i = made.products.size(); i < stores.size(); ++i) store(stores[i].strides);
  if (!is_possible) return false;
  made.unmasked = mapSlacks(made.unmasked, folded);
  made.extents[0] = stage.extents[0] = floorDiv(chain.extents[0], count);
  made.extents[1] = stage.extents[1] = rows * count;
  stage.mapExpressions(folded);
  stage.stores = std::move(stores);
  chain = std::move(made);
  return true;
}

// The totals of each part are right for its own maximum. They are corrected as those of a step are.
class PartMerger {
 public:
  using NodeId = Stage::NodeId;

  PartMerger(const KernelGraph& whole, const KernelGraph& partial)
      : stage_(whole.stages[0]),
        chain_(*whole.chain),
        partial_(*partial.chain),
        stores_(partial.stages[0].stores),
        like_(stage_.nodes[chain_.scores[0].node]) {}

  // Its space is [batch, rows, width], and then the parts.
  Stage merge() {
    auto rows = stores_.begin() + std::ssize(chain_.products);
    if (chain_.maximum) {
      const NodeId own = loadParts(rows->tensor, rows->strides);
      const NodeId maximum = values_[chain_.maximum->node] = reduce(Combiner::Max, own);
      correction_ = apply(Opcode::Exp, {apply(Opcode::Sub, {own, maximum})});
      ++rows;
    }
    for (const Chain::RowSum& sum : chain_.sums) {
      values_[sum.node] = total(sum.total, loadParts(rows->tensor, rows->strides));
      ++rows;
    }
    for (size_t i = 0; i < chain_.products.size(); ++i) {
      const Chain::Product& product = chain_.products[i];
      NodeId value = total(product.total,
                           loadParts(partial_.products[i].result, partial_.products[i].strides));
      if (product.result->dtype() != DataType::Float)
        value = merged_.add({Stage::Node::Kind::Cast, product.result->dtype(), {value}});
      merged_.stores.push_back({product.result, value, false});
    }
    setSpace(
        {chain_.extents[0], chain_.extents[1], chain_.products[0].streamed.width, partial_.parts});
    merged_.dropUnused();
    return std::move(merged_);
  }

 private:
  static constexpr size_t kParts = 3;

  NodeId apply(Opcode opcode, std::vector<NodeId> operands) {
    const NodeId id = merged_.add({.kind = Operation::Kind::Pointwise, .opcode = opcode}, like_,
                                  std::move(operands));
    merged_.nodes[id].per_element = merged_.variesInRow(merged_.nodes[id]);
    return id;
  }

  NodeId reduce(Combiner combiner, NodeId term) {
    return merged_.add({.kind = Operation::Kind::Reduce, .combiner = combiner}, like_, {term});
  }

  NodeId loadParts(const TensorView* tensor, std::vector<Expr> strides) {
    strides.resize(kParts + 1);
    strides[kParts] = strides[0];
    strides[0] = strides[0] * partial_.parts;
    return merged_.add({.kind = Stage::Node::Kind::Load,
                        .dtype = DataType::Float,
                        .per_element = true,
                        .source = tensor,
                        .address = Stage::Store{.strides = strides}.address()});
  }

  NodeId total(const Chain::Total& total, NodeId term) {
    for (int i = 0; i < total.degree; ++i) term = apply(Opcode::Mul, {term, correction_});
    NodeId value = reduce(Combiner::Sum, term);
    for (const auto& [id, divides] : total.factors)
      value = apply(divides ? Opcode::Div : Opcode::Mul, {value, rowValue(id)});
    if (!total.gate) return value;
    const auto [id, closes_if_true] = *total.gate;
    const NodeId zero =
        merged_.add({.kind = Stage::Node::Kind::Scalar, .dtype = DataType::Float, .scalar = 0.0});
    return apply(Opcode::Where,
                 {rowValue(id), closes_if_true ? zero : value, closes_if_true ? value : zero});
  }

  NodeId rowValue(NodeId id) {
    if (const auto known = values_.find(id); known != values_.end()) return known->second;
    Stage::Node node = stage_.nodes[id];
    for (NodeId& operand : node.operands) operand = rowValue(operand);
    return values_[id] = merged_.add(std::move(node));
  }

  void setSpace(const std::vector<Expr>& extents) {
    std::vector<Expr> at;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      at.push_back(extents[axis] == 1 ? 0 : coordinate(merged_.extents.size()));
      if (extents[axis] == 1) continue;
      merged_.extents.push_back(extents[axis]);
      merged_.reduced.push_back(axis == kParts);
      for (size_t i = 0; i < merged_.stores.size(); ++i)
        merged_.stores[i].strides.push_back(axis == kParts ? 0 : chain_.products[i].strides[axis]);
    }
    merged_.mapExpressions([&](const Expr& each) { return substitute(each, atCoordinates(at)); });
  }

  const Stage& stage_;
  const Chain& chain_;
  const Chain& partial_;
  const std::vector<Stage::Store>& stores_;
  const Stage::Node& like_;
  Stage merged_{.made = stage_.made};
  std::unordered_map<NodeId, NodeId> values_;  // by the chain's nodes
  NodeId correction_ = 0;
};

}  // namespace

void foldBatchesIntoRows(Stage& stage, Chain& chain) {
  const int64_t rows = chain.extents[1].asConstant().value_or(kGroupMma.m);
  for (int64_t count = kGroupMma.m; count > 1 && rows > 0 && rows < kGroupMma.m; --count) {
    if (floorMod(chain.extents[0], count) == 0 && foldBy(count, stage, chain)) return;
  }
  if (rows != 1) return;
  // A single row has no stride, and the copy engine needs one.
  for (Chain::Scores& scores : chain.scores) {
    Chain::Matrix& matrix = scores.resident;
    matrix.address = matrix.address + coordinate(1) * roundUp(matrix.width, kMaxVectorBytes);
  }
  for (Chain::Product& product : chain.products)
    product.strides[1] = product.strides[2] * product.streamed.width;
}

bool canRunInParts(const KernelGraph& whole) {
  const std::vector<Chain::Product>& products = whole.chain->products;
  return whole.stages[0].stores.size() == products.size() &&
         products.front().streamed.width == products.back().streamed.width;
}

ChainInParts inParts(const BoundFusion& bound, const KernelGraph& whole, int64_t parts) {
  KernelGraph graph = whole;
  Chain chain = *whole.chain;
  chain.parts = parts;
  std::vector<Stage::Store>& stores = graph.stages[0].stores;
  const std::vector<Expr> rows = {chain.extents[0] * parts, chain.extents[1]};
  for (size_t i = 0; i < chain.products.size(); ++i) {
    Chain::Product& product = chain.products[i];
    const std::vector<Expr> sizes = {rows[0], rows[1], product.streamed.width};
    product.result = stores[i].tensor =
        bound.addIntermediate(sizes, DataType::Float, "partial sums");
    product.strides = rowMajorStrides(sizes);
  }
  const auto store = [&](Stage::NodeId node, const char* label) {
    stores.push_back(
        {bound.addIntermediate(rows, DataType::Float, label), node, false, {rows[1], 1}});
  };
  if (chain.maximum) store(chain.maximum->node, "partial maxima");
  for (const Chain::RowSum& sum : chain.sums) store(sum.node, "partial sums");
  graph.chain = std::make_shared<const Chain>(std::move(chain));
  SharedGraph merge = graphOf(PartMerger(whole, graph).merge());
  return {std::make_shared<const KernelGraph>(std::move(graph)), std::move(merge)};
}

}  // namespace fusewright
