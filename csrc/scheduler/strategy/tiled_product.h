// A matrix product on tensor cores. A link through shared memory takes each tile to the main stage.
#pragma once

#include "scheduler/strategy/product_work.h"

namespace fusewright {

// Empty if the main stage reduces anything but rows that one tile spans.
Candidates offerTiledProduct(const Problem& problem);

}  // namespace fusewright
