// What the index arithmetic of a chain's masks says about which scores count.

#include <cmath>
#include <limits>

#include "scheduler/chain/chain.h"

namespace fusewright {
namespace {

using Kind = Stage::Node::Kind;

std::optional<Opcode> appliedOpcode(const Stage::Node& node) {
  return node.kind == Kind::Apply ? std::optional(node.operation->opcode) : std::nullopt;
}

// A value that is one constant where a guard holds, and another elsewhere.
struct TwoValued {
  Guard guard;
  double inside;
  double outside;

  // With these values, if the guard can be turned round to give them.
  std::optional<TwoValued> as(bool true_inside) const {
    if (guard.empty() || (inside != 0) == (outside != 0))
      return (inside != 0) == true_inside ? std::optional(TwoValued{{}, inside, inside})
                                          : std::optional(TwoValued{{Condition{-1}}, 0, 0});
    if ((inside != 0) == true_inside) return *this;
    if (guard.size() > 1 || guard[0].is_equality) return std::nullopt;
    return TwoValued{{Condition{-guard[0].slack - 1}}, outside, inside};
  }
};

class MaskReader {
 public:
  explicit MaskReader(Stage& stage)
      : stage_(stage), indices_(stage.nodes.size()), values_(stage.nodes.size()) {}

  void run() {
    for (size_t id = 0; id < stage_.nodes.size(); ++id) {
      Stage::Node& node = stage_.nodes[id];
      if (growths_.emplace_back(growthOf(node)) <= kMostGrowth) indices_[id] = indexOf(node);
      values_[id] = twoValuesOf(node);
      if (indices_[id]) {
        node = {.kind = Kind::Scalar,
                .dtype = DataType::Int64,
                .per_element = node.per_element,
                .scalar = *indices_[id]};
      } else if (appliedOpcode(node) == Opcode::Where && values_[node.operands[0]]) {
        asSelect(node, *values_[node.operands[0]]);
      }
    }
  }

 private:
  // The scores come first where they can, since unswitching favours the first choice.
  void asSelect(Stage::Node& node, const TwoValued& given) const {
    const TwoValued condition =
        given.guard.empty() ? given : given.as(follows_scores_[node.operands[1]]).value_or(given);
    const auto chosen = [&](double value) { return node.operands[value != 0 ? 1 : 2]; };
    node.operands = {chosen(condition.inside), chosen(condition.outside)};
    node.guards = {condition.guard};
    node.kind = Kind::Select;
    node.operation = nullptr;
  }

  // A bound on the constants of its expression. Integers wrap round, and an index must not.
  static constexpr double kMostGrowth = 1 << 24;
  double growthOf(const Stage::Node& node) const {
    if (node.operands.empty()) {
      const Number* number = node.scalar.asNumber();
      const Expr* expr = node.scalar.asExpr();
      const double constant = number != nullptr ? toDouble(*number)
                              : expr != nullptr ? static_cast<double>(expr->offset())
                                                : 0;
      return std::max(std::abs(constant), 1.0);
    }
    const double a = growths_[node.operands.front()];
    const double b = growths_[node.operands.back()];
    return appliedOpcode(node) == Opcode::Mul ? a * b : a + b;
  }

  std::optional<Expr> indexOf(const Stage::Node& node) const {
    if (node.dtype != DataType::Int64) return std::nullopt;
    if (node.kind == Kind::Scalar) {
      if (const Expr* expr = node.scalar.asExpr()) return *expr;
      const Number* number = node.scalar.asNumber();
      return number != nullptr ? std::optional<Expr>(toInt64(*number)) : std::nullopt;
    }
    if (node.operands.empty() ||
        !std::ranges::all_of(node.operands, [&](size_t id) { return indices_[id].has_value(); }))
      return std::nullopt;
    const Expr a = indices_[node.operands.front()].value_or(0);
    const Expr b = indices_[node.operands.back()].value_or(0);
    if (appliedOpcode(node) == Opcode::Add) return a + b;
    if (appliedOpcode(node) == Opcode::Sub) return a - b;
    if (appliedOpcode(node) == Opcode::Neg) return -a;
    if (appliedOpcode(node) == Opcode::Mul && (a.asConstant() || b.asConstant())) return a * b;
    return std::nullopt;
  }

  std::optional<TwoValued> comparison(Opcode opcode, const Expr& a, const Expr& b) const {
    switch (opcode) {
      case Opcode::Lt: return TwoValued{{lessThan(a, b)}, 1, 0};
      case Opcode::Le: return TwoValued{{atMost(a, b)}, 1, 0};
      case Opcode::Gt: return TwoValued{{lessThan(b, a)}, 1, 0};
      case Opcode::Ge: return TwoValued{{atMost(b, a)}, 1, 0};
      default: return std::nullopt;
    }
  }

  // Only 0 and 1 are followed, which every type holds.
  std::optional<TwoValued> twoValuesOf(const Stage::Node& node) const {
    if (node.kind == Kind::Scalar) {
      const Expr* expr = node.scalar.asExpr();
      const Number* number = node.scalar.asNumber();
      const double value = number != nullptr ? toDouble(*number)
                           : expr != nullptr ? static_cast<double>(expr->asConstant().value_or(-1))
                                             : -1;
      return value == 0 || value == 1 ? std::optional(TwoValued{{}, value, value}) : std::nullopt;
    }
    if (node.kind == Kind::Cast) return values_[node.operands[0]];
    if (node.kind != Kind::Apply) return std::nullopt;
    const Opcode opcode = node.operation->opcode;
    const std::optional<Expr>& left = indices_[node.operands.front()];
    const std::optional<Expr>& right = indices_[node.operands.back()];
    if (node.operands.size() == 2 && left && right &&
        node.operation->operand_type == DataType::Int64)
      return comparison(opcode, *left, *right);
    std::vector<TwoValued> given;
    for (const size_t id : node.operands) {
      if (!values_[id]) return std::nullopt;
      given.push_back(values_[id].value_or(TwoValued{}));
    }
    const auto mapped = [&](const auto& function) -> std::optional<TwoValued> {
      if (!std::all_of(given.begin() + 1, given.end(),
                       [](auto& each) { return each.guard.empty(); }))
        return std::nullopt;
      return TwoValued{given[0].guard, function(given[0].inside), function(given[0].outside)};
    };
    const double last = given.back().inside;
    if (opcode == Opcode::Where)
      return mapped([&](double a) { return a != 0 ? given[1].inside : last; });
    if (opcode == Opcode::Eq) return mapped([&](double a) { return a == last ? 1.0 : 0.0; });
    if (opcode == Opcode::Ne) return mapped([&](double a) { return a != last ? 1.0 : 0.0; });
    if (node.dtype != DataType::Bool) return std::nullopt;
    if (opcode == Opcode::BitwiseNot) return mapped([](double a) { return 1 - a; });
    if (opcode != Opcode::BitwiseAnd && opcode != Opcode::BitwiseOr) return std::nullopt;
    const bool is_and = opcode == Opcode::BitwiseAnd;
    const std::optional<TwoValued> a = given[0].as(is_and);
    const std::optional<TwoValued> b = given[1].as(is_and);
    if (!a || !b) return std::nullopt;
    return TwoValued{both(a->guard, b->guard), is_and ? 1.0 : 0.0, is_and ? 0.0 : 1.0};
  }

  Stage& stage_;
  std::vector<bool> follows_scores_ = following(stage_, Kind::Linked);
  std::vector<double> growths_;
  std::vector<std::optional<Expr>> indices_;
  std::vector<std::optional<TwoValued>> values_;
};

// Each node's value where the condition fails, or NaN if that is not a constant. Scores are taken
// to be finite.
std::vector<double> valuesWithout(const Stage& stage, const Condition& condition) {
  constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();
  constexpr double kLowest = -std::numeric_limits<double>::infinity();
  std::vector<double> values;
  for (const Stage::Node& node : stage.nodes) {
    const double a = node.operands.empty() ? kUnknown : values[node.operands.front()];
    const double b = node.operands.empty() ? kUnknown : values[node.operands.back()];
    const std::optional<Opcode> opcode = appliedOpcode(node);
    double value = kUnknown;
    if (node.kind == Kind::Scalar) {
      const Expr* expr = node.scalar.asExpr();
      if (const Number* number = node.scalar.asNumber()) value = toDouble(*number);
      if (expr != nullptr && *expr == 0) value = 0;
    } else if (node.kind == Kind::Cast) {
      if (a == 0 || (a == kLowest && (node.dtype == DataType::Float || isHalfType(node.dtype))))
        value = a;
    } else if (node.kind == Kind::Select && node.guards.size() == 1) {
      if (std::ranges::count(node.guards[0], condition) > 0 || a == b) value = b;
      if (node.guards[0] == Guard{{-condition.slack - 1}}) value = a;
    } else if (opcode == Opcode::Where) {
      if (values[node.operands[1]] == b || a == 0) value = b;
    } else if (opcode == Opcode::Add || opcode == Opcode::Sub) {
      const double other = opcode == Opcode::Add ? b : -b;
      if ((a == kLowest && other != -kLowest) || (other == kLowest && a != -kLowest))
        value = kLowest;
      if (a == 0 && b == 0) value = 0;
    } else if (opcode == Opcode::Mul || opcode == Opcode::Div) {
      const bool multiplies = opcode == Opcode::Mul;
      if (!std::isinf(a) && !std::isinf(b) && (a == 0 || (multiplies && b == 0))) value = 0;
      if (a == kLowest && b > 0 && std::isfinite(b)) value = kLowest;
    } else if (opcode == Opcode::Exp || opcode == Opcode::ExpFlushed || opcode == Opcode::Sigmoid) {
      if (a == kLowest) value = 0;
    }
    values.push_back(value);
  }
  return values;
}

}  // namespace

bool Chain::widens() const {
  return std::ranges::any_of(unmasked, [](const Condition& condition) {
    return divideTerms(condition.slack, coordinate(1)).quotient.asConstant().value_or(0) > 0 &&
           divideTerms(condition.slack, coordinate(2)).quotient.asConstant().value_or(0) < 0;
  });
}

void masksAsGuards(Stage& stage) { MaskReader(stage).run(); }

Guard findUnmasked(const Stage& stage, const Chain& chain) {
  Guard candidates;
  for (const Stage::Node& node : stage.nodes) {
    for (const Condition& each : node.guards.empty() ? Guard{} : node.guards[0]) {
      if (!each.is_equality) candidates = both(candidates, {each, {-each.slack - 1}});
    }
  }
  std::erase_if(candidates, [&](const Condition& condition) {
    const std::vector<double> values = valuesWithout(stage, condition);
    const auto counts = [&](const auto& each) { return values[each.total.term] != 0; };
    return std::ranges::any_of(chain.sums, counts) || std::ranges::any_of(chain.products, counts) ||
           (chain.maximum && values[stage.nodes[chain.maximum->node].operands[0]] !=
                                 -std::numeric_limits<double>::infinity());
  });
  return candidates;
}

}  // namespace fusewright
