#include "runtime/fusion_executor_cache.h"

#include "base/error.h"
#include "device_lower/reproducer.h"
#include "runtime/dispatcher.h"
#include "runtime/kernel_store.h"

namespace fusewright {
namespace {

std::vector<bool> valuesThatMatter(const Fusion& fusion, const Planner& planner) {
  std::vector<bool> flags(fusion.inputs().size());
  for (size_t i = 0; i < flags.size(); ++i) flags[i] = planner.dependsOnValueOf(i);
  return flags;
}

}  // namespace

struct FusionExecutorCache::State {
  std::unique_ptr<const Fusion> fusion;
  LowerOptions options;
  // One for each kind of GPU. The dispatcher plans one at a time.
  std::vector<std::pair<Target, std::unique_ptr<Planner>>> planners;
  runtime::Dispatcher dispatcher;

  State(std::unique_ptr<const Fusion> owned, LowerOptions chosen)
      : fusion(std::move(owned)),
        options(std::move(chosen)),
        dispatcher(
            fusion->signature(), valuesThatMatter(*fusion, plannerFor(Target{})),
            std::make_unique<runtime::KernelStore>(),
            [this](const Bindings& bindings, const Target& device) {
              return plannerFor(device).plan(bindings);
            },
            [this](const Arguments& arguments, const Target& device) {
              rethrowWithReproducer({*fusion, runtime::optionsForDevice(options, device),
                                     &arguments, /*is_automatic=*/true});
            }) {}

  Planner& plannerFor(const Target& device) {
    LowerOptions wanted = runtime::optionsForDevice(options, device);
    // The schedulers give a kernel with a grid barrier at most one block for each SM.
    if (!wanted.target.has_cooperative_launch) wanted.target.sm_count = 1;
    for (const auto& [target, planner] : planners) {
      if (target == wanted.target) return *planner;
    }
    try {
      return *planners.emplace_back(wanted.target, std::make_unique<Planner>(*fusion, wanted))
                  .second;
    } catch (...) {
      rethrowWithReproducer({*fusion, wanted, nullptr, /*is_automatic=*/true});
    }
  }
};

FusionExecutorCache::FusionExecutorCache(std::unique_ptr<Fusion> fusion,
                                         const LowerOptions& options) {
  FW_CHECK(fusion != nullptr, "the fusion is a null pointer");
  state_ = std::make_unique<State>(std::move(fusion), options);
}

FusionExecutorCache::FusionExecutorCache(const Fusion& fusion, const LowerOptions& options)
    : FusionExecutorCache(std::make_unique<Fusion>(fusion), options) {}

FusionExecutorCache::~FusionExecutorCache() = default;
FusionExecutorCache::FusionExecutorCache(FusionExecutorCache&& other) noexcept = default;
FusionExecutorCache& FusionExecutorCache::operator=(FusionExecutorCache&& other) noexcept = default;

std::vector<Tensor> FusionExecutorCache::run(const Arguments& arguments,
                                             const RunOptions& options) {
  runtime::Dispatcher& dispatcher = state_->dispatcher;
  return dispatcher.run(dispatcher.prepare(arguments, options), arguments, options);
}

ExecutionPlan FusionExecutorCache::plan(const Arguments& arguments, const RunOptions& options) {
  return state_->dispatcher.plan(arguments, options);
}

ExecutionPlan FusionExecutorCache::planFor(const Arguments& arguments, const Target& device) {
  return state_->dispatcher.planFor(arguments, device);
}

const Fusion* FusionExecutorCache::fusion() const { return state_->fusion.get(); }

size_t FusionExecutorCache::compiledKernelCount() const {
  return state_->dispatcher.distinctKernels();
}

}  // namespace fusewright
