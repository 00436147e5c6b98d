// How many passes a warp's shared-memory access takes.
#pragma once

#include "device_lower/analysis/outline.h"

namespace fusewright {

// For the first warp of the first block, with every loop index 0. 1 is conflict-free.
int bankConflictWays(const kir::Kernel& kernel, const Site& site, const Bindings& arguments);

// A plan without sizes can still leave a guard open, such as the last block's. This fills those in.
Bindings withSampledSizes(const kir::Kernel& kernel, Bindings arguments);

}  // namespace fusewright
