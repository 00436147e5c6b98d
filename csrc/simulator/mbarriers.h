// What a step does to an mbarrier.
#pragma once

#include "simulator/launch.h"

namespace fusewright::sim {

// On the mbarrier at `byte` of the arena. False if it is a wait whose phase has yet to end.
bool tryOnMbarrier(Launch& launch, Memory& arena, const MbarrierStep& step, int64_t byte,
                   int64_t number);

}  // namespace fusewright::sim
