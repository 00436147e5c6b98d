// Checks the rules that the printers and the simulator rely on.
#pragma once

#include "kernel_ir/kernel.h"

namespace fusewright::kir {

// For a fully lowered kernel. A broken rule is an InternalError.
void verify(const Kernel& kernel);

}  // namespace fusewright::kir
