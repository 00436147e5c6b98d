// Under an Unswitch loop, tests once whether every guard holds in every inner iteration, and gives
// that case a copy of the code without them. It keeps positions, so it follows memory planning.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void unswitch(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
