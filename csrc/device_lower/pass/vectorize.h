// Turns each vector loop around a scalar copy into wide accesses. A vector must be aligned,
// contiguous and wholly valid: proven, or assumed of the arguments. Where it is not, Vectorize is
// refused, and TryVectorize takes a narrower width or an unrolled loop.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void vectorize(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
