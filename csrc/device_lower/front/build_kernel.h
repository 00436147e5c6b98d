// From a scheduled fusion to kernel IR: loop nests, allocations, indices and guards. They are made
// together because each follows from the placement of operations in loops, and none from another's
// output. Vector loops are still scalar, reductions across threads are Collectives, and there is
// no barrier yet.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

kir::Kernel buildKernel(const Fusion& fusion, PassContext& context);

}  // namespace fusewright
