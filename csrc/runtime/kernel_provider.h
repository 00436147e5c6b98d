// Where a plan's kernels get their code: from the compiler, or from a saved program.
#pragma once

#include <memory>
#include <span>

#include "runtime/module.h"
#include "runtime/run_options.h"

namespace fusewright::runtime {

class KernelProvider {
 public:
  KernelProvider() = default;
  KernelProvider(const KernelProvider&) = delete;
  KernelProvider& operator=(const KernelProvider&) = delete;
  virtual ~KernelProvider() = default;

  // `bindings` are those of its first launch.
  virtual const CudaSource& add(const std::shared_ptr<const kir::Kernel>& kernel,
                                const Bindings& bindings) = 0;
  // Those that `gpu` lacks.
  virtual void load(std::span<const CudaSource* const> sources, const Gpu& gpu,
                    const RunOptions::Progress& progress) = 0;
  // A build of a loaded source whose registers allow a block of `threads`.
  virtual const Module& moduleFor(const CudaSource& source, const Gpu& gpu, int64_t threads) = 0;
  // The only one that several threads may call at once.
  virtual std::vector<Tensor> simulate(const kir::Kernel& kernel,
                                       const Arguments& inputs) const = 0;

  virtual void trim() {}
  virtual size_t distinctKernels() const = 0;
};

}  // namespace fusewright::runtime
