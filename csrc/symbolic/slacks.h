// The expressions of a guard's conditions, taken together.
#pragma once

#include <algorithm>

#include "symbolic/condition.h"

namespace fusewright {

inline bool dependsOn(const Guard& guard, const Expr& symbol) {
  return std::ranges::any_of(guard,
                             [&](const Condition& each) { return each.slack.contains(symbol); });
}

// Unlike `substitute`, it neither normalizes a condition nor drops one that comes to hold always.
template <class Rewrite>
Guard mapSlacks(Guard guard, const Rewrite& rewrite) {
  for (Condition& condition : guard) condition.slack = rewrite(condition.slack);
  return guard;
}

}  // namespace fusewright
