// The ways in which one kernel's iteration space can take on another's work.
#pragma once

#include <vector>

#include "scheduler/stage/group.h"

namespace fusewright {

// `added` has one operation. A result may be in its space rather than in that of `into`.
std::vector<Group> joined(const BoundFusion& bound, const Group& into, const Group& added);

}  // namespace fusewright
