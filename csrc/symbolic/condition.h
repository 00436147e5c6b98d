// Comparisons of integer expressions.
#pragma once

#include <vector>

#include "symbolic/expr.h"

namespace fusewright {

// `slack >= 0`, or `slack == 0` for an equality.
struct Condition {
  Expr slack;
  bool is_equality = false;

  bool operator==(const Condition&) const = default;
  bool holdsAt(int64_t slack_value) const {
    return is_equality ? slack_value == 0 : slack_value >= 0;
  }
};

Condition lessThan(const Expr& a, const Expr& b);
Condition atMost(const Expr& a, const Expr& b);
Condition equalTo(const Expr& a, const Expr& b);
Condition multipleOf(const Expr& a, const Expr& divisor);

// The condition as a person would write it, with no negative term on either side.
struct Comparison {
  Expr left;
  const char* relation;  // "<", ">=" or "=="
  Expr right;
};
Comparison asComparison(const Condition& condition);
std::string toString(const Condition& condition);

// A conjunction; the empty one holds.
using Guard = std::vector<Condition>;

// Skips what the guard already has, and what is constantly true.
void addTo(Guard& guard, const Condition& condition);
Guard both(Guard first, const Guard& second);
Guard substitute(const Guard& guard, const Substitution& replacements);
bool holds(const Condition& condition, const Bindings& bindings);
bool holds(const Guard& guard, const Bindings& bindings);

}  // namespace fusewright
