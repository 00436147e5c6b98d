// In a short innermost loop, turns (8*q + lane) % n into (8*q) % n + lane where n is a multiple
// of 8. The lanes then share one division, and what does not depend on them plainly does not.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void separateLanes(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
