#include "runtime/kernel_executor.h"

#include <atomic>
#include <numeric>

#include "runtime/dispatcher.h"

namespace fusewright {
namespace {

using KernelPointer = std::shared_ptr<const kir::Kernel>;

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

}  // namespace

struct KernelExecutor::State {
  std::unique_ptr<const Fusion> fusion;  // null for a kernel that came lowered
  LowerOptions options;
  std::vector<KernelPointer> variants;  // guarded by the dispatcher, which plans one at a time
  std::atomic<size_t> variant_count = 0;
  std::atomic<const kir::Kernel*> latest = nullptr;
  runtime::Dispatcher dispatcher;

  State(const Signature& signature, std::unique_ptr<const Fusion> fusion, LowerOptions options)
      : fusion(std::move(fusion)),
        options(std::move(options)),
        dispatcher(signature, integerScalars(signature),
                   [this](const Bindings& bindings, const Target& device) {
                     return planOf(variantFor(bindings, runtime::targetFor(this->options, device)));
                   }) {}

  KernelPointer add(kir::Kernel kernel) {
    variants.push_back(std::make_shared<const kir::Kernel>(std::move(kernel)));
    latest = variants.back().get();
    ++variant_count;
    return variants.back();
  }

  KernelPointer lowerFor(std::optional<Bindings> example, const Target& target) {
    LowerOptions chosen = options;
    chosen.target = target;
    chosen.example = std::move(example);
    return add(lower(*fusion, chosen));
  }

  KernelPointer variantFor(const Bindings& bindings, const Target& target) {
    for (const KernelPointer& variant : variants) {
      if (fusion == nullptr || suits(*variant, bindings, target)) return variant;
    }
    return lowerFor(bindings, target);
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
  fresh->lowerFor(options.example, runtime::targetFor(options, currentTarget()));
  state_ = std::move(fresh);
}

void KernelExecutor::compile(kir::Kernel kernel) {
  auto fresh = std::make_unique<State>(kernel.signature, nullptr, LowerOptions{});
  fresh->add(std::move(kernel));
  state_ = std::move(fresh);
}

std::vector<Tensor> KernelExecutor::run(const Arguments& arguments, const RunOptions& options) {
  const auto prepared = state().dispatcher.prepare(arguments, options);
  state_->latest = prepared->plan().steps[0].kernel.get();
  return state_->dispatcher.run(*prepared, arguments, options);
}

const kir::Kernel& KernelExecutor::kernel() const { return *state().latest; }

std::string KernelExecutor::cudaSource() const { return emitCuda(kernel()).text; }

CudaBinary KernelExecutor::binary() const {
  const kir::Kernel& latest = kernel();
  return compileCuda(emitCuda(latest).text, latest.target.architecture);
}

size_t KernelExecutor::variantCount() const { return state().variant_count; }

}  // namespace fusewright
