// Programmatic dependent launch: a kernel starts while the one before it ends, and loads its
// settled inputs before it waits for that one. Both passes do nothing without
// LowerOptions::settled_inputs.
#pragma once

#include "device_lower/pass_context.h"
#include "kernel_ir/kernel.h"

namespace fusewright {

// Moves loads of settled inputs ahead of the first statement that must wait, as registers allow.
void loadSettledInputsFirst(kir::Kernel& kernel, PassContext& context);

// Adds the wait, as late as it can be.
void awaitPredecessor(kir::Kernel& kernel, PassContext& context);

}  // namespace fusewright
