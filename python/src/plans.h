// Kernels and plans as Python sees them: each with the sizes that it was made for.
#pragma once

#include "casters.h"

namespace fusewright::python {

struct BoundKernel {
  std::shared_ptr<const kir::Kernel> kernel;
  std::string scheduler = "by hand";
  std::optional<Bindings> bindings;
};

struct BoundPlan {
  // A recurrence that runs step by step is listed as its first step.
  std::vector<std::variant<BoundKernel, ExecutionPlan::External>> steps;
  std::string explanation;
  ArenaPlan arena;
  // For each step of the plan itself: its name, its tensors, its bytes and its expected time.
  std::vector<std::tuple<std::string, std::vector<size_t>, int64_t, std::optional<double>>>
      accounts;

  BoundPlan(const ExecutionPlan& plan, const Arguments& arguments);
};

}  // namespace fusewright::python
