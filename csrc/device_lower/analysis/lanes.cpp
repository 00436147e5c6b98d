#include "device_lower/analysis/lanes.h"

#include <algorithm>

#include "symbolic/facts.h"

namespace fusewright {

bool Lanes::holds(const Condition& condition) const {
  return is_required_ ? assumptions_.demand(condition, purpose_)
                      : assumptions_.ask(condition, purpose_);
}

std::optional<Lanes::Line> Lanes::lineOf(const Expr& expr) const {
  if (!expr.contains(lane_)) return Line{expr, 0};
  if (expr == lane_) return Line{0, 1};
  std::vector<Expr> bases;
  std::vector<Expr> steps;
  for (const Expr& operand : expr.operands()) {
    const std::optional<Line> line = lineOf(operand);
    if (!line) return std::nullopt;
    bases.push_back(line->base);
    steps.push_back(line->step);
  }
  const Expr base = withOperands(expr, bases);
  const auto moving = std::ssize(steps) - std::ranges::count(steps, 0);
  if (moving == 0) return Line{base, 0};
  if (expr.kind() == Expr::Kind::Sum) return Line{base, withOperands(expr, steps) - expr.offset()};
  if (expr.kind() == Expr::Kind::Product && moving == 1) {
    for (size_t i = 0; i < steps.size(); ++i) {
      if (steps[i] == 0) steps[i] = bases[i];
    }
    return Line{base, productOf(steps)};
  }
  // An aligned run of lanes never straddles a multiple of an aligned divisor.
  if (!expr.isDivision() || steps[0] != 1 || steps[1] != 0 || !isMultiple(bases[0]) ||
      !isMultiple(bases[1]))
    return std::nullopt;
  return Line{base, expr.kind() == Expr::Kind::Mod ? 1 : 0};
}

bool Lanes::isMultiple(const Expr& expr) const {
  // a % m leaves the same rest as a, where m is a multiple of the width.
  for (const auto& [coefficient, monomial] : expr.terms()) {
    if (monomial.kind() == Expr::Kind::Mod && floorMod(monomial.operands()[1], width_) == 0)
      return isMultiple(expr + (monomial.operands()[0] - monomial) * coefficient);
  }
  // Group the terms by what varies in them; each group's launch-time factor must be a multiple.
  std::vector<std::pair<Expr, Expr>> groups = {{1, expr.offset()}};
  for (const auto& [coefficient, monomial] : expr.terms()) {
    Expr varying = 1;
    Expr fixed = coefficient;
    for (const Expr& atom : monomial.factors()) {
      Expr& side = atom.varies() ? varying : fixed;
      side = side * atom;
    }
    const auto group = std::ranges::find(groups, varying, &std::pair<Expr, Expr>::first);
    if (group == groups.end()) {
      groups.emplace_back(varying, fixed);
    } else {
      group->second = group->second + fixed;
    }
  }
  return std::ranges::all_of(groups, [&](const std::pair<Expr, Expr>& group) {
    const auto& [varying, fixed] = group;
    if (floorMod(fixed, width_) == 0) return true;
    if (varying.kind() == Expr::Kind::Mod && isMultiple(varying.operands()[0]) &&
        isMultiple(varying.operands()[1]))
      return true;
    return holds(multipleOf(fixed, width_));
  });
}

std::optional<Expr> Lanes::start(const Expr& index) const {
  const std::optional<Line> line = lineOf(index);
  if (!line || !holds(equalTo(line->step, 1))) return std::nullopt;
  return rejoin(line->base);
}

std::optional<Condition> Lanes::across(Quantifier lanes, const Condition& condition) const {
  const std::optional<Line> line = lineOf(condition.slack);
  if (!line || !line->step.asConstant() || condition.is_equality) return std::nullopt;
  const bool last_decides = (line->step.offset() < 0) == (lanes == Quantifier::Every);
  return atMost(0, line->base + (last_decides ? line->step * (width_ - 1) : 0));
}

Expr Lanes::separated(const Expr& expr) const {
  const std::optional<Line> line = lineOf(expr);
  return line ? line->base + line->step * lane_ : expr;
}

std::optional<Condition> Lanes::uniform(const Condition& condition) const {
  const std::optional<Line> line = lineOf(condition.slack);
  if (!line) return std::nullopt;
  if (line->step == 0) return Condition{line->base, condition.is_equality};
  // base + lane >= 0 flips between vectors where base is a multiple; base - lane, where base + 1
  // is.
  const bool flips_between = (line->step == 1 && isMultiple(line->base)) ||
                             (line->step == -1 && isMultiple(line->base + 1));
  if (condition.is_equality || !flips_between) return std::nullopt;
  return atMost(0, line->base);
}

}  // namespace fusewright
