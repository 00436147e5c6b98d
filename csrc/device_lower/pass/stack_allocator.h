// Gives shared buffers their offsets as nvFuser does: dead buffers leave the top of a stack at
// barriers. Sizes are never compared, so the offsets hold for every shape.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void allocateStack(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
