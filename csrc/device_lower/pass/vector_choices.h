// Lets `where` have a Vectorize axis. Its loads and its store become copies from and to registers,
// each a vector of its own, and the choice is made lane by lane between them.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void stageVectorChoices(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
