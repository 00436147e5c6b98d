// What is known at one point of a kernel, and what follows from it.
//
// Proofs are sound and incomplete: "false" means "not shown". They take each divisor to be
// positive, which holds wherever the guards around a division do.
#pragma once

#include <utility>
#include <vector>

#include "symbolic/condition.h"

namespace fusewright {

class Facts {
 public:
  // 0 <= symbol < extent. It replaces an earlier bound of the symbol.
  void bound(const Expr& symbol, const Expr& extent);
  void assume(const Condition& condition);
  void assume(const Guard& guard);

  bool proves(const Condition& condition) const;
  bool provesWithin(const Expr& value, const Expr& extent) const;  // 0 <= value < extent

  // Equal to `expr` wherever the facts hold.
  Expr simplify(const Expr& expr) const;
  // Without the conditions that follow from the facts and from earlier conditions.
  Guard simplify(const Guard& guard) const;

  const Expr* extentOf(const Expr& symbol) const;  // null if it has no bound
  const std::vector<Expr>& nonNegatives() const { return non_negatives_; }

 private:
  Expr simplify(const Expr& expr, Substitution& done) const;
  Expr simplifyDivision(const Expr& division) const;

  std::vector<std::pair<Expr, Expr>> bounds_;
  std::vector<Expr> non_negatives_;
};

// Turns d * (a / d) + a % d back into a, wherever that shortens the sum.
Expr rejoin(Expr sum);

}  // namespace fusewright
