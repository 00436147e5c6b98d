// Finds the values that rounding to a half type cannot change, such as quantized weights.
#pragma once

#include "scheduler/stage/stage.h"

namespace fusewright {

// Whether the node is always an integer that both a half and a bfloat16 hold exactly.
bool isSmallInteger(const Stage& stage, Stage::NodeId id);

}  // namespace fusewright
