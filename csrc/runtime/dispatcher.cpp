#include "runtime/dispatcher.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>

#include "base/error.h"
#include "runtime/allocation.h"

namespace fusewright::runtime {
namespace {

using Key = absl::InlinedVector<int64_t, 96>;

// All that bindArguments and a plan can depend on, but for overlap.
Key keyOf(const Arguments& arguments, const std::vector<bool>& keyed, const Gpu* gpu) {
  Key key = {reinterpret_cast<intptr_t>(gpu)};
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensor()) {
      const Number& number = arguments[i].number();
      key.push_back(-1 - static_cast<int64_t>(number.index()));
      // A size is refused if it is negative, whatever the plan does with it.
      const int64_t value = toInt64(number);
      key.push_back(i < keyed.size() && keyed[i] ? value : std::clamp<int64_t>(value, -1, 0));
      continue;
    }
    const Tensor& tensor = arguments[i].tensor();
    const auto misalignment = static_cast<int64_t>(deviceAddress(tensor.data()) % kMaxVectorBytes);
    key.insert(key.end(), {tensor.rank(), static_cast<int64_t>(tensor.dtype()), misalignment});
    key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
    key.insert(key.end(), tensor.strides().begin(), tensor.strides().end());
  }
  return key;
}

// Where the caller's tensors are, and so where the outputs belong.
int homeOf(const Arguments& arguments, const RunOptions& options) {
  if (options.device) return *options.device;
  const auto first = std::ranges::find_if(arguments, &Argument::isTensor);
  return first == arguments.end() ? Tensor::kHost : first->tensor().device();
}

}  // namespace

// Holds the planning lock. A callback that came back for it would wait for ever.
class Dispatcher::Planning {
 public:
  explicit Planning(const Dispatcher& owner) : owner_(owner) {
    FW_CHECK(owner.planning_thread_ != std::this_thread::get_id(),
             "an executor cannot be used from a callback while it compiles");
    owner.planning_mutex_.lock();
    owner.planning_thread_ = std::this_thread::get_id();
  }
  ~Planning() {
    owner_.planning_thread_ = std::thread::id();
    owner_.planning_mutex_.unlock();
  }
  Planning(const Planning&) = delete;
  Planning& operator=(const Planning&) = delete;

 private:
  const Dispatcher& owner_;
};

Dispatcher::Dispatcher(Signature signature, std::vector<bool> keyed,
                       std::unique_ptr<KernelProvider> store, MakePlan make_plan, Rethrow rethrow)
    : signature_(std::move(signature)),
      changed_(signature_.changedInputs()),
      keyed_(std::move(keyed)),
      make_plan_(std::move(make_plan)),
      rethrow_(std::move(rethrow)),
      store_(std::move(store)) {}

CallContext Dispatcher::chooseContext(const Arguments& arguments, const RunOptions& options) const {
  const int home = homeOf(arguments, options);
  const auto name = [&](size_t i) {
    return str("argument ", i,
               i < signature_.inputs.size() ? str(" (", signature_.inputs[i].name, ")") : "");
  };
  const auto witness = [&] {
    if (options.device) return str("RunOptions::device is ", placeName(home));
    const auto first = std::ranges::find_if(arguments, &Argument::isTensor);
    return str(name(first - arguments.begin()), " is on ", placeName(home));
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensor()) continue;
    const int device = arguments[i].tensor().device();
    FW_CHECK(device == home, name(i), " is on ", placeName(device), ", but ", witness(),
             "; move one with toDevice or toHost");
  }
  const bool has_gpu = !options.simulate && gpuAvailable();
  if (home == Tensor::kHost)
    return has_gpu ? contextOfCall(gpuAt(currentGpu()), options.stream) : CallContext{};
  FW_CHECK(has_gpu || options.simulate || whyNoGpu().empty(), witness(),
           ", but there is no GPU: ", whyNoGpu());
  FW_CHECK(has_gpu, witness(), ", but kernels run in the simulator, which takes host tensors");
  FW_CHECK(home >= 0 && home < gpuCount(), witness(), ", but this machine's GPUs are 0 to ",
           gpuCount() - 1);
  return contextOfCall(gpuAt(home), options.stream);
}

// One sweep in the order of addresses, since an optimizer's step changes hundreds of tensors.
bool Dispatcher::mayOverlap(const Arguments& arguments) const {
  if (changed_.empty()) return false;
  struct Span {
    CUdeviceptr start;
    CUdeviceptr end;
    bool is_changed;
  };
  absl::InlinedVector<Span, 16> spans(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensor()) continue;
    spans[i].start = deviceAddress(arguments[i].tensor().data());
    spans[i].end = spans[i].start + arguments[i].tensor().spanBytes();
  }
  for (const size_t i : changed_) spans[i].is_changed = true;
  std::ranges::sort(spans, {}, &Span::start);
  CUdeviceptr reach = 0;
  CUdeviceptr changed_reach = 0;
  for (const auto& [start, end, is_changed] : spans) {
    if (start < (is_changed ? reach : changed_reach)) return true;
    reach = std::max(reach, end);
    if (is_changed) changed_reach = std::max(changed_reach, end);
  }
  return false;
}

std::shared_ptr<const PreparedPlan> Dispatcher::find(absl::string_view key) {
  const std::lock_guard lock(cache_mutex_);
  const auto found = cache_.find(key);
  if (found == cache_.end()) return nullptr;
  found->second.last_use = ++clock_;
  return found->second.plan;
}

void Dispatcher::remember(absl::string_view key, std::shared_ptr<const PreparedPlan> plan) {
  const std::lock_guard lock(cache_mutex_);
  if (cache_.size() >= kMostPlans) {
    cache_.erase(std::min_element(cache_.begin(), cache_.end(), [](const auto& a, const auto& b) {
      return a.second.last_use < b.second.last_use;
    }));
  }
  cache_[key] = {std::move(plan), ++clock_};
}

std::shared_ptr<const PreparedPlan> Dispatcher::compile(const Arguments& arguments,
                                                        const Bindings& bindings, const Gpu* gpu,
                                                        const RunOptions::Progress& progress) {
  const Target device = gpu != nullptr ? gpu->target : Target{};
  bool in_hook = false;  // what the caller's hook throws is no bug of ours
  const auto report = [&](size_t done, size_t total) {
    in_hook = true;
    if (progress) progress(done, total);
    in_hook = false;
  };
  store_->trim();
  try {
    return std::make_shared<const PreparedPlan>(make_plan_(bindings, device), arguments, gpu,
                                                *store_, report);
  } catch (...) {
    if (!in_hook) rethrow_(arguments, device);
    throw;
  }
}

Dispatcher::Call Dispatcher::prepare(const Arguments& arguments, const RunOptions& options) {
  const CallContext context = chooseContext(arguments, options);
  const Key words = keyOf(arguments, keyed_, context.gpu);
  const absl::string_view key(reinterpret_cast<const char*>(words.data()),
                              words.size() * sizeof(int64_t));
  if (std::shared_ptr<const PreparedPlan> cached = find(key)) {
    if (mayOverlap(arguments)) bindArguments(signature_, arguments);  // throws if they do
    return {std::move(cached), context};
  }

  const Bindings bindings = bindArguments(signature_, arguments);
  const Planning planning(*this);
  if (std::shared_ptr<const PreparedPlan> made_meanwhile = find(key))
    return {made_meanwhile, context};
  std::shared_ptr<const PreparedPlan> prepared =
      compile(arguments, bindings, context.gpu, options.progress);
  remember(key, prepared);
  return {prepared, context};
}

std::vector<Tensor> Dispatcher::run(const Call& call, const Arguments& arguments,
                                    const RunOptions& options) const {
  const PreparedPlan& prepared = *call.prepared;
  if (prepared.gpu() == nullptr) return prepared.run(arguments, options);
  if (options.defer_faults) throwDeferredFault();
  const CallScope scope(call.context, options.stream);
  std::optional<RunOptions> redirected;
  if (scope.stream() != options.stream) redirected.emplace(options).stream = scope.stream();
  const RunOptions& chosen = redirected ? *redirected : options;
  if (homeOf(arguments, options) == Tensor::kHost) return runFromHost(prepared, arguments, chosen);
  std::vector<Tensor> outputs = prepared.run(arguments, chosen);
  scope.finish();
  return outputs;
}

// The caller's hooks deal in host tensors, and the call waits anyway.
std::vector<Tensor> Dispatcher::runFromHost(const PreparedPlan& prepared,
                                            const Arguments& arguments,
                                            const RunOptions& options) const {
  const Queue queue{*prepared.gpu(), options.stream};
  const auto fetch = [&](const Tensor& tensor) {
    Tensor host =
        allocateLike({nullptr, tensor.dtype(), tensor.sizes(), tensor.strides()}, options);
    download(queue, tensor, host);
    return host;
  };
  RunOptions on_gpu{.stream = options.stream};
  if (options.externals) {
    on_gpu.externals = [&](const ExecutionPlan::External& step, std::vector<Tensor> tensors) {
      FW_CHECK(!step.overwrites, step.name,
               " changes an input in place, so it needs tensors that are where the kernels run");
      std::ranges::transform(tensors, tensors.begin(), fetch);
      tensors = options.externals(step, std::move(tensors));
      for (Tensor& tensor : tensors) {
        FW_CHECK(tensor.onHost(), "the results of ", step.name, " must be on the host");
        tensor = upload(queue, tensor);
      }
      return tensors;
    };
  }
  Arguments uploaded = arguments;
  for (Argument& argument : uploaded) {
    if (argument.isTensor()) argument = upload(queue, argument.tensor());
  }
  std::vector<Tensor> outputs = prepared.run(uploaded, on_gpu);
  for (const size_t input : signature_.scattered)
    download(queue, uploaded[input].tensor(), arguments[input].tensor());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const std::optional<size_t> input = signature_.outputs[i].updates) {
      download(queue, outputs[i], arguments[*input].tensor());
      outputs[i] = arguments[*input].tensor();
    } else {
      outputs[i] = fetch(outputs[i]);
    }
  }
  return outputs;
}

ExecutionPlan Dispatcher::plan(const Arguments& arguments, const RunOptions& options) {
  const Gpu* gpu = chooseContext(arguments, options).gpu;
  return planFor(arguments, gpu != nullptr ? gpu->target : Target{});
}

ExecutionPlan Dispatcher::planFor(const Arguments& arguments, const Target& device) {
  const Bindings bindings = bindArguments(signature_, arguments);
  const Planning planning(*this);
  try {
    return make_plan_(bindings, device);
  } catch (...) {
    rethrow_(arguments, device);
    throw;
  }
}

size_t Dispatcher::distinctKernels() const {
  const Planning planning(*this);
  return store_->distinctKernels();
}

}  // namespace fusewright::runtime
