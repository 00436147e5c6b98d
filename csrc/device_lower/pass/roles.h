// Gives every buffer its roles, and every role its warps and registers. The schedule names the
// roles of tensors in shared and global memory. Registers and scratch follow their readers.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

void assignRoles(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
