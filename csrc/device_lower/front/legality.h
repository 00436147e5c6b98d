// Refuses schedules that would give a wrong value. LoopNests has refused bad inlining already.
#pragma once

#include "ir/loop_nests.h"

namespace fusewright {

void checkSchedule(const Fusion& fusion, const LoopNests& nests);

// Whether each element of the input that `output` overwrites is read only by the thread that
// overwrites it, and beforehand. If not, why.
std::optional<std::string> whyUpdateIsUnsafe(const Fusion::Output& output, const LoopNests& nests);

}  // namespace fusewright
