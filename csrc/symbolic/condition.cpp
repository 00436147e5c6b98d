#include "symbolic/condition.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace fusewright {
namespace {

// Divides out the coefficients' common factor, so that equivalent conditions compare equal.
Condition normalized(const Expr& slack, bool is_equality) {
  if (const auto value = slack.asConstant()) {
    return {Condition{slack, is_equality}.holdsAt(*value) ? 0 : -1};
  }
  const std::vector<Expr::Term> terms = slack.terms();
  int64_t common = 0;
  for (const Expr::Term& term : terms) common = std::gcd(common, term.coefficient);
  const auto [quotient, rest] = divideTerms(slack, common);
  if (!is_equality) return {quotient};
  if (rest != 0) return {-1};
  return {terms.back().coefficient < 0 ? -quotient : quotient, true};
}

}  // namespace

Condition lessThan(const Expr& a, const Expr& b) { return normalized(b - a - 1, false); }
Condition atMost(const Expr& a, const Expr& b) { return normalized(b - a, false); }
Condition equalTo(const Expr& a, const Expr& b) { return normalized(a - b, true); }
Condition multipleOf(const Expr& a, const Expr& divisor) {
  return equalTo(floorMod(a, divisor), 0);
}

Comparison asComparison(const Condition& condition) {
  std::vector<Expr::Term> positive = condition.slack.terms();
  std::erase_if(positive, [](const Expr::Term& term) { return term.coefficient < 0; });
  const int64_t offset = condition.slack.offset();
  const Expr high = sumOf(std::move(positive));
  const Expr low = high + offset - condition.slack;
  const auto lifted = [](const Expr& side, int64_t by) { return side + std::max<int64_t>(by, 0); };
  if (condition.is_equality) return {lifted(high, offset), "==", lifted(low, -offset)};
  if (high.varies() && !low.varies()) return {lifted(high, offset), ">=", lifted(low, -offset)};
  return {lifted(low, -offset - 1), "<", lifted(high, offset + 1)};
}

std::string toString(const Condition& condition) {
  const Comparison comparison = asComparison(condition);
  return str(comparison.left, " ", comparison.relation, " ", comparison.right);
}

void addTo(Guard& guard, const Condition& condition) {
  const std::optional<int64_t> slack = condition.slack.asConstant();
  if (slack && condition.holdsAt(*slack)) return;
  if (std::ranges::find(guard, condition) == guard.end()) guard.push_back(condition);
}

Guard both(Guard first, const Guard& second) {
  for (const Condition& condition : second) addTo(first, condition);
  return first;
}

Guard substitute(const Guard& guard, const Substitution& replacements) {
  Guard result;
  for (const Condition& condition : guard) {
    addTo(result, normalized(substitute(condition.slack, replacements), condition.is_equality));
  }
  return result;
}

bool holds(const Condition& condition, const Bindings& bindings) {
  return condition.holdsAt(evaluate(condition.slack, bindings));
}

bool holds(const Guard& guard, const Bindings& bindings) {
  return std::ranges::all_of(guard, [&](const Condition& each) { return holds(each, bindings); });
}

}  // namespace fusewright
