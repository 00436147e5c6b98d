// Exits with 1 if host or GPU memory grows over 10,000 cycles of any workload.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "runtime/device.h"
#include "soak/soak.h"

using namespace fusewright;
using namespace fusewright::soak;

int main(int argc, char** argv) {
  std::vector<Workload> workloads;
  for (int i = 1; i < argc; ++i) {
    const auto* found =
        std::ranges::find(kWorkloads, argv[i], [](Workload each) { return toString(each); });
    if (found == kWorkloads.end()) {
      std::fputs("usage: soak [executors] [shapes] [kernels]\n", stderr);
      return 2;
    }
    workloads.push_back(*found);
  }
  if (workloads.empty()) workloads.assign(kWorkloads.begin(), kWorkloads.end());

  // With no folder for the disk cache, each new text is really compiled, and none is left behind.
  for (const char* name : {"XDG_CACHE_HOME", "HOME"}) unsetenv(name);
  const int cores = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  std::printf("on %s\n", gpuAvailable() ? currentTarget().name.c_str() : "the simulator");
  bool is_flat = true;
  for (const Workload workload : workloads) {
    // Only NVRTC is slow enough to need the threads.
    const bool compiles = workload == Workload::Kernels && gpuAvailable();
    const Trial trial{
        .workload = workload, .jobs = compiles ? cores : 1, .shows_progress = compiles};
    Report report = run(trial);
    // NVRTC 13.0 never frees 100 to 200 bytes of each compile.
    constexpr int64_t kLeakOfNvrtc = 400;
    if (compiles) report.foreign_heap = trial.cycles * 3 / 4 * kLeakOfNvrtc;
    std::printf("%s: %s\n", toString(workload).c_str(), toString(report).c_str());
    std::fflush(stdout);
    is_flat &= report.isFlat();
  }
  return is_flat ? 0 : 1;
}
