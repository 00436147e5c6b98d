// The other ways into lowering, for the compiler's own use.
#pragma once

#include "device_lower/lower.h"

namespace fusewright {

struct HandSchedule {
  Fusion fusion;
  LowerOptions options;  // without `after_pass`
};

// As `lower`, but with no dumps, and the kernel keeps no schedule.
kir::Kernel lowerOnTrial(const HandSchedule& schedule);

// For what a strategy wrote: taken as it is, and with no search for needless barriers.
kir::Kernel lowerGenerated(const Fusion& fusion, const LowerOptions& options);

}  // namespace fusewright
