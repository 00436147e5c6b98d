// A sum can run beside the maximum that its term uses, if t(x, m') = t(x, m) * exp(m - m')^degree.
// A factor that is the same along the row, such as one over an earlier sum, is applied at the end.

#include <cmath>

#include "scheduler/chain/chain.h"

namespace fusewright {
namespace {

using NodeKind = Stage::Node::Kind;

// NaN if it is none.
double constantOf(const Stage& stage, size_t id) {
  const Stage::Node& node = stage.nodes[id];
  if (node.kind == NodeKind::Scalar && node.scalar.asNumber() != nullptr)
    return toDouble(*node.scalar.asNumber());
  if (node.kind == NodeKind::Scalar && node.scalar.asExpr() != nullptr)
    return *node.scalar.asExpr() == 0 ? 0 : NAN;
  const bool is_cast =
      node.kind == NodeKind::Cast && (node.dtype == DataType::Float || isHalfType(node.dtype));
  const double given = is_cast ? constantOf(stage, node.operands[0]) : NAN;
  return std::isinf(given) || given == 0 || node.dtype == DataType::Float ? given : NAN;
}

bool isReal(DataType type) { return type == DataType::Float || isHalfType(type); }

// Whether a rounding of an operand can change the result by much more than a rounding.
bool jumps(const Stage& stage, const Stage::Node& node) {
  if (node.kind == NodeKind::Cast) return !isReal(node.dtype);
  return node.kind == NodeKind::Apply &&
         info(node.operation->opcode).continuity == Continuity::Steps &&
         !(node.dtype == DataType::Bool && std::isinf(constantOf(stage, node.operands.back())));
}

// The loaded value may be the scores' own maximum, from a kernel that rounded them.
bool subtractsLoaded(const Stage& stage, const Stage::Node& node) {
  const auto isLoaded = [&](size_t id) {
    while (stage.nodes[id].operands.size() == 1) id = stage.nodes[id].operands[0];
    return stage.nodes[id].kind == NodeKind::Load;
  };
  return node.kind == NodeKind::Apply && node.operation->opcode == Opcode::Sub &&
         std::ranges::any_of(node.operands, isLoaded);
}

// For each node, whether dropping its rounding would show in the result.
std::vector<bool> findKeptRoundings(const Stage& stage, const std::vector<bool>& follows_scores) {
  std::vector<bool> is_kept(stage.nodes.size());
  std::optional<DataType> last_half;
  for (size_t id = stage.nodes.size(); id-- > 0;) {
    const Stage::Node& node = stage.nodes[id];
    if (follows_scores[id] && isHalfType(node.dtype)) {
      if (!last_half) last_half = node.dtype;
      is_kept[id] = is_kept[id] || node.dtype != *last_half;
    }
    if (!is_kept[id] && !jumps(stage, node) && !subtractsLoaded(stage, node)) continue;
    for (const size_t operand : node.operands) is_kept[operand] = true;
  }
  return is_kept;
}

// Gives each node's replacement.
std::vector<size_t> dropRoundings(Stage& stage, Chain& chain) {
  const std::vector<bool> follows_scores = following(stage, NodeKind::Linked);
  const std::vector<bool> is_kept = findKeptRoundings(stage, follows_scores);
  std::vector<bool> is_changed;
  std::vector<size_t> replaced;
  for (Stage::Node& node : stage.nodes) {
    const size_t id = replaced.emplace_back(replaced.size());
    const bool drops = follows_scores[id] && !is_kept[id] && isReal(node.dtype);
    is_changed.push_back(
        (drops && isHalfType(node.dtype)) ||
        std::ranges::any_of(node.operands, [&](size_t each) { return is_changed[each]; }));
    chain.changes_reductions |= node.kind == NodeKind::Reduce && is_changed[id];
    for (size_t& operand : node.operands) operand = replaced[operand];
    node.approximate = true;
    if (!drops) continue;
    node.dtype = DataType::Float;
    if (node.kind == NodeKind::Cast && stage.nodes[node.operands[0]].dtype == DataType::Float)
      replaced[id] = node.operands[0];
  }
  return replaced;
}

// Looks through masks of minus infinity, which no scale changes.
size_t withoutScale(Stage& stage, size_t id, Chain::Maximum& maximum) {
  constexpr double kMostScale = 1e6;
  Stage::Node node = stage.nodes[id];
  if (node.operands.size() < 2) return id;
  const double constant = constantOf(stage, node.operands.back());
  const auto applies = [&](Opcode opcode) {
    return node.kind == NodeKind::Apply && node.operation->opcode == opcode;
  };
  if (constant == -INFINITY &&
      (applies(Opcode::Where) || (node.kind == NodeKind::Select && node.operands.size() == 2))) {
    size_t& kept = node.operands[node.operands.size() - 2];
    kept = withoutScale(stage, kept, maximum);
    return maximum.scaling ? stage.add(std::move(node)) : id;
  }
  const bool scales = applies(Opcode::Mul) || applies(Opcode::Div);
  if (!scales || !(constant > 1 / kMostScale && constant < kMostScale) ||
      stage.nodes[node.operands[0]].dtype != DataType::Float)
    return id;
  maximum.scaling = id;
  maximum.scale = applies(Opcode::Mul) ? constant : 1 / constant;
  return node.operands[0];
}

class TermSplitter {
 public:
  TermSplitter(Stage& stage, const Chain& chain)
      : stage_(stage), chain_(chain), follows_rows_(following(stage, NodeKind::Reduce)) {}

  std::optional<Chain::Total> split(size_t id) {
    const Stage::Node node = stage_.nodes[id];
    if (!follows_rows_[id]) return Chain::Total{id};
    if (node.kind != NodeKind::Apply || !node.per_element) return std::nullopt;
    const Opcode opcode = node.operation->opcode;
    if (opcode == Opcode::Exp)
      return isBelowMaximum(node.operands[0]) ? std::optional(Chain::Total{id, 1}) : std::nullopt;
    if (opcode != Opcode::Mul && opcode != Opcode::Div) return std::nullopt;
    const bool divides = opcode == Opcode::Div;
    for (const size_t side : {1, 0}) {
      const size_t factor = node.operands[side];
      if (!follows_rows_[factor] || stage_.nodes[factor].per_element || (divides && side == 0))
        continue;
      std::optional<Chain::Total> rest = split(node.operands[1 - side]);
      if (rest) rest->factors.emplace_back(factor, divides);
      return rest;
    }
    std::optional<Chain::Total> a = split(node.operands[0]);
    const std::optional<Chain::Total> b = split(node.operands[1]);
    if (!a || !b || (divides && follows_rows_[node.operands[1]])) return std::nullopt;
    Stage::Node joined = node;
    joined.operands = {a->term, b->term};
    a->term = joined.operands == node.operands ? id : stage_.add(std::move(joined));
    a->degree += b->degree;
    a->factors.insert(a->factors.end(), b->factors.begin(), b->factors.end());
    return a;
  }

  // As `split`, for a term that a row's condition may set to zero as a whole.
  std::optional<Chain::Total> splitGated(size_t id) {
    const Stage::Node node = stage_.nodes[id];
    if (node.kind != NodeKind::Apply || node.operation->opcode != Opcode::Where ||
        !follows_rows_[node.operands[0]] || stage_.nodes[node.operands[0]].per_element)
      return split(id);
    const bool closes_if_true = constantOf(stage_, node.operands[1]) == 0;
    if (!closes_if_true && constantOf(stage_, node.operands[2]) != 0) return std::nullopt;
    std::optional<Chain::Total> total = split(node.operands[closes_if_true ? 2 : 1]);
    if (total) total->gate = {node.operands[0], closes_if_true};
    return total;
  }

  bool followsRows(size_t id) const { return follows_rows_[id]; }

 private:
  bool isBelowMaximum(size_t id) const {
    const Stage::Node& node = stage_.nodes[id];
    return node.kind == NodeKind::Apply && node.operation->opcode == Opcode::Sub &&
           chain_.maximum && node.operands[1] == chain_.maximum->node &&
           node.operands[0] == stage_.nodes[node.operands[1]].operands[0];
  }

  Stage& stage_;
  const Chain& chain_;
  std::vector<bool> follows_rows_;
};

}  // namespace

std::vector<bool> following(const Stage& stage, NodeKind kind) {
  std::vector<bool> follows;
  for (const Stage::Node& node : stage.nodes) {
    follows.push_back(node.kind == kind ||
                      std::ranges::any_of(node.operands, [&](size_t id) { return follows[id]; }));
  }
  return follows;
}

bool rewriteForOnePass(Stage& stage, Chain& chain) {
  const std::vector<size_t> replaced = dropRoundings(stage, chain);
  masksAsGuards(stage);
  for (Stage::Store& store : stage.stores) store.value = replaced[store.value];
  TermSplitter splitter(stage, chain);
  for (size_t id = 0; id < replaced.size(); ++id) {
    if (stage.nodes[id].dtype == DataType::Double && stage.nodes[id].kind != NodeKind::Scalar)
      return false;
    if (stage.nodes[id].kind != NodeKind::Reduce) continue;
    const Combiner combiner = stage.nodes[id].operation->combiner;
    const size_t term = stage.nodes[id].operands[0];
    if (stage.nodes[id].dtype != DataType::Float || !stage.nodes[term].per_element) return false;
    if (combiner == Combiner::Max && !chain.maximum && !splitter.followsRows(term)) {
      chain.maximum = {id, term};
    } else if (auto total = combiner == Combiner::Sum ? splitter.split(term) : std::nullopt) {
      chain.sums.push_back({id, *std::move(total)});
    } else {
      return false;
    }
  }
  for (Chain::Product& product : chain.products) {
    std::optional<Chain::Total> total = splitter.splitGated(replaced[product.total.term]);
    if (!total) return false;
    // A half could overflow without the factors that were taken out, unless it is at most 1.
    const bool is_bounded = total->degree == 1 || total->factors.empty();
    if (!is_bounded && product.streamed.source->dtype() == DataType::Half) return false;
    product.total = *std::move(total);
  }
  chain.unmasked = findUnmasked(stage, chain);
  if (chain.maximum) chain.maximum->term = withoutScale(stage, chain.maximum->term, *chain.maximum);
  return true;
}

}  // namespace fusewright
