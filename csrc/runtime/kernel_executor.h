// Runs a fusion as it was scheduled by hand, as one kernel.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device_lower/lower.h"
#include "runtime/device.h"
#include "runtime/fusion_ref.h"
#include "runtime/nvrtc.h"

namespace fusewright {

// Once compiled, it is safe to run from several threads.
class KernelExecutor {
 public:
  KernelExecutor();
  ~KernelExecutor();
  KernelExecutor(KernelExecutor&& other) noexcept;
  KernelExecutor& operator=(KernelExecutor&& other) noexcept;

  // Copies the fusion, lowers it for arguments like these, and makes every check that a run would.
  // A target left at its default becomes the device's.
  void compile(FusionRef fusion, const Arguments& arguments, const LowerOptions& options = {},
               const RunOptions& run_options = {});
  void compile(FusionRef fusion, const LowerOptions& options = {});
  // This and the second `run` are templates so that a bare `{}` still stands for the options.
  template <class = void>
  void compile(FusionRef fusion, const Arguments& arguments, const LaunchParams& launch,
               const LowerOptions& options = {}, const RunOptions& run_options = {}) {
    Fusion copy = *fusion;
    copy.setLaunchParams(launch);
    compile(copy, arguments, options, run_options);
  }
  // Takes a kernel that is lowered already. Arguments that it does not suit are refused.
  void compile(kir::Kernel kernel);
  bool isCompiled() const { return state_ != nullptr; }

  // Lowers another variant if the arguments break what each so far assumed.
  //
  // Host tensors give host tensors. Tensors on a GPU give tensors there, and the call returns
  // without waiting for the kernel, unless that has gather indices to report on.
  std::vector<Tensor> run(const Arguments& arguments, const RunOptions& options = {});
  // Into `outputs`, unless there are none. Each must be laid out as the call would allocate it, and
  // overlap no argument but the one that it updates. `launch`, if it gives any extent, takes the
  // place of the one that the kernel was compiled with.
  template <class = void>
  std::vector<Tensor> run(const Arguments& arguments, const std::vector<Tensor>& outputs,
                          const LaunchParams& launch = {}, const RunOptions& options = {}) {
    return runInto(arguments, outputs, launch, options);
  }

  // Of the variant that was compiled or run last.
  const kir::Kernel& kernel() const;
  std::string cudaSource() const;
  CudaBinary binary() const;  // for the kernel's target; it needs no GPU

  size_t variantCount() const;

 private:
  struct State;
  State& state() const;
  std::vector<Tensor> runInto(const Arguments& arguments, const std::vector<Tensor>& outputs,
                              const LaunchParams& launch, const RunOptions& options);

  std::unique_ptr<State> state_;
};

}  // namespace fusewright
