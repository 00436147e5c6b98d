#include "runtime/kernel_store.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/dump.h"
#include "report/dump_plan.h"
#include "runtime/nvrtc.h"
#include "runtime/parallel.h"

namespace fusewright::runtime {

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
