// Within a loop, lets a block arrive at a barrier across blocks as soon as it has made its last
// access that they share. The work from there to the barrier then hides the barrier's latency.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void arriveEarly(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
