// Chooses shared offsets and reuse barriers together.
//
// Buffers whose lifetimes are disjoint overlap for free where existing barriers order them, or
// where each byte keeps its owning thread. Any other overlap costs a barrier. One is bought only if
// it saves bytes, and the user promoted the buffer, the kernel would not fit, or more blocks become
// resident.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void allocatePacked(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
