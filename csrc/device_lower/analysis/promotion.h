// The barriers that promoteReuse asks for, by nvFuser's rule.
#pragma once

#include "device_lower/analysis/outline.h"

namespace fusewright {

// For each promoted buffer, take its last outer read and the next first outer write of another
// shared buffer. If no barrier is sure to run between them, one goes just ahead of that write.
std::vector<PlannedBarrier> promotedBarriers(const Outline& outline);

}  // namespace fusewright
