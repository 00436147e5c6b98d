// Makes a kernel that writes to other blocks' shared memory wait until they have started. It
// arrives first of all and waits as late as it can, so the wait is free. It keeps positions.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void awaitClusterStart(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
