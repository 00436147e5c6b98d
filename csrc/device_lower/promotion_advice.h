// What promoteReuse would gain, found by running the memory passes again.
#pragma once

#include <string>
#include <vector>

#include "device_lower/memory_plan.h"

namespace fusewright {

// A line for each buffer whose promotion saves bytes, and one for all of them if that saves more.
std::vector<std::string> promotionAdvice(const kir::Kernel& kernel, const Bindings& bindings,
                                         const MemoryPlan& plan);

// The shared bytes that the kernel would take if nothing were promoted.
int64_t bytesWithoutPromotions(const MemoryPlan& plan);

}  // namespace fusewright
