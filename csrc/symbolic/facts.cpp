#include "symbolic/facts.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "base/arithmetic.h"
#include "base/error.h"

namespace fusewright {
namespace {

using Kind = Expr::Kind;
using Term = Expr::Term;

// Shows that an expression is not negative by subtracting known non-negative ones from it, and by
// replacing its atoms, one at a time, with their worst values.
class Prover {
 public:
  explicit Prover(const Facts& facts) : facts_(facts), in_use_(facts.nonNegatives().size()) {}

  bool nonNegative(const Expr& expr) {
    if (expr.plainlyNonNegative()) return true;
    if (expr.asConstant() || --steps_left_ < 0) return false;
    return usingKnown(expr) || eliminating(pickAtom(expr), expr);
  }

 private:
  bool usingKnown(const Expr& expr) {
    for (size_t i = 0; i < in_use_.size(); ++i) {
      if (in_use_[i]) continue;
      const Expr& known = facts_.nonNegatives()[i];
      const std::optional<Expr> scale = scaleToCancel(expr, known);
      if (!scale) continue;
      in_use_[i] = true;
      const bool shown = nonNegative(expr - *scale * known);
      in_use_[i] = false;
      if (shown) return true;
    }
    return false;
  }

  // The non-negative multiple of `known` that has expr's share of its last term.
  static std::optional<Expr> scaleToCancel(const Expr& expr, const Expr& known) {
    const Term last = known.terms().back();
    if (!expr.contains(last.monomial.factors().back())) return std::nullopt;
    Expr scale = divideTerms(expr, last.monomial * last.coefficient).quotient;
    if (scale == 0 || !scale.plainlyNonNegative()) return std::nullopt;
    return scale;
  }

  // Atoms go before the symbols that they or their bounds may mention.
  static Expr pickAtom(const Expr& expr) {
    const auto urgency = [](const Expr& atom) {
      return (atom.varies() ? 2 : 0) + (atom.kind() != Kind::Symbol ? 1 : 0);
    };
    std::optional<Expr> best;
    for (const Term& term : expr.terms()) {
      for (const Expr& atom : term.monomial.factors()) {
        if (!best || urgency(atom) > urgency(*best) || atom.contains(*best)) best = atom;
      }
    }
    return best.value_or(0);
  }

  bool eliminating(const Expr& atom, const Expr& expr) {
    const auto [slope, rest] = divideTerms(expr, atom);
    const bool rises = nonNegative(slope);
    if (!rises && !nonNegative(-slope)) return false;
    const auto at = [&, &slope = slope, &rest = rest](const Expr& value) {
      return nonNegative(slope * value + rest);
    };
    if (atom.kind() == Kind::Symbol) {
      if (rises) return atom.plainlyNonNegative() && at(0);
      const Expr* extent = facts_.extentOf(atom);
      return extent != nullptr && at(*extent - 1);
    }
    const Expr& a = atom.operands()[0];
    const Expr& b = atom.operands()[1];
    switch (atom.kind()) {
      case Kind::Mod: return rises ? at(0) : at(b - 1) || (a.plainlyNonNegative() && at(a));
      case Kind::FloorDiv: {
        if (rises && atom.plainlyNonNegative() && rest.plainlyNonNegative()) return true;
        // a - b + 1 <= b * (a / b) <= a, and among integers e >= 0 is b*e + b - 1 >= 0.
        const Expr worst = rises ? a - b + 1 : a;
        if (const Quotient per_b = divideTerms(slope, b); per_b.rest == 0) {
          return nonNegative(per_b.quotient * worst + rest);
        }
        return nonNegative(slope * worst + b * rest + b - 1);
      }
      default: return rises == (atom.kind() == Kind::Max) ? at(a) || at(b) : at(a) && at(b);
    }
  }

  const Facts& facts_;
  std::vector<bool> in_use_;
  int steps_left_ = 96;
};

// Nested ones too: (i / 3 + j / 5) % 2 has three.
size_t countDivisions(const Expr& expr) {
  if (!expr.varies()) return 0;
  size_t count = expr.isDivision() ? 1 : 0;
  for (const Expr& operand : expr.operands()) count += countDivisions(operand);
  return count;
}

// a % d == a - d * (a / d). The quotient cancels only if `spell` gives it the form that it has
// elsewhere in the sum.
template <class Spell>
std::optional<Expr> rejoinOnce(const Expr& sum, const Spell& spell) {
  for (const Term& term : sum.terms()) {
    for (const Expr& atom : term.monomial.factors()) {
      if (atom.kind() != Kind::Mod || !atom.varies()) continue;
      const Expr& a = atom.operands()[0];
      const Expr& d = atom.operands()[1];
      const Quotient parts = divideTerms(sum, atom);
      Expr joined = parts.quotient * (a - d * spell(floorDiv(a, d))) + parts.rest;
      if (countDivisions(joined) < countDivisions(sum)) return joined;
    }
  }
  return std::nullopt;
}

template <class Spell>
Expr rejoinAll(Expr sum, const Spell& spell) {
  while (sum.kind() == Kind::Sum && sum.operands().size() > 1) {
    std::optional<Expr> shorter = rejoinOnce(sum, spell);
    if (!shorter) break;
    sum = *std::move(shorter);
  }
  return sum;
}

}  // namespace

Expr rejoin(Expr sum) { return rejoinAll(std::move(sum), std::identity{}); }

void Facts::bound(const Expr& symbol, const Expr& extent) {
  std::erase_if(bounds_, [&](const auto& entry) { return entry.first == symbol; });
  bounds_.emplace_back(symbol, extent);
}

const Expr* Facts::extentOf(const Expr& symbol) const {
  const auto found = std::ranges::find(bounds_, symbol, &std::pair<Expr, Expr>::first);
  return found == bounds_.end() ? nullptr : &found->second;
}

void Facts::assume(const Condition& condition) {
  const Expr& slack = condition.slack;
  if (slack.asConstant()) return;
  if (condition.is_equality && slack.kind() == Kind::Symbol && slack.varies()) {
    return bound(slack, 1);
  }
  if (!slack.plainlyNonNegative()) non_negatives_.push_back(slack);
  if (condition.is_equality) non_negatives_.push_back(-slack);
}

void Facts::assume(const Guard& guard) {
  for (const Condition& condition : guard) assume(condition);
}

bool Facts::proves(const Condition& condition) const {
  try {
    return Prover(*this).nonNegative(condition.slack) &&
           (!condition.is_equality || Prover(*this).nonNegative(-condition.slack));
  } catch (const Error&) {
    return false;  // a step of the proof overflowed
  }
}

bool Facts::provesWithin(const Expr& value, const Expr& extent) const {
  return proves(atMost(0, value)) && proves(lessThan(value, extent));
}

Expr Facts::simplify(const Expr& expr) const {
  Substitution done;
  return simplify(expr, done);
}

Expr Facts::simplify(const Expr& expr, Substitution& done) const {
  if (!expr.varies()) return expr;
  if (expr.kind() == Kind::Symbol) {
    const Expr* extent = extentOf(expr);
    return extent != nullptr && *extent == 1 ? 0 : expr;
  }
  if (const auto found = done.find(expr); found != done.end()) return found->second;
  const Expr joined = rejoin(expr);
  Expr result;
  // Rejoining a dividend would hide the ranges of its digits, as in (64 * (i % 8) + i / 8) / 128.
  const bool has_digits = expr.isDivision() && rejoin(expr.operands()[0]) != expr.operands()[0];
  if (const Expr divided = has_digits ? simplifyDivision(expr) : expr; divided != expr) {
    result = simplify(divided, done);
  } else if (joined != expr) {
    result = simplify(joined, done);
  } else {
    std::vector<Expr> operands;
    operands.reserve(expr.operands().size());
    for (const Expr& operand : expr.operands()) operands.push_back(simplify(operand, done));
    // The sum's quotients are simplified by now, so a remainder's own quotient must be too. With
    // j < 8, that of (8*i + j) / 49 % 512 stands in the sum as i / 3136.
    result = rejoinAll(withOperands(expr, operands),
                       [&](const Expr& quotient) { return simplify(quotient, done); });
    if (result.isDivision()) {
      result = simplifyDivision(result);
    } else if (result != expr && expr.isDivision()) {
      result = simplify(result, done);  // the constructor took whole multiples out
    }
  }
  return done.emplace(expr, result).first->second;
}

Expr Facts::simplifyDivision(const Expr& division) const {
  const Expr& a = division.operands()[0];
  const Expr& d = division.operands()[1];
  const bool is_mod = division.kind() == Kind::Mod;
  // (q*d + r) / d == q and (q*d + r) % d == r, where 0 <= r < d.
  const Quotient parts = divideTerms(a, d);
  if (provesWithin(parts.rest, d)) return is_mod ? parts.rest : parts.quotient;
  const std::optional<int64_t> divisor = d.asConstant();
  if (!divisor) return division;
  // (h*g + r) / (e*g) == h / e and (h*g + r) % (e*g) == g * (h % e) + r, where 0 <= r < g.
  std::set<int64_t, std::greater<>> factors;
  for (const Term& term : a.terms()) factors.insert(std::gcd(term.coefficient, *divisor));
  for (const int64_t g : factors) {
    if (g == 1) break;
    const auto [high, low] = divideTerms(a, g);
    if (!provesWithin(low, g)) continue;
    return is_mod ? simplify(floorMod(high, *divisor / g)) * g + low
                  : simplify(floorDiv(high, *divisor / g));
  }
  return division;
}

Guard Facts::simplify(const Guard& guard) const {
  Guard result;
  if (guard.empty()) return result;
  Facts known = *this;
  for (const Condition& original : guard) {
    const Expr slack = known.simplify(original.slack);
    const Condition condition = original.is_equality ? equalTo(slack, 0) : atMost(0, slack);
    if (known.proves(condition)) continue;
    addTo(result, condition);
    known.assume(condition);
  }
  return result;
}

}  // namespace fusewright
