#include "runtime/kernel_executor.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <numeric>

#include "device_lower/plan_advice.h"
#include "device_lower/reproducer.h"
#include "runtime/allocation.h"
#include "runtime/dispatcher.h"
#include "runtime/kernel_store.h"

namespace fusewright {
namespace runtime {

struct Variant : kir::Kernel {
  LowerOptions options;  // that it was lowered with
};

}  // namespace runtime
namespace {

using runtime::Variant;
using KernelPointer = std::shared_ptr<const Variant>;

ExecutionPlan planOf(KernelPointer kernel) {
  const size_t inputs = kernel->signature.inputs.size();
  ExecutionPlan::Step step{.scheduler = "by hand"};
  for (size_t i = 0; i < inputs; ++i) step.inputs.emplace_back(ExecutionPlan::Slot{i});
  step.outputs.resize(kernel->signature.outputs.size());
  std::iota(step.outputs.begin(), step.outputs.end(), inputs);
  step.kernel = std::move(kernel);
  ExecutionPlan plan{.slot_count = inputs + step.outputs.size(), .steps = {step}};
  for (const size_t slot : step.outputs) plan.outputs.push_back({slot});
  return plan;
}

// Any integer may be a split factor or an extent.
std::vector<bool> integerScalars(const Signature& signature) {
  std::vector<bool> flags;
  flags.reserve(signature.inputs.size());
  for (const Signature::Input& input : signature.inputs) {
    flags.push_back(!input.is_tensor && input.symbol.has_value());
  }
  return flags;
}

bool suits(const kir::Kernel& kernel, const Bindings& bindings, const Target& target) {
  return kernel.target == target && sameAnswers(kernel.assumptions, bindings) &&
         (kernel.index_type == DataType::Int64 || kir::indicesFitInt32(kernel, bindings));
}

// Those that the run would allocate, in order.
std::vector<Tensor> checkedOutputs(const Signature& signature, const Arguments& arguments,
                                   const std::vector<Tensor>& outputs) {
  FW_CHECK(outputs.size() == signature.outputs.size(), "the fusion has ", signature.outputs.size(),
           " outputs, but got ", outputs.size(), " tensors for them");
  const Bindings bindings = bindArguments(signature, arguments);
  std::vector<Tensor> given;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [name, dtype, sizes, strides, updates] = signature.outputs[i];
    const std::string what = str("output ", i, " (", name, ")");
    const Tensor& tensor = outputs[i];
    if (updates) {
      FW_CHECK(tensor.data() == arguments[*updates].tensor().data(), what, " updates argument ",
               *updates, ", so give that tensor for it");
      continue;
    }
    const auto first = std::ranges::find_if(arguments, &Argument::isTensor);
    const Tensor layout(nullptr, dtype, evaluate(sizes, bindings), evaluate(strides, bindings),
                        (first != arguments.end() ? first->tensor() : tensor).device());
    if (!runtime::isLaidOutAs(tensor, layout)) runtime::refuseLayout(what, tensor, layout);
    FW_CHECK(!tensor.onHost() || tensor.spanBytes() == tensor.numel() * sizeOf(dtype), what,
             " has gaps, which a copy to the host would overwrite; let the run allocate it");
    for (size_t k = 0; k < arguments.size(); ++k) {
      FW_CHECK(!arguments[k].isTensor() || commonBytes(tensor, arguments[k].tensor()) == 0, what,
               " overlaps argument ", k, "; to overwrite an input, use aliasOutputToInput");
    }
    for (size_t k = 0; k < i; ++k)
      FW_CHECK(commonBytes(tensor, outputs[k]) == 0, what, " overlaps output ", k);
    given.push_back(tensor);
  }
  return given;
}

}  // namespace

struct KernelExecutor::State {
  std::unique_ptr<const Fusion> fusion;  // null for a kernel that came lowered
  LowerOptions options;
  std::vector<KernelPointer> variants;  // guarded by the dispatcher, which plans one at a time
  std::atomic<size_t> variant_count = 0;
  std::atomic<const Variant*> latest = nullptr;
  runtime::Dispatcher dispatcher;
  std::mutex relaunch_mutex;
  std::list<State> relaunched;  // the same fusion with other LaunchParams

  State(const Signature& signature, std::unique_ptr<const Fusion> fusion, LowerOptions options)
      : fusion(std::move(fusion)),
        options(std::move(options)),
        dispatcher(
            signature, integerScalars(signature), std::make_unique<runtime::KernelStore>(),
            [this](const Bindings& bindings, const Target& device) {
              return planOf(variantFor(bindings, runtime::optionsForDevice(this->options, device)));
            },
            [this](const Arguments& arguments, const Target& device) {
              rethrow(runtime::optionsForDevice(this->options, device), &arguments);
            }) {}

  [[noreturn]] void rethrow(const LowerOptions& chosen, const Arguments* arguments) const {
    if (fusion == nullptr) throw;
    try {
      throw;
    } catch (const ResourceError& error) {
      if (arguments == nullptr) throw;
      throw ResourceError(error.what() + adviceToFit(chosen, *arguments));
    } catch (...) {
      rethrowWithReproducer({*fusion, chosen, arguments});
    }
  }

  // Empty unless the kernel for these arguments takes too much shared memory.
  std::string adviceToFit(const LowerOptions& chosen, const Arguments& arguments) const {
    const Bindings bindings = bindArguments(fusion->signature(), arguments);
    const auto isTooLarge = [&](const KernelPointer& variant) {
      return suits(*variant, bindings, chosen.target) &&
             evaluate(variant->shared_bytes, bindings) > chosen.target.shared_bytes_per_block;
    };
    const auto found = std::ranges::find_if(variants, isTooLarge);
    if (found == variants.end()) return "";
    const std::vector<ScheduleChange> changes = changesForPeak(memoryPlanAt(**found, bindings));
    return changes.empty() ? "" : ". For one, " + changes[0].text;
  }

  template <class Work>
  auto onLatest(const Work& work) const {
    const Variant& variant = *latest;
    try {
      return work(variant);
    } catch (...) {
      rethrow(variant.options, nullptr);
    }
  }

  State& withLaunch(const LaunchParams& launch) {
    if (launch == LaunchParams()) return *this;
    FW_CHECK(fusion != nullptr,
             "a kernel that came lowered has its launch, so it takes no LaunchParams");
    if (launch == fusion->launchParams()) return *this;
    const std::lock_guard lock(relaunch_mutex);
    for (State& other : relaunched) {
      if (other.fusion->launchParams() == launch) return other;
    }
    auto copy = std::make_unique<Fusion>(*fusion);
    copy->setLaunchParams(launch);
    const Signature signature = copy->signature();
    return relaunched.emplace_back(signature, std::move(copy), options);
  }

  KernelPointer add(kir::Kernel kernel, const LowerOptions& chosen) {
    variants.push_back(std::make_shared<const Variant>(Variant{std::move(kernel), chosen}));
    latest = variants.back().get();
    ++variant_count;
    return variants.back();
  }

  KernelPointer variantFor(const Bindings& bindings, LowerOptions chosen) {
    const auto serves = [&](const kir::Kernel& kernel) {
      return fusion == nullptr || suits(kernel, bindings, chosen.target);
    };
    for (const KernelPointer& variant : variants) {
      if (&variant->versionFor(bindings) == variant.get() && serves(*variant)) return variant;
    }
    for (const KernelPointer& variant : variants) {
      if (variant->fallback != nullptr && serves(*variant->fallback))
        return add(*variant->fallback, LowerOptions(variant->options));
    }
    chosen.example = bindings;
    return add(lower(*fusion, chosen), chosen);
  }
};

KernelExecutor::KernelExecutor() = default;
KernelExecutor::~KernelExecutor() = default;
KernelExecutor::KernelExecutor(KernelExecutor&& other) noexcept = default;
KernelExecutor& KernelExecutor::operator=(KernelExecutor&& other) noexcept = default;

KernelExecutor::State& KernelExecutor::state() const {
  FW_CHECK(isCompiled(), "this KernelExecutor has no kernel yet; call compile first");
  return *state_;
}

void KernelExecutor::compile(FusionRef fusion, const Arguments& arguments,
                             const LowerOptions& options, const RunOptions& run_options) {
  auto fresh =
      std::make_unique<State>(fusion->signature(), std::make_unique<Fusion>(*fusion), options);
  fresh->dispatcher.prepare(arguments, run_options);
  state_ = std::move(fresh);
}

void KernelExecutor::compile(FusionRef fusion, const LowerOptions& options) {
  auto fresh =
      std::make_unique<State>(fusion->signature(), std::make_unique<Fusion>(*fusion), options);
  const LowerOptions chosen = runtime::optionsForDevice(options, currentTarget());
  fresh->add(lower(*fresh->fusion, chosen), chosen);
  state_ = std::move(fresh);
}

void KernelExecutor::compile(kir::Kernel kernel) {
  auto fresh = std::make_unique<State>(kernel.signature, nullptr, LowerOptions{});
  fresh->add(std::move(kernel), {});
  state_ = std::move(fresh);
}

std::vector<Tensor> KernelExecutor::run(const Arguments& arguments, const RunOptions& options) {
  return runInto(arguments, {}, {}, options);
}

std::vector<Tensor> KernelExecutor::runInto(const Arguments& arguments,
                                            const std::vector<Tensor>& outputs,
                                            const LaunchParams& launch, const RunOptions& options) {
  runtime::Dispatcher& dispatcher = state().withLaunch(launch).dispatcher;
  const runtime::Dispatcher::Call call = dispatcher.prepare(arguments, options);
  const kir::Kernel& chosen = *call.prepared->plan().steps[0].kernel;
  state_->latest = static_cast<const Variant*>(&chosen);
  if (outputs.empty()) return dispatcher.run(call, arguments, options);
  const std::vector<Tensor> given = checkedOutputs(chosen.signature, arguments, outputs);
  // A kernel's outputs are allocated in order, and before its scratch.
  size_t next = 0;
  RunOptions into = options;
  into.allocator = [&](const Tensor& layout) {
    return next < given.size() ? given[next++] : runtime::allocateLike(layout, options);
  };
  return dispatcher.run(call, arguments, into);
}

const kir::Kernel& KernelExecutor::kernel() const { return *state().latest; }

std::string KernelExecutor::cudaSource() const {
  return state().onLatest([](const kir::Kernel& latest) { return emitCuda(latest).text; });
}

CudaBinary KernelExecutor::binary() const {
  return state().onLatest([](const kir::Kernel& latest) {
    return compileGenerated(emitCuda(latest).text, latest.target.architecture);
  });
}

size_t KernelExecutor::variantCount() const {
  const std::lock_guard lock(state().relaunch_mutex);
  size_t count = state_->variant_count;
  for (const State& other : state_->relaunched) count += other.variant_count;
  return count;
}

}  // namespace fusewright
