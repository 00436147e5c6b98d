// All that a pass may know besides the kernel.
#pragma once

#include "device_lower/lower.h"
#include "kernel_ir/launch_facts.h"

namespace fusewright {

struct PassContext {
  const LowerOptions& options;
  Assumptions assumptions;
  bool is_by_hand =
      false;  // a user's schedule, which is worth searches that a generated one is not
};

}  // namespace fusewright
