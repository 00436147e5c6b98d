// Runs any fusion, on arguments of any size, with no schedule from the user.
#pragma once

#include <memory>
#include <vector>

#include "runtime/device.h"
#include "scheduler/plan.h"

namespace fusewright {

// Safe to call from several threads, with several streams and GPUs.
class FusionExecutorCache {
 public:
  // A target left at its default becomes the device's.
  explicit FusionExecutorCache(std::unique_ptr<Fusion> fusion, const LowerOptions& options = {});
  // Copies the fusion.
  explicit FusionExecutorCache(const Fusion& fusion, const LowerOptions& options = {});
  ~FusionExecutorCache();
  FusionExecutorCache(FusionExecutorCache&& other) noexcept;
  FusionExecutorCache& operator=(FusionExecutorCache&& other) noexcept;

  // Bad arguments are refused before anything is launched.
  //
  // Host tensors give host tensors. Tensors on a GPU give tensors there, and the call returns
  // without waiting for the kernels, except those that have gather indices to report on.
  std::vector<Tensor> run(const Arguments& arguments, const RunOptions& options = {});
  // The same, under nvFuser's name.
  std::vector<Tensor> runFusionWithInputs(const Arguments& arguments,
                                          const RunOptions& options = {}) {
    return run(arguments, options);
  }

  // The kernels that `run` would launch. It neither compiles nor runs them.
  ExecutionPlan plan(const Arguments& arguments, const RunOptions& options = {});
  // The same for a GPU that need not be there. The arguments' memory is not read.
  ExecutionPlan planFor(const Arguments& arguments, const Target& device);

  const Fusion* fusion() const;
  // The different CUDA texts that runs have needed so far, in the simulator too.
  size_t compiledKernelCount() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fusewright
