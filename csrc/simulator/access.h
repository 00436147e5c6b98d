// The checks on each read and write.
#pragma once

#include <vector>

#include "simulator/launch.h"

namespace fusewright::sim {

// Checks and records one step's access by each thread of a role that `mask` selects, and sets
// `addresses` to where each one goes: null for the other threads.
void access(Launch& launch, Memory& memory, const Transfer& transfer, int64_t first_thread,
            Row index, Row mask, int64_t mbarrier, std::vector<std::byte*>& addresses);

}  // namespace fusewright::sim
