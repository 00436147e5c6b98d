#include "runtime/kernel_store.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/dump.h"
#include "base/error.h"
#include "report/dump_plan.h"
#include "runtime/nvrtc.h"
#include "runtime/parallel.h"
#include "simulator/simulator.h"

namespace fusewright::runtime {
namespace {

int64_t parameterBytes(const CudaSource& source) {
  using enum CudaParameter::Kind;
  int64_t bytes = 0;
  for (const CudaParameter& parameter : source.parameters) {
    const bool is_number = parameter.kind == Scalar || parameter.kind == Symbol;
    const int64_t size = is_number ? sizeOf(parameter.dtype) : int64_t{sizeof(CUdeviceptr)};
    bytes = parameter.kind == TensorMap ? roundUp(bytes, 64) + int64_t{sizeof(CUtensorMap)}
                                        : roundUp(bytes, size) + size;
  }
  return bytes;
}

// No attribute tells the limit. CUDA 12.1 raised it, and that takes both the driver and NVRTC.
void checkParameters(const CudaSource& source) {
  constexpr int64_t kOldLimit = 4096;
  constexpr int64_t kLimit = 32764;
  const int64_t bytes = parameterBytes(source);
  if (bytes <= kOldLimit) return;
  const bool is_old = std::min(driverVersion(), nvrtcRelease()) < 12010;
  if (bytes <= kLimit && !is_old) return;
  throw ResourceError(str(source.entry, " has ", bytes, " bytes of parameters, but ",
                          is_old ? str("a driver or NVRTC of CUDA 12.0 allows ", kOldLimit)
                                 : str("CUDA allows ", kLimit),
                          "; give the kernel fewer tensors, or split the fusion in two"));
}

}  // namespace

// It is here, since the library that runs saved programs has no compiler.
std::shared_ptr<const Module> Module::get(const CudaSource& source, const Gpu& gpu,
                                          int64_t max_registers) {
  const auto compile = [&] {
    checkParameters(source);
    return compileGenerated(source.text, gpu.target.architecture, max_registers);
  };
  return get(source, gpu, max_registers, compile, describeNvrtc());
}

std::vector<Tensor> KernelStore::simulate(const kir::Kernel& kernel,
                                          const Arguments& inputs) const {
  return fusewright::simulate(kernel, inputs);
}

const CudaSource& KernelStore::add(const std::shared_ptr<const kir::Kernel>& kernel,
                                   const Bindings& bindings) {
  if (const auto found = sources_.find(kernel); found != sources_.end()) return found->second;
  const CudaSource& source = sources_.emplace(kernel, emitCuda(*kernel)).first->second;
  if (distinct_.emplace(source.text, &source).second) {
    dumpPlan(*kernel, bindings);
    if (dumpEnabled(Dump::CudaKernel)) dump(source.text);
    if (dumpEnabled(Dump::Ptx)) dump(compileToPtx(source.text, kernel->target.architecture));
  }
  return source;
}

void KernelStore::load(std::span<const CudaSource* const> sources, const Gpu& gpu,
                       const RunOptions::Progress& progress) {
  std::vector<std::pair<const CudaSource*, std::shared_ptr<const Module>*>> jobs;
  for (const CudaSource* source : sources) {
    const CudaSource* first = distinct_.at(source->text);
    const std::pair job(first, &modules_[{first, gpu.ordinal, 0}]);
    if (*job.second == nullptr && std::ranges::find(jobs, job) == jobs.end()) jobs.push_back(job);
  }
  runInParallel(
      jobs.size(), [&](size_t i) { *jobs[i].second = Module::get(*jobs[i].first, gpu, 0); },
      progress);
}

const Module& KernelStore::moduleFor(const CudaSource& source, const Gpu& gpu, int64_t threads) {
  const CudaSource* first = distinct_.at(source.text);
  const Module& unlimited = *modules_.at({first, gpu.ordinal, 0});
  if (threads <= unlimited.maxThreads()) return unlimited;

  // The compiler did not know the block's size.
  const int64_t limit = registersAllowed(gpu.target, threads);
  return *(modules_[{first, gpu.ordinal, limit}] = Module::get(*first, gpu, limit));
}

void KernelStore::trim() {
  if (sources_.size() < kMostKernels) return;
  forgotten_ += distinct_.size();
  modules_.clear();
  distinct_.clear();
  sources_.clear();
}

}  // namespace fusewright::runtime
