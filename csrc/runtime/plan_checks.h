// Checks of a plan's global memory, which use none of the planner's analyses.
#pragma once

#include <vector>

#include "plan/execution_plan.h"

namespace fusewright::runtime {

// No two values that lie in the arena at once may share a byte. `layouts` is by slot.
void checkArena(const ExecutionPlan& plan, const std::vector<const Tensor*>& layouts);

// No kernel may read early what an earlier one writes.
void checkSettled(const ExecutionPlan& plan, size_t argument_count);

// Each view among a library call's arguments must stay within its tensor.
void checkViews(const ExecutionPlan::Step& step, const BoundLibraryCall& call,
                const std::vector<const Tensor*>& layouts);

}  // namespace fusewright::runtime
