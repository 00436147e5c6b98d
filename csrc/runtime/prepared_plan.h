// An execution plan with every check made and every kernel compiled, ready to run many times on
// arguments of one layout.
#pragma once

#include <optional>
#include <vector>

#include "runtime/kernel_store.h"
#include "runtime/launcher.h"
#include "scheduler/plan.h"

namespace fusewright::runtime {

class PreparedPlan {
 public:
  // For the simulator if `gpu` is null. Launches nothing. `store` must outlive it.
  PreparedPlan(ExecutionPlan plan, const Arguments& arguments, const Gpu* gpu, KernelStore& store);

  const ExecutionPlan& plan() const { return plan_; }
  const Gpu* gpu() const { return gpu_; }
  // The tensors are on the GPU, which is current, or for the simulator on the host.
  std::vector<Tensor> run(const Arguments& arguments, CUstream stream) const;

 private:
  struct Step {
    std::vector<Argument> numbers;  // those among the inputs, in order
    kir::LaunchConfig config;
    std::optional<Launcher> launcher;
  };

  // What the plan's slots hold, apart from the fusion's inputs.
  using Slots = std::vector<std::optional<Argument>>;

  auto inputsOf(size_t step, const Arguments& arguments, const Slots& slots) const;
  std::vector<Bindings> bindSteps(const Arguments& arguments) const;
  std::vector<Tensor> runStep(size_t step, const Arguments& arguments, const Slots& slots,
                              CUstream stream) const;

  ExecutionPlan plan_;
  const Gpu* gpu_;
  std::vector<Step> steps_;
};

}  // namespace fusewright::runtime
