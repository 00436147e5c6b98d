// The interpreter trusts a plan's numbers, so those of a file are checked first.

#include "base/error.h"
#include "saved/format.h"

namespace fusewright::saved {
namespace {

void checkBelow(size_t number, size_t count, const char* what) {
  FW_CHECK(number < count, "there is no ", what, " ", number);
}

void checkBelow(const std::optional<size_t>& number, size_t count, const char* what) {
  if (number) checkBelow(*number, count, what);
}

template <class T>
void checkBelow(const std::vector<T>& numbers, size_t count, const char* what) {
  for (const T& number : numbers) checkBelow(number, count, what);
}

void checkCount(size_t count, size_t expected, const char* what) {
  FW_CHECK(count == expected, "there are ", count, " ", what, " in the place of ", expected);
}

void checkSignature(const Signature& signature) {
  for (const Signature::Input& input : signature.inputs) {
    checkCount(input.strides.size(), input.sizes.size(), "strides");
  }
  for (const Expr& division : signature.divisions)
    FW_CHECK(division.isDivision(), "a division is none");
  for (const size_t changed : signature.changedInputs()) {
    checkBelow(changed, signature.inputs.size(), "input");
    FW_CHECK(signature.inputs[changed].is_tensor, "a number is overwritten");
  }
}

void checkKernel(const KernelRecord& kernel, size_t binaries) {
  const Signature& signature = kernel.signature;
  checkBelow(kernel.binary, binaries, "binary");
  checkSignature(signature);
  for (const kir::Buffer& buffer : kernel.buffers) {
    checkBelow(buffer.input, signature.inputs.size(), "input");
    checkBelow(buffer.output, signature.outputs.size(), "output");
  }
  for (const kir::TensorMap& map : kernel.tensor_maps) {
    checkBelow(map.buffer, kernel.buffers.size(), "buffer");
    FW_CHECK(kernel.buffers[map.buffer].input, "a tensor map has no input");
  }
  for (const CudaParameter& parameter : kernel.parameters) {
    using enum CudaParameter::Kind;
    if (parameter.kind == Buffer) checkBelow(parameter.id, kernel.buffers.size(), "buffer");
    if (parameter.kind == Scalar) checkBelow(parameter.id, signature.inputs.size(), "input");
    if (parameter.kind == TensorMap) checkBelow(parameter.id, kernel.tensor_maps.size(), "map");
  }
}

void checkArguments(const LibraryArgument::List& arguments, size_t tensors) {
  for (const auto& [value, is_optional] : arguments) {
    if (const auto* list = std::get_if<LibraryArgument::List>(&value))
      checkArguments(*list, tensors);
    if (const auto* view = std::get_if<LibraryArgument::View>(&value))
      checkBelow(view->tensor, tensors, "tensor");
    if (const auto* handle = std::get_if<LibraryArgument::Handle>(&value))
      checkBelow(handle->tensor, tensors, "tensor");
  }
}

void checkStep(const StepRecord& step, const PlanRecord& plan, const TargetRecord& target) {
  checkBelow(step.values.inputs, plan.values.size(), "value");
  checkBelow(step.values.results, plan.values.size(), "value");
  checkCount(step.values.inputs.size(), step.inputs.size(), "inputs");
  checkCount(step.values.offsets.size(), step.wholes.size(), "offsets");
  checkBelow(step.overwrites, step.inputs.size(), "input");
  if (step.kernel) {
    checkBelow(step.kernel, target.kernels.size(), "kernel");
    const Signature& signature = target.kernels[*step.kernel].signature;
    checkCount(step.inputs.size(), signature.inputs.size(), "inputs");
    checkCount(step.outputs.size(), signature.outputs.size(), "outputs");
    return;
  }
  checkCount(step.values.results.size(), step.outputs.size(), "results");
  checkCount(step.wholes.size() + step.begins.size(), 0, "parts");
  if (!step.values.call) return;
  checkArguments(step.values.call->arguments, step.inputs.size() + step.outputs.size());
  checkBelow(countReturnedResults(step.values.call->returns), step.outputs.size() + 1, "result");
}

void checkPlan(const PlanRecord& plan, const TargetRecord& target, const Signature& signature) {
  const size_t arguments = signature.inputs.size();
  checkBelow(arguments, plan.slots.size() + 1, "slot");
  checkCount(plan.outputs.size(), signature.outputs.size(), "outputs");
  for (const SlotRecord& slot : plan.slots) checkBelow(slot.value, plan.values.size(), "value");
  std::vector<bool> is_filled(arguments, true);
  is_filled.resize(plan.slots.size());
  const auto read = [&](const std::optional<size_t>& slot) {
    checkBelow(slot, plan.slots.size(), "slot");
    FW_CHECK(!slot || is_filled[*slot], "a slot is read before it is filled");
  };
  for (const StepRecord& step : plan.steps) {
    checkStep(step, plan, target);
    std::ranges::for_each(step.inputs, read);
    for (const std::vector<size_t>* slots : {&step.begins, &step.outputs}) {
      checkBelow(*slots, plan.slots.size(), "slot");
      for (const size_t slot : *slots) {
        FW_CHECK(slot >= arguments && plan.slots[slot].value, "slot ", slot, " cannot be filled");
        is_filled[slot] = true;
      }
    }
    std::ranges::for_each(step.wholes, read);
  }
  for (const auto& [slot, value] : plan.outputs) {
    read(slot);
    checkBelow(value, plan.values.size(), "value");
  }
}

}  // namespace

void checkReferences(const ProgramRecord& program) {
  const Signature& signature = program.signature;
  checkSignature(signature);
  checkBelow(program.weights.size(), signature.inputs.size() + 1, "weight");
  checkBelow(program.returned, signature.outputs.size(), "output");
  FW_CHECK(!program.targets.empty(), "it has no target");
  for (const TargetRecord& target : program.targets) {
    FW_CHECK(target.sm_count > 0 && target.sm_count < 1 << 20, "a GPU has ", target.sm_count,
             " SMs");
    for (const KernelRecord& kernel : target.kernels) checkKernel(kernel, program.binaries.size());
    for (const PlanRecord& plan : target.plans) checkPlan(plan, target, signature);
  }
}

}  // namespace fusewright::saved
