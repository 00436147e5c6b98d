// Barrier placement leaves one statement under each guard. This puts the two sides of a branch
// together again, and keeps positions.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void rejoinBranches(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
