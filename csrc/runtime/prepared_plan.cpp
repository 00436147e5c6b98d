#include "runtime/prepared_plan.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/dump.h"
#include "base/error.h"
#include "simulator/simulator.h"

namespace fusewright::runtime {
namespace {

using Inputs = absl::InlinedVector<const Argument*, 16>;

const Argument& valueOf(size_t slot, const Arguments& arguments,
                        const std::vector<std::optional<Argument>>& slots) {
  if (slot < slots.size()) {
    if (const std::optional<Argument>& value = slots[slot]) return *value;
  }
  FW_ASSERT(slot < arguments.size(), "the plan reads slot ", slot, " while it is empty");
  return arguments[slot];
}

Tensor viewed(const Tensor& tensor, const ExecutionPlan::Slot& slot) {
  return slot.view ? tensor.asStrided(slot.view->sizes, slot.view->strides) : tensor;
}

// As the kernel's signature describes them. A launch needs only their addresses.
Arguments viewed(const Inputs& inputs, const ExecutionPlan::Step& step) {
  Arguments arguments;
  arguments.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]->isTensor()) {
      arguments.emplace_back(
          viewed(inputs[i]->tensor(), std::get<ExecutionPlan::Slot>(step.inputs[i])));
    } else {
      arguments.push_back(*inputs[i]);
    }
  }
  return arguments;
}

}  // namespace

auto PreparedPlan::inputsOf(size_t step, const Arguments& arguments, const Slots& slots) const {
  Inputs inputs;
  auto number = steps_[step].numbers.begin();
  for (const ExecutionPlan::Source& source : plan_.steps[step].inputs) {
    const auto* slot = std::get_if<ExecutionPlan::Slot>(&source);
    inputs.push_back(slot != nullptr ? &valueOf(slot->index, arguments, slots) : &*number++);
  }
  return inputs;
}

PreparedPlan::PreparedPlan(ExecutionPlan plan, const Arguments& arguments, const Gpu* gpu,
                           KernelStore& store)
    : plan_(std::move(plan)), gpu_(gpu), steps_(plan_.steps.size()) {
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (const ExecutionPlan::Source& source : plan_.steps[i].inputs) {
      if (const auto* number = std::get_if<int64_t>(&source))
        steps_[i].numbers.emplace_back(*number);
    }
  }
  const std::vector<Bindings> bindings = bindSteps(arguments);
  std::vector<const CudaSource*> sources;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const kir::Kernel& kernel = *plan_.steps[i].kernel;
    // The dumps come first: they show why a kernel does not fit.
    sources.push_back(&store.add(plan_.steps[i].kernel, bindings[i]));
    steps_[i].config = kir::launchConfig(kernel, bindings[i], kernel.target);
    if (gpu != nullptr && gpu->target != kernel.target) {
      kir::launchConfig(kernel, bindings[i], gpu->target);
    }
  }
  if (gpu == nullptr) return;
  store.load(sources, *gpu);
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Module& module = store.moduleFor(*sources[i], *gpu, steps_[i].config.threads());
    steps_[i].launcher.emplace(*plan_.steps[i].kernel, *sources[i], module, bindings[i],
                               steps_[i].config);
  }
}

// Walks the plan with stand-ins for the intermediates: aligned and apart, as the real ones will be,
// at addresses that no process has.
std::vector<Bindings> PreparedPlan::bindSteps(const Arguments& arguments) const {
  const auto tensor = std::ranges::find_if(arguments, &Argument::isTensor);
  const int device = tensor == arguments.end() ? Tensor::kHost : tensor->tensor().device();
  int64_t next_address = int64_t{1} << 60;
  Slots slots(plan_.slot_count);
  std::vector<Bindings> bindings;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Signature& signature = plan_.steps[i].kernel->signature;
    const Arguments inputs = viewed(inputsOf(i, arguments, slots), plan_.steps[i]);
    const Bindings& bound = bindings.emplace_back(bindArguments(signature, inputs));
    for (size_t k = 0; k < signature.outputs.size(); ++k) {
      const Signature::Output& output = signature.outputs[k];
      const Tensor stand_in = output.updates ? inputs[*output.updates].tensor()
                                             : Tensor(std::bit_cast<void*>(next_address),
                                                      output.dtype, evaluate(output.sizes, bound),
                                                      evaluate(output.strides, bound), device);
      next_address += roundUp(stand_in.spanBytes(), kMaxVectorBytes);
      slots.at(plan_.steps[i].outputs.at(k)) = stand_in;
    }
  }
  return bindings;
}

std::vector<Tensor> PreparedPlan::runStep(size_t step, const Arguments& arguments,
                                          const Slots& slots, CUstream stream) const {
  const kir::Kernel& kernel = *plan_.steps[step].kernel;
  if (dumpEnabled(Dump::Launch)) {
    dump(str(kernel.name, " on ", gpu_ != nullptr ? gpu_->target.name : "the simulator", ": ",
             steps_[step].config));
  }
  const Inputs inputs = inputsOf(step, arguments, slots);
  const std::optional<Launcher>& launcher = steps_[step].launcher;
  return launcher ? launcher->launch({inputs.data(), inputs.size()}, {*gpu_, stream})
                  : simulate(kernel, viewed(inputs, plan_.steps[step]));
}

std::vector<Tensor> PreparedPlan::run(const Arguments& arguments, CUstream stream) const {
  if (steps_.size() == 1 && std::ranges::equal(plan_.steps[0].outputs, plan_.outputs, {}, {},
                                               &ExecutionPlan::Slot::index)) {
    std::vector<Tensor> outputs = runStep(0, arguments, {}, stream);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::optional<ExecutionPlan::View>& view = plan_.outputs[i].view;
      if (view && (view->sizes != outputs[i].sizes() || view->strides != outputs[i].strides()))
        outputs[i] = viewed(outputs[i], plan_.outputs[i]);
    }
    return outputs;
  }
  Slots slots(plan_.slot_count);
  for (size_t i = 0; i < steps_.size(); ++i) {
    const ExecutionPlan::Step& step = plan_.steps[i];
    std::vector<Tensor> results = runStep(i, arguments, slots, stream);
    for (size_t k = 0; k < results.size(); ++k) slots[step.outputs[k]] = std::move(results[k]);
    for (size_t slot : step.released) slots[slot].reset();
  }
  std::vector<Tensor> outputs;
  outputs.reserve(plan_.outputs.size());
  for (const ExecutionPlan::Slot& slot : plan_.outputs) {
    outputs.push_back(viewed(valueOf(slot.index, arguments, slots).tensor(), slot));
  }
  return outputs;
}

}  // namespace fusewright::runtime
