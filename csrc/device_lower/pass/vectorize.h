// Turns each vector loop around a scalar copy into wide accesses. Under Vectorize, a vector must be
// aligned, contiguous and wholly valid: proven, or assumed of the arguments. TryVectorize moves a
// partly valid vector element by element, reads a misaligned input as two aligned vectors, and
// otherwise takes a narrower width or an unrolled loop.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void vectorize(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
