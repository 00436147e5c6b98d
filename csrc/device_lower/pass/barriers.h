// Adds the fewest barriers that order every hazard between threads. Before offsets are chosen,
// those lie within one buffer. It runs again afterwards on byte ranges, so that no alias or offset
// can be unsafe, whoever chose it.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void insertBarriers(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
