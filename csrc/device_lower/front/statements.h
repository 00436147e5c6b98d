// The statements that compute one operation.
#pragma once

#include "device_lower/front/indexer.h"

namespace fusewright {

struct OperationCode {
  kir::Body before;  // ahead of the loops that it does not share: allocation, and initial values
  kir::Stmt inner;   // within all its loops
  kir::Body after;   // behind them: a reduction's collective, and its store
};

OperationCode generate(const Frame& frame, const Operation& operation);

}  // namespace fusewright
