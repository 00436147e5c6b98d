// Last touches that keep positions: neighbours share their guards, guards leave the loops that they
// do not depend on, and loops that index registers are unrolled.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void tidy(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
