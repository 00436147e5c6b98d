// An execution plan with every check made and every kernel compiled, ready to run many times on
// arguments of one layout.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/kernel_provider.h"
#include "runtime/launcher.h"
#include "runtime/run_options.h"
#include "runtime/slots.h"

namespace fusewright::runtime {

class PreparedPlan {
 public:
  // For the simulator if `gpu` is null. Launches nothing. `store` must outlive it.
  PreparedPlan(ExecutionPlan plan, const Arguments& arguments, const Gpu* gpu,
               KernelProvider& store, const RunOptions::Progress& progress);

  const ExecutionPlan& plan() const { return plan_; }
  const Gpu* gpu() const { return gpu_; }
  // The tensors are on the GPU, which is current, or for the simulator on the host.
  std::vector<Tensor> run(const Arguments& arguments, const RunOptions& options) const;

 private:
  struct Step {
    std::vector<Argument> numbers;  // those among the inputs, in order
    std::vector<Tensor> layouts;    // of the outputs, without data
    kir::LaunchConfig config;
    std::shared_ptr<const Launcher> launcher;

    // Of a loop.
    std::unique_ptr<const PreparedPlan> start;
    std::vector<PreparedPlan> bodies;
  };

  void chooseLayouts(const std::vector<Bindings>& bindings);
  void checkMemory(const Arguments& arguments) const;
  void findUnreadArguments(size_t argument_count);
  Tensor provide(size_t slot, const Tensor& layout, const Slots& slots,
                 const RunOptions& options) const;
  void runKernel(size_t step, Slots& slots, const RunOptions& options) const;
  void runExternal(size_t step, Slots& slots, const RunOptions& options) const;
  void runLoop(size_t step, Slots& slots, const RunOptions& options) const;

  ExecutionPlan plan_;
  const Gpu* gpu_;
  const KernelProvider* store_;
  std::vector<Step> steps_;
  std::vector<size_t> unread_arguments_;
  std::optional<Tensor> arena_layout_;
  const ExecutionPlan::External* first_callback_ = nullptr;
  const ExecutionPlan::External* first_library_call_ = nullptr;
};

}  // namespace fusewright::runtime
