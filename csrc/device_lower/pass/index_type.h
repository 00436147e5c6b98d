// Chooses 32-bit indices where the example arguments, or the kernel's constant sizes, allow.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void chooseIndexType(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
