// For the stack allocator: makes sure of a barrier between the last read of each promoted buffer
// and the next shared buffer's first write.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void insertPromotedBarriers(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
