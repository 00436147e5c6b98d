// Plans one recurrence: as a resident kernel if it can, and otherwise step by step.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "scheduler/kernel_library.h"
#include "scheduler/recurrence_parts.h"

namespace fusewright {

struct PlannedRecurrence {
  ExecutionPlan::Step step;  // without its inputs and outputs
  std::vector<EmittedFusion::Source> sources;
  std::vector<const TensorView*> results;  // null for one that has no use
  std::string explanation;
};

using PlanFusion = std::function<ExecutionPlan(const Fusion&, const Arguments&)>;

PlannedRecurrence planRecurrence(const Situation& situation, const RecurrenceParts& parts,
                                 KernelLibrary& library, const PlanFusion& plan_fusion);

}  // namespace fusewright
