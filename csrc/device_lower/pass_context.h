// All that a pass may know besides the kernel.
#pragma once

#include "device_lower/lower.h"
#include "kernel_ir/launch_facts.h"

namespace fusewright {

struct PassContext {
  const LowerOptions& options;
  Assumptions assumptions;
};

}  // namespace fusewright
