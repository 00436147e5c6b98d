#include "soak/soak.h"

#include <fusewright.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <future>
#include <iostream>

#include "runtime/driver.h"

// A sanitizer's allocator takes the place of glibc's.
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace fusewright::soak {
namespace {

constexpr int64_t kRounds = 20;
// Over 7,500 cycles, the first is 35 bytes a cycle. The others move in pages and in steps of 2 MB.
constexpr Usage kNoise = {.heap = 256 << 10, .resident = 32 << 20, .gpu = 4 << 20};

bool isSanitized() { return __sanitizer_get_current_allocated_bytes != nullptr; }

int64_t gpuBytes() {
  if (!gpuAvailable()) return 0;
  const runtime::SharedLibrary& library = runtime::driver().library;
  const FW_IMPORT(cuMemGetInfo);
  const runtime::GpuScope scope(runtime::gpuAt(runtime::currentGpu()));
  size_t free = 0;
  size_t total = 0;
  runtime::check(cuMemGetInfo(&free, &total), "cuMemGetInfo");
  return static_cast<int64_t>(total - free);
}

// The sums of the rows of x + `addend`, with the row of each looked up.
std::unique_ptr<Fusion> rowSums(int64_t addend, bool by_hand) {
  auto fusion = std::make_unique<Fusion>();
  const FusionGuard guard(fusion.get());
  TensorView* x = makeContigTensor(2);
  fusion->addInput(x);
  TensorView* shifted = add(indexSelect(x, 0, iota(x->size(0))), addend);
  TensorView* sums = sum(shifted->setLabel(str("x + ", addend)), {1});
  fusion->addOutput(sums);
  if (by_hand) {
    sums->axis(0)->parallelize(ParallelType::TIDx);
    parallelizeAllLike(sums);
    inlineMost();
  }
  return fusion;
}

class Cycles {
 public:
  explicit Cycles(const Trial& trial) : trial_(trial), options_{.simulate = trial.simulate} {}

  void run(int64_t cycle) {
    // Scattered, so that late tensors are no larger than early ones.
    constexpr int64_t kSide = 101;
    const int64_t shape = cycle * 7919 % (kSide * kSide);
    const bool varies = trial_.workload == Workload::Shapes;
    const int64_t rows = varies ? 1 + shape / kSide : 2;
    const int64_t columns = varies ? 1 + shape % kSide : 8;
    const int64_t addend = varies ? 1 : trial_.workload == Workload::Kernels ? cycle : cycle % 4;
    const Arguments ones = {Tensor::fromValues({rows, columns}, std::vector(rows * columns, 1.0))};
    std::vector<Tensor> outputs;
    if (varies) {
      outputs = lasting_.run(ones, options_);
    } else if (cycle % 2 == 0) {
      outputs = FusionExecutorCache(rowSums(addend, false)).run(ones, options_);
    } else {
      KernelExecutor executor;
      executor.compile(*rowSums(addend, true), ones, {}, options_);
      outputs = executor.run(ones, options_);
    }
    const std::vector<double> expected(rows, static_cast<double>(columns * (1 + addend)));
    FW_CHECK(!trial_.checks_values || outputs[0].values() == expected, "cycle ", cycle, " gave ",
             outputs[0].values(), ", not ", expected);
  }

 private:
  Trial trial_;
  RunOptions options_;
  FusionExecutorCache lasting_{rowSums(1, false)};
};

void raise(Usage& peak, const Usage& now) {
  peak = {std::max(peak.heap, now.heap), std::max(peak.resident, now.resident),
          std::max(peak.gpu, now.gpu)};
}

}  // namespace

std::string toString(Workload workload) {
  constexpr std::array kNames = {"executors", "shapes", "kernels"};
  return kNames.at(static_cast<size_t>(workload));
}

// A sanitizer keeps what is freed resident, to catch late uses of it.
bool Report::isFlat() const {
  return late.heap - early.heap <= kNoise.heap + foreign_heap &&
         late.gpu - early.gpu <= kNoise.gpu &&
         (isSanitized() || late.resident - early.resident <= kNoise.resident);
}

std::string toString(const Report& report) {
  const auto change = [&](int64_t Usage::* part) {
    return str(report.early.*part >> 10, " to ", report.late.*part >> 10, " KB");
  };
  return str("heap ", change(&Usage::heap), ", resident ", change(&Usage::resident), ", GPU ",
             change(&Usage::gpu), report.isFlat() ? ": flat" : ": GROWING");
}

Usage currentUsage() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;  // the second number
  const struct mallinfo2 heap = mallinfo2();
  return {.heap = static_cast<int64_t>(isSanitized() ? __sanitizer_get_current_allocated_bytes()
                                                     : heap.uordblks + heap.hblkhd),
          .resident = pages * sysconf(_SC_PAGESIZE),
          .gpu = gpuBytes()};
}

Report run(const Trial& trial) {
  Cycles cycles(trial);
  Report report;
  for (int64_t round = 0; round < kRounds; ++round) {
    std::atomic<int64_t> next = trial.cycles * round / kRounds;
    const int64_t end = trial.cycles * (round + 1) / kRounds;
    std::vector<std::future<void>> jobs;
    for (int job = 0; job < trial.jobs; ++job) {
      jobs.push_back(std::async(std::launch::async, [&] {
        for (int64_t cycle = next++; cycle < end; cycle = next++) cycles.run(cycle);
      }));
    }
    for (std::future<void>& job : jobs) job.get();
    Usage now = currentUsage();
    if (trial.simulate) now.gpu = 0;
    if (trial.shows_progress) {
      std::cerr << str("  after ", end, " cycles: heap ", now.heap >> 10, " KB, resident ",
                       now.resident >> 10, " KB, GPU ", now.gpu >> 10, " KB\n");
    }
    if (round < kRounds / 4) raise(report.early, now);
    if (round >= kRounds - kRounds / 4) raise(report.late, now);
  }
  return report;
}

}  // namespace fusewright::soak
