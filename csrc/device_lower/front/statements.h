// The statements that compute one operation.
#pragma once

#include "device_lower/front/indexer.h"

namespace fusewright {

struct OperationCode {
  kir::Body before;  // ahead of the loops that it does not share: allocation, and initial values
  kir::Body inner;   // within its loops, but for the innermost `own_loops`, which it holds itself
  kir::Body after;   // behind them: a reduction's collective, and its store
  size_t own_loops = 0;
};

OperationCode generate(const Frame& frame, const Operation& operation);

}  // namespace fusewright
