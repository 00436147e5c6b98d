// Expands each Collective into shuffles and scratch buffers, which later passes plan and guard like
// any other. It adds no barrier itself.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void expandCollectives(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
