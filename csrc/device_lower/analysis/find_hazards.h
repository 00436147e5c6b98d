// The hazards of a kernel: within each buffer, and between shared buffers whose bytes may meet.
#pragma once

#include "device_lower/analysis/hazards.h"

namespace fusewright {

// Those that `barriers` do not order, and that no proof of ownership rules out.
std::vector<Hazard> findHazards(const Outline& outline, const std::vector<Barrier>& barriers);

}  // namespace fusewright
