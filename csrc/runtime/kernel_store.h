// The CUDA text and the loaded code of an executor's kernels. Kernels of equal text share their
// code. What it hands out lives until `trim`. Not safe to call from two threads at once.
#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <tuple>

#include "runtime/kernel_provider.h"

namespace fusewright::runtime {

class KernelStore final : public KernelProvider {
 public:
  // The first sight of a kernel prints its dumps.
  const CudaSource& add(const std::shared_ptr<const kir::Kernel>& kernel,
                        const Bindings& bindings) override;
  // Compiles in parallel.
  void load(std::span<const CudaSource* const> sources, const Gpu& gpu,
            const RunOptions::Progress& progress) override;
  const Module& moduleFor(const CudaSource& source, const Gpu& gpu, int64_t threads) override;
  std::vector<Tensor> simulate(const kir::Kernel& kernel, const Arguments& inputs) const override;

  // Forgets all kernels if there are many, so that ever new shapes cannot grow it without end.
  // Prepared plans hold those that they need.
  void trim() override;
  // One that was forgotten counts again.
  size_t distinctKernels() const override { return forgotten_ + distinct_.size(); }

 private:
  // The first source of its text, the GPU's ordinal, and the limit of registers or 0.
  using ModuleKey = std::tuple<const CudaSource*, int, int64_t>;

  static constexpr size_t kMostKernels = 1024;

  std::map<std::shared_ptr<const kir::Kernel>, CudaSource> sources_;
  std::map<std::string_view, const CudaSource*> distinct_;
  std::map<ModuleKey, std::shared_ptr<const Module>> modules_;
  size_t forgotten_ = 0;
};

}  // namespace fusewright::runtime
