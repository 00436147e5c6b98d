// A memory plan for the terminal.
#pragma once

#include <string>

#include "device_lower/arena_plan.h"
#include "device_lower/memory_plan.h"

namespace fusewright {

// Totals, a table of buffers, each barrier with its reason, bank conflicts, the peak, why buffers
// share no bytes, advice, and a picture of shared memory by address and time.
std::string toString(const MemoryPlan& plan);
std::string toString(const ArenaPlan& plan);

// The totals and each buffer in two columns, with a mark on what changed, and both pictures.
std::string sideBySide(const MemoryPlan& before, const MemoryPlan& after);

}  // namespace fusewright
