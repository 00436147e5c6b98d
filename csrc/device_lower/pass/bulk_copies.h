// Turns the two innermost Bulk loops around a copy from an input to shared memory, or a lone one,
// into one statement for the copy engine, and unrolls those around them. The copy's bounds and
// guards become those of a tensor map, outside which it reads zeros.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void makeBulkCopies(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
