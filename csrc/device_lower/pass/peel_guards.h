// Takes guards out of unrolled loops. It keeps positions, so it follows memory planning.
//
// Where only the first or the last iterations can be out of range, those become loops of their own,
// and the others lose the guard.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void peelGuards(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
