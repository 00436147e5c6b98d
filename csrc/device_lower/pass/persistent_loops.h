// Where blocks with roles walk over tiles, ends each block's loop at its own last tile. The roles'
// handoffs and the tensor cores cannot stand under a guard.
//
//   for i < ceil(n / 132):                  for i < ceil((n - BIDx) / 132):
//     if 132 * i + BIDx < n: work     =>      work
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void boundPersistentLoops(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
