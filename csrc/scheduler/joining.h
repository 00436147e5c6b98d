// The ways in which one kernel's iteration space can take on another's work.
#pragma once

#include <vector>

#include "scheduler/segment_builder.h"

namespace fusewright {

// `guest` has one operation. A result may be in the guest's space rather than the host's.
std::vector<Group> joined(const Situation& situation, const Group& host, const Group& guest);

}  // namespace fusewright
