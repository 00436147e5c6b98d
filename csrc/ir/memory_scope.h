// Choosing each tensor's memory from who reads it.
#pragma once

#include "ir/fusion.h"

namespace fusewright {

// Moves each tensor that is read across threads to shared memory, and each that is read across
// blocks to global memory, where lowering guards it with a grid barrier. Call it after binding
// axes and inlining. The buffer_reuse dump gives each move's reason.
void inferMemoryTypes(Fusion& fusion);

}  // namespace fusewright
