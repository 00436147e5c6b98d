#include "runtime/step_bindings.h"

#include <bit>

#include "base/arithmetic.h"
#include "runtime/slots.h"

namespace fusewright {

// Walks the plan with stand-ins for the intermediates: aligned and apart, as the real ones will be,
// at addresses that no process has.
std::vector<Bindings> bindSteps(const ExecutionPlan& plan, const Arguments& arguments) {
  int64_t next_address = int64_t{1} << 60;
  const auto standIn = [&](DataType dtype, const Shape& sizes, const Shape& strides) {
    Tensor tensor(std::bit_cast<void*>(next_address), dtype, sizes, strides);
    next_address += roundUp(tensor.spanBytes(), kMaxVectorBytes);
    return tensor;
  };
  runtime::Slots slots(plan, arguments);
  std::vector<Bindings> bindings;
  for (const ExecutionPlan::Step& step : plan.steps) {
    Bindings& bound = bindings.emplace_back();
    if (!step.kernel) {
      for (size_t k = 0; k < step.outputs.size(); ++k) {
        if (k == 0 && step.external && step.external->overwrites) {
          slots.fill(step.outputs[k], slots.inputsOf(step)[*step.external->overwrites].tensor());
          continue;
        }
        const Tensor& result = step.results().at(k);
        slots.fill(step.outputs[k], standIn(result.dtype(), result.sizes(), result.strides()));
      }
      continue;
    }
    for (const auto& [slot, layout] : step.begins)
      slots.fill(slot, standIn(layout.dtype(), layout.sizes(), layout.strides()));
    const Signature& signature = step.kernel->signature;
    const Arguments inputs = slots.inputsOf(step);
    bound = bindArguments(signature, inputs);
    for (size_t k = 0; k < signature.outputs.size(); ++k) {
      const Signature::Output& output = signature.outputs[k];
      slots.fill(step.outputs.at(k), output.updates
                                         ? inputs[*output.updates].tensor()
                                         : standIn(output.dtype, evaluate(output.sizes, bound),
                                                   evaluate(output.strides, bound)));
    }
  }
  return bindings;
}

}  // namespace fusewright
