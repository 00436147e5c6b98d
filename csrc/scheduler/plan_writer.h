// Turns a partition's kernels into the steps of a plan, over slots.
#pragma once

#include "plan/range_plan.h"
#include "scheduler/partition/partitioner.h"
#include "scheduler/recurrence_plan.h"

namespace fusewright {

// Takes the place of the cost function, so that a test can run any candidate.
using PickCandidate = std::function<Candidate(Candidates)>;

struct PlanParts {
  Partition partition;
  const Recurrences& recurrences;  // the external calls that stand for one
  PlanFusion plan_fusion;          // for a recurrence's step
  PickCandidate pick = {};
};

// Leaves the plan's expressions in `range`.
ExecutionPlan writePlan(const BoundFusion& bound, KernelCache& cache, PlanParts parts,
                        RangePlan& range);

// One plan, as a Planner would make it but for the candidates.
ExecutionPlan planWith(const Fusion& fusion, const Bindings& bindings, const LowerOptions& options,
                       PickCandidate pick);

}  // namespace fusewright
