// A position among `count`, made from the indices of loops or of launch dimensions.
#pragma once

#include "symbolic/expr.h"

namespace fusewright {

struct Rank {
  Expr index = 0;
  Expr count = 1;

  void prepend(const Expr& outer_index, const Expr& outer_count) {
    if (outer_count == 1) return;
    index = outer_index * count + index;
    count = outer_count * count;
  }
};

}  // namespace fusewright
