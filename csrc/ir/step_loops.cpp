#include "ir/step_loops.h"

#include "base/error.h"

namespace fusewright {

StepLoops::StepLoops(const Fusion& fusion, const std::vector<Operation*>& operations) {
  const auto refuseUse = [](const TensorView* tensor, const std::string& use) {
    throw Error(str(describe(tensor), " has a value for each step of a recurrence, so it cannot ",
                    use, "; return it from the body, and use what the recurrence gives"));
  };
  std::unordered_map<Expr, size_t> numbers;
  for (Operation* operation : operations) {
    const bool is_state = operation->kind == Operation::Kind::State;
    const Steps* steps = operation->steps && !is_state ? &*operation->steps : nullptr;
    for (const Operand& operand : operation->operands) {
      const Steps* theirs = operand.tensor != nullptr ? loopOf(operand.tensor) : nullptr;
      if (theirs == nullptr) continue;
      if (operation->kind == Operation::Kind::External)
        refuseUse(operand.tensor, str("go to the external step '", operation->name, "'"));
      if (operation->scatters() || operation->runsAlongAxis())
        refuseUse(operand.tensor, "go to " + operation->name);
      if (is_state || (steps != nullptr && steps->index != theirs->index))
        refuseUse(operand.tensor, "be used in another one, and recurrences do not nest");
      steps = theirs;
    }
    if (steps == nullptr) continue;
    around_.emplace(operation, steps);
    const auto [number, is_new] = numbers.emplace(steps->index, loops_.size());
    if (is_new) loops_.emplace_back();
    loops_[number->second].push_back(operation);
  }
  for (const Fusion::Output& output : fusion.outputs()) {
    if (varies(output.tensor)) refuseUse(output.tensor, "be an output");
  }
}

const Steps* StepLoops::around(const Operation* operation) const {
  const auto found = around_.find(operation);
  return found == around_.end() ? nullptr : found->second;
}

const Steps* StepLoops::loopOf(const TensorView* tensor) const {
  const Operation* definition = tensor->definition();
  if (definition->kind == Operation::Kind::State && definition->steps) return &*definition->steps;
  return definition->boundsRecurrence() ? nullptr : around(definition);
}

}  // namespace fusewright
