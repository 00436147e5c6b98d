// Refuses schedules that would give a wrong value. LoopNests has refused bad inlining already.
#pragma once

#include "ir/loop_nests.h"

namespace fusewright {

void checkSchedule(const Fusion& fusion, const LoopNests& nests);

}  // namespace fusewright
