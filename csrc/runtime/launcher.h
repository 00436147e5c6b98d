// A kernel bound to particular sizes. All that follows from them is worked out once, so that a
// launch only fills in addresses and scalars, and calls the driver.
#pragma once

#include <span>
#include <vector>

#include "kernel_ir/launch.h"
#include "runtime/device_memory.h"
#include "runtime/module.h"
#include "runtime/run_options.h"
#include "runtime/tensor_map.h"

namespace fusewright::runtime {

class Launcher {
 public:
  // Keeps a reference to `kernel`, and holds `module`. Throws a ResourceError if the kernel has a
  // grid barrier and its blocks cannot all be resident on the SMs of `gpu`.
  Launcher(const kir::Kernel& kernel, const CudaSource& source, const Module& module,
           const Gpu& gpu, const Bindings& bindings, const kir::LaunchConfig& config);

  // The GPU is current. It waits only for a kernel whose faults are not deferred. A dependent
  // launch may start before the stream's last kernel has ended.
  void launch(std::span<const Argument* const> inputs, std::span<void* const> outputs,
              const RunOptions& options, bool is_dependent = false) const;

 private:
  struct Parameter {
    enum class Source : uint8_t {
      Fixed,      // `value` itself
      InputData,  // the rest take `value` as the input's or output's number
      InputScalar,
      OutputData,
      Scratch,  // `value` bytes
      BarrierWord,
      FaultWord,
      TensorMap,  // number `value`

    };

    Source source;
    int64_t value = 0;
    DataType dtype = DataType::Int64;
  };

  Parameter bind(const CudaParameter& parameter, const Bindings& bindings) const;
  void start(void** parameters, CUstream stream, bool is_dependent) const;
  void throwIfFaulted(CUdeviceptr word, CUstream stream) const;

  const kir::Kernel& kernel_;
  const Gpu& gpu_;
  CUfunction function_;
  std::shared_ptr<const void> module_;
  kir::LaunchConfig config_;
  bool cooperative_;
  std::vector<Parameter> parameters_;
  std::vector<TensorMapEncoder> tensor_maps_;
  std::shared_ptr<const void> deferred_fault_word_;
};

}  // namespace fusewright::runtime
