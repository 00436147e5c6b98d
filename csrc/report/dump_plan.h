// The buffer_reuse options of FUSEWRIGHT_DUMP.
#pragma once

#include "kernel_ir/kernel.h"

namespace fusewright {

// Prints the kernel's memory plan in each form that is asked for. The page goes to a new file in
// the working directory, whose path is printed.
void dumpPlan(const kir::Kernel& kernel, const Bindings& bindings);

}  // namespace fusewright
