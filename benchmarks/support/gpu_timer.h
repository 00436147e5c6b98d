// Times work on the GPU's default stream, and makes large inputs for it. Everything here needs a
// GPU: ask gpuAvailable() first.
#pragma once

#include <fusewright.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "runtime/driver.h"

namespace fusewright::timing {

// For an even count, the higher of the middle two.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

inline int64_t bytesOf(const std::vector<Tensor>& tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.spanBytes();
  return bytes;
}

inline int64_t bytesOf(const Arguments& arguments) {
  int64_t bytes = 0;
  for (const Argument& each : arguments) bytes += each.isTensor() ? each.tensor().spanBytes() : 0;
  return bytes;
}

// Sets of inputs to use in turn, so many that the L2 cache has lost each before it comes up again.
inline std::vector<Arguments> rotatingInputs(const std::function<Arguments()>& make) {
  constexpr int64_t kRotatedBytes = 400'000'000;
  constexpr size_t kMostSets = 64;
  std::vector<Arguments> sets = {make()};
  while (std::ssize(sets) * bytesOf(sets[0]) < kRotatedBytes && sets.size() < kMostSets) {
    sets.push_back(make());
  }
  return sets;
}

class GpuTimer {
 public:
  // Never destroyed, since the driver may shut down first. It makes the first GPU current.
  static GpuTimer& instance() {
    static auto* const timer = new GpuTimer;
    return *timer;
  }

  // A contiguous tensor on the GPU that repeats the elements of a contiguous one on the host.
  Tensor tiled(const Shape& sizes, const Tensor& pattern) const {
    Tensor tensor = emptyOnDevice(sizes, pattern.dtype());
    const int64_t total = tensor.spanBytes();
    const CUdeviceptr start = runtime::deviceAddress(tensor.data());
    int64_t filled = std::min(total, pattern.spanBytes());
    if (filled == 0) return tensor;
    FW_CUDA(cuMemcpyHtoDAsync, start, pattern.data(), filled, nullptr);
    for (; filled < total; filled *= 2) {
      copy(start + filled, start, std::min(filled, total - filled));
    }
    synchronize();
    return tensor;
  }

  // Distributed as Tensor::random. Zeros would flatter a kernel, since they draw less power.
  Tensor random(const Shape& sizes, DataType dtype = DataType::Float) const {
    constexpr int64_t kPeriod = int64_t{131} * 128;  // not a multiple of any usual row
    return tiled(sizes, Tensor::random({kPeriod}, dtype));
  }

  // The device time of one call, as the median over batches. `call` enqueues work on the default
  // stream, and gets the number of calls before it. The first `warm_up` calls are not timed.
  double microseconds(const std::function<void(size_t)>& call, size_t warm_up = 2) const {
    constexpr double kBatchMicroseconds = 1000;
    constexpr int kFewestCalls = 4;
    constexpr int kMostCalls = 16;
    constexpr int kBatches = 9;
    size_t made = 0;
    const auto next = [&] { call(made++); };
    while (made < warm_up) next();
    const double fitting = kBatchMicroseconds / std::max(timeBatch(next, kFewestCalls), 1.0);
    const int calls = std::clamp(static_cast<int>(fitting), kFewestCalls, kMostCalls);
    std::vector<double> times(kBatches);
    for (double& time : times) time = timeBatch(next, calls);
    return median(times);
  }

  // The same for a KernelExecutor or a FusionExecutorCache. Outputs rotate with the inputs.
  template <class Executor>
  double microseconds(Executor& executor, const std::vector<Arguments>& sets) const {
    std::vector<std::vector<Tensor>> outputs(sets.size());
    return microseconds(
        [&](size_t call) { outputs[call % sets.size()] = executor.run(sets[call % sets.size()]); },
        sets.size() + 1);
  }

  // The bytes that a large copy reads and writes in a microsecond, measured on first use.
  double copyRate() {
    if (copy_rate_ == 0) {
      copy_rate_ = 2.0 * kCopyBytes / microseconds([this](size_t /*call*/) { largeCopy(); });
    }
    return copy_rate_;
  }

 private:
  struct Api {
    runtime::SharedLibrary library = runtime::driver().library;
    FW_IMPORT(cuEventCreate);
    FW_IMPORT(cuEventRecord);
    FW_IMPORT(cuEventElapsedTime);
    FW_IMPORT(cuMemcpyDtoDAsync);
  };

  static constexpr int64_t kCopyBytes = int64_t{512} << 20;

  GpuTimer() {
    runtime::check(api_.cuEventCreate(&start_, CU_EVENT_DEFAULT), "cuEventCreate");
    runtime::check(api_.cuEventCreate(&end_, CU_EVENT_DEFAULT), "cuEventCreate");
  }

  void copy(CUdeviceptr to, CUdeviceptr from, int64_t bytes) const {
    runtime::check(api_.cuMemcpyDtoDAsync(to, from, bytes, nullptr), "cuMemcpyDtoDAsync");
  }

  void largeCopy() const {
    const CUdeviceptr start = runtime::deviceAddress(copied_.data());
    copy(start + kCopyBytes, start, kCopyBytes);
  }

  // A copy keeps the GPU busy while the host runs ahead, so even short kernels run back to back.
  // One call more then absorbs what the copy leaves in the L2 cache.
  double timeBatch(const std::function<void()>& next, int calls) const {
    largeCopy();
    next();
    runtime::check(api_.cuEventRecord(start_, nullptr), "cuEventRecord");
    for (int i = 0; i < calls; ++i) next();
    runtime::check(api_.cuEventRecord(end_, nullptr), "cuEventRecord");
    FW_CUDA(cuStreamSynchronize, nullptr);
    float milliseconds = 0;
    runtime::check(api_.cuEventElapsedTime(&milliseconds, start_, end_), "cuEventElapsedTime");
    return 1e3 * milliseconds / calls;
  }

  Api api_;
  runtime::GpuScope scope_{runtime::gpuAt(0)};
  Tensor copied_ = random({2, kCopyBytes / 2}, DataType::BFloat16);
  CUevent start_ = nullptr;
  CUevent end_ = nullptr;
  double copy_rate_ = 0;
};

}  // namespace fusewright::timing
