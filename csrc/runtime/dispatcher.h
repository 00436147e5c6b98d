// What the executors do with a call: choose the device, find or make the plan for the arguments'
// layout, and run it. Safe to call from several threads.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/context.h"
#include "runtime/device.h"
#include "runtime/prepared_plan.h"

namespace fusewright::runtime {

class Dispatcher {
 public:
  // Called by one thread at a time, with the limits of the device that will run the plan.
  using MakePlan = std::function<ExecutionPlan(const Bindings&, const Target&)>;
  // Called in a catch block, to throw again with a program that reproduces a bug.
  using Rethrow = std::function<void(const Arguments&, const Target&)>;

  // `keyed` tells, for each input, whether a plan may depend on its value.
  Dispatcher(Signature signature, std::vector<bool> keyed, std::unique_ptr<KernelProvider> store,
             MakePlan make_plan, Rethrow rethrow);

  struct Call {
    std::shared_ptr<const PreparedPlan> prepared;
    CallContext context;
  };

  // Does all but launch.
  Call prepare(const Arguments& arguments, const RunOptions& options);
  // `call` is what `prepare` has just given this thread, for the same arguments and options.
  std::vector<Tensor> run(const Call& call, const Arguments& arguments,
                          const RunOptions& options) const;

  // Compiles nothing, and caches nothing.
  ExecutionPlan plan(const Arguments& arguments, const RunOptions& options);
  ExecutionPlan planFor(const Arguments& arguments, const Target& device);
  size_t distinctKernels() const;

 private:
  class Planning;
  struct Entry {
    std::shared_ptr<const PreparedPlan> plan;
    uint64_t last_use;
  };

  static constexpr size_t kMostPlans = 1024;

  CallContext chooseContext(const Arguments& arguments, const RunOptions& options) const;
  bool mayOverlap(const Arguments& arguments) const;
  std::shared_ptr<const PreparedPlan> find(absl::string_view key);
  void remember(absl::string_view key, std::shared_ptr<const PreparedPlan> plan);
  std::shared_ptr<const PreparedPlan> compile(const Arguments& arguments, const Bindings& bindings,
                                              const Gpu* gpu, const RunOptions::Progress& progress);
  std::vector<Tensor> runFromHost(const PreparedPlan& prepared, const Arguments& arguments,
                                  const RunOptions& options) const;

  const Signature signature_;
  const std::vector<size_t> changed_;
  const std::vector<bool> keyed_;

  // Two locks, so that cached calls go on while another thread compiles.
  mutable std::mutex planning_mutex_;
  mutable std::atomic<std::thread::id> planning_thread_;
  MakePlan make_plan_;
  Rethrow rethrow_;
  std::unique_ptr<KernelProvider> store_;

  std::mutex cache_mutex_;
  absl::flat_hash_map<std::string, Entry> cache_;
  uint64_t clock_ = 0;
};

// With the user's target if they chose one, and otherwise the device's.
inline LowerOptions optionsForDevice(LowerOptions options, const Target& device) {
  if (!options.target.origin.is_named && options.target == Target{}) options.target = device;
  return options;
}

}  // namespace fusewright::runtime
