// The CUDA text and the loaded code of an executor's kernels. Kernels of equal text share their
// code. What it hands out lives as long as it does. Not safe to call from two threads at once.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "runtime/module.h"
#include "runtime/run_options.h"

namespace fusewright::runtime {

class KernelStore {
 public:
  // The first sight of a kernel prints its dumps, for the sizes in `bindings`.
  const CudaSource& add(const std::shared_ptr<const kir::Kernel>& kernel, const Bindings& bindings);

  // Compiles, in parallel, those that `gpu` lacks.
  void load(std::span<const CudaSource* const> sources, const Gpu& gpu,
            const RunOptions::Progress& progress);
  // A build of a loaded source whose registers allow a block of `threads`.
  const Module& moduleFor(const CudaSource& source, const Gpu& gpu, int64_t threads);

  size_t distinctKernels() const { return distinct_.size(); }

 private:
  // The first source of its text, and the GPU's ordinal.
  using ModuleKey = std::pair<const CudaSource*, int>;

  std::map<std::shared_ptr<const kir::Kernel>, CudaSource> sources_;
  std::map<std::string_view, const CudaSource*> distinct_;
  std::map<ModuleKey, const Module*> modules_;
};

}  // namespace fusewright::runtime
