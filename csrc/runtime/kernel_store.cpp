#include "runtime/kernel_store.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "base/arithmetic.h"
#include "base/dump.h"
#include "report/dump_plan.h"
#include "runtime/nvrtc.h"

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

void KernelStore::load(std::span<const CudaSource* const> sources, const Gpu& gpu) {
  std::vector<std::pair<const CudaSource*, std::unique_ptr<Module>*>> jobs;
  for (const CudaSource* source : sources) {
    const CudaSource* first = distinct_.at(source->text);
    const std::pair job(first, &modules_[{first, gpu.ordinal, 0}]);
    if (*job.second == nullptr && std::ranges::find(jobs, job) == jobs.end()) jobs.push_back(job);
  }

  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < jobs.size(); i = next++) {
      *jobs[i].second = std::make_unique<Module>(*jobs[i].first, gpu, 0);
    }
  };
  // A future waits for its thread when destroyed, so an exception leaves none running.
  std::vector<std::future<void>> workers;
  const size_t threads = std::min<size_t>(jobs.size(), std::thread::hardware_concurrency());
  for (size_t i = 1; i < threads; ++i) workers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& worker : workers) worker.get();
}

const Module& KernelStore::moduleFor(const CudaSource& source, const Gpu& gpu, int64_t threads) {
  const CudaSource* first = distinct_.at(source.text);
  const Module& unlimited = *modules_.at({first, gpu.ordinal, 0});
  if (threads <= unlimited.maxThreads()) return unlimited;

  // The compiler did not know the block's size. Each quarter of an SM holds whole warps, and hands
  // out registers eight to a thread at a time.
  const int64_t limit = gpu.target.registers_per_sm / roundUp(threads, 4 * kWarpSize) / 8 * 8;
  std::unique_ptr<Module>& limited = modules_[{first, gpu.ordinal, limit}];
  if (limited == nullptr) limited = std::make_unique<Module>(*first, gpu, limit);
  return *limited;
}

}  // namespace fusewright::runtime
