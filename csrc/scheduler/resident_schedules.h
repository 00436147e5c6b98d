// Schedules for segments that reduce both their rows and their columns.
//
// One block stays on each SM and takes one row after another, with the sums down the columns in its
// registers. After a grid barrier, the blocks add up each other's.
#pragma once

#include <vector>

#include "scheduler/survey.h"

namespace fusewright {

// With ever fewer rows on their way into shared memory, and at last none. Empty if a block's
// registers cannot hold the sums.
std::vector<Schedule> scheduleResident(const Survey& survey);

}  // namespace fusewright
