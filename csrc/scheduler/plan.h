// Divides an unscheduled fusion into kernels, and schedules and lowers them.
#pragma once

#include "plan/execution_plan.h"

namespace fusewright {

class RangePlan;

// Plans one fusion for many arguments. Not safe to call from two threads at once.
class Planner {
 public:
  // Keeps a reference to `fusion`, whose schedule it ignores. `options.example` is ignored too.
  Planner(const Fusion& fusion, LowerOptions options);
  ~Planner();
  Planner(const Planner&) = delete;
  Planner& operator=(const Planner&) = delete;

  // `bindings` come from bindArguments on the fusion's signature. A plan never depends on the
  // value of a scalar input, unless `dependsOnValueOf` says so.
  ExecutionPlan plan(const Bindings& bindings);
  // A new plan, which `range` can give again for other sizes unless the fusion has a recurrence.
  ExecutionPlan plan(const Bindings& bindings, RangePlan& range);
  // Whether this input is an integer that some extent or position is computed from.
  bool dependsOnValueOf(size_t input) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fusewright
