// Changes that keep a schedule's loops and values, and make possible what lowering would refuse.
// Each says whether it changed anything.
#pragma once

#include "ir/loop_nests.h"

namespace fusewright {

// An inlined tensor whose consumers stretch its merged broadcast axes differently is computed once
// for each of the ways. An output cannot be stretched, so its consumers read a copy in registers.
bool duplicateForEachWidth(Fusion& fusion);
// One step of that, for an operation whose consumers are placed. Gives its twin, or null.
Operation* duplicateForOtherWidths(const LoopNests& nests, const Operation& operation,
                                   size_t inline_position);

// A shared tensor with no layout of its own gets one in which the elements of a reader's Vectorize
// axis are neighbours.
bool layOutForVectorReaders(Fusion& fusion);

}  // namespace fusewright
