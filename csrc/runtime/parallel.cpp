#include "runtime/parallel.h"

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <queue>
#include <thread>
#include <vector>

namespace fusewright::runtime {
namespace {

// Threads that last, since NVRTC leaks 2 KB for each thread that ever calls it. There are as many
// as have been busy at once.
class Workers {
 public:
  static Workers& ofThisProcess() {
    static Workers* instance = [] {
      pthread_atfork(nullptr, nullptr, [] { instance = new Workers; });  // a child has no threads
      return new Workers;
    }();
    return *instance;
  }

  std::future<void> start(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    if (idle_ == 0) {
      std::thread([this] { serve(); }).detach();
      ++idle_;
    }
    std::future<void> ended = waiting_.emplace(std::move(work)).get_future();
    --idle_;
    arrived_.notify_one();
    return ended;
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (;; ++idle_) {
      arrived_.wait(lock, [&] { return !waiting_.empty(); });
      std::packaged_task<void()> work = std::move(waiting_.front());
      waiting_.pop();
      lock.unlock();
      work();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::queue<std::packaged_task<void()>> waiting_;
  size_t idle_ = 0;  // threads that no work is meant for
};

}  // namespace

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
  std::vector<std::future<void>> workers;
  workers.reserve(count);
  const absl::Cleanup start_no_more = [&] {
    next = count;
    for (const std::future<void>& worker : workers) worker.wait();
  };
  while (workers.size() < std::clamp<size_t>(std::thread::hardware_concurrency(), 1, count)) {
    workers.push_back(Workers::ofThisProcess().start([&] {
      for (size_t i = next++; i < count; i = next++) tasks[i]();
    }));
  }
  for (size_t i = 0; i < count; ++i) {
    results[i].get();
    if (progress) progress(i + 1, count);
  }
}

}  // namespace fusewright::runtime
