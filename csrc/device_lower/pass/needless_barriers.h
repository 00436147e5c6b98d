// Removes the barriers of a hand schedule that order nothing: others have come to serve their
// hazards, or no two threads turn out to meet. Where that depends on the example's sizes, as with a
// row that one thread holds, it sets Kernel::shortcut. Positions stay.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void dropNeedlessBarriers(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
