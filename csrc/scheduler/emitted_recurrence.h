// Writes a recurrence as a fusion of its own, scheduled as one resident kernel.
#pragma once

#include "scheduler/emit.h"
#include "scheduler/persistent_schedules.h"

namespace fusewright {

// Its outputs are the stacked results, and then the last states that have a use. `situation` is
// that of the step's fusion.
EmittedFusion emitRecurrence(const StepFusion& step, const Situation& situation,
                             const StepWork& work, const PersistentSchedule& schedule);

}  // namespace fusewright
