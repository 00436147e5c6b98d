// Writes what analyses know into the kernel, for the passes, printers and reports that follow.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

// Each buffer's lifetime and alignment, and each guest's offset.
void annotateBuffers(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
