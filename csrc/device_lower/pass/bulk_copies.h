// Turns each pair of Bulk loops around a copy from an input to shared memory into one statement for
// the copy engine. The copy's bounds become those of a tensor map, outside which it reads zeros.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void makeBulkCopies(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
