#include "runtime/parallel.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace fusewright::runtime {

void runInParallel(size_t count, const std::function<void(size_t)>& job,
                   const std::function<void(size_t done, size_t total)>& progress) {
  if (count == 0) return;
  if (progress) progress(0, count);
  std::vector<std::packaged_task<void()>> tasks;
  std::vector<std::future<void>> results;
  for (size_t i = 0; i < count; ++i) {
    results.push_back(tasks.emplace_back([&job, i] { job(i); }).get_future());
  }
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> workers;
  const absl::Cleanup start_no_more = [&] { next = count; };
  while (workers.size() < std::clamp<size_t>(std::thread::hardware_concurrency(), 1, count)) {
    workers.emplace_back([&] {
      for (size_t i = next++; i < count; i = next++) tasks[i]();
    });
  }
  for (size_t i = 0; i < count; ++i) {
    results[i].get();
    if (progress) progress(i + 1, count);
  }
}

}  // namespace fusewright::runtime
