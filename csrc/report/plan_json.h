// A memory plan for other programs.
#pragma once

#include <string>

#include "device_lower/memory_plan.h"

namespace fusewright {

// Keys are named as MemoryPlan's fields. An interval is [first, last], and what is absent is null.
std::string toJson(const MemoryPlan& plan);

}  // namespace fusewright
