// A memory plan for other programs.
#pragma once

#include <string>

#include "device_lower/arena_plan.h"
#include "device_lower/memory_plan.h"

namespace fusewright {

// Keys are named as the plan's fields, and as the functions of plan_advice.h. An interval is
// [first, last], and what is absent is null.
std::string toJson(const MemoryPlan& plan);
std::string toJson(const ArenaPlan& plan);

}  // namespace fusewright
