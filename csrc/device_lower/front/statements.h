// The statements that compute one operation.
#pragma once

#include <map>

#include "device_lower/front/indexer.h"

namespace fusewright {

struct OperationCode {
  // By the number of its loops that lie around them. Ahead of its other loops stand allocations and
  // initial values; behind them, a reduction's collective and then its stores.
  std::map<size_t, kir::Body> before;
  std::map<size_t, kir::Body> combination;
  std::map<size_t, kir::Body> stores;
  kir::Body inner;  // within its loops, but for the innermost `own_loops`, which it holds itself
  size_t own_loops = 0;
};

OperationCode generate(const Frame& frame, const Operation& operation);

}  // namespace fusewright
