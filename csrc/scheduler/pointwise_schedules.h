// Schedules for segments that reduce nothing.
#pragma once

#include "scheduler/survey.h"

namespace fusewright {

// All axes as one; or through tiles, if some loads run across the stores; or a row at a time, if
// that shares out work that is the same throughout a row.
Candidate schedulePointwise(const Situation& situation, const Survey& survey);

}  // namespace fusewright
