#include "device_lower/front/precision.h"

#include <algorithm>
#include <ranges>

namespace fusewright {

Precision::Precision(const Fusion& fusion)
    : stays_wide_(fusion.tensorCount()), needs_exact_(fusion.tensorCount()) {
  const std::vector<Operation*> operations = fusion.operations();
  for (const Operation* operation : operations) {
    const bool computes =
        operation->kind == Operation::Kind::Pointwise || operation->kind == Operation::Kind::Reduce;
    for (const TensorView* output : operation->outputs) {
      const bool passes_wide_on =
          std::ranges::any_of(operation->operands, [&](const Operand& operand) {
            return operand.tensor != nullptr && operand.tensor->dtype() == output->dtype() &&
                   stays_wide_[operand.tensor->id()];
          });
      stays_wide_[output->id()] = isHalfType(output->dtype()) &&
                                  output->getMemoryType() == MemoryType::Local &&
                                  (computes || passes_wide_on);
    }
  }
  for (const Fusion::Output& output : fusion.outputs()) {
    needs_exact_[output.tensor->id()] = !isHalfType(output.tensor->dtype());
  }
  for (const Operation* operation : std::views::reverse(operations)) {
    const DataType type = operation->outputs[0]->dtype();
    const bool has_steps =
        !isFloating(type) ||
        (operation->kind == Operation::Kind::Pointwise &&
         info(operation->opcode).continuity == Continuity::Steps) ||
        (operation->kind == Operation::Kind::Reduce && operation->combiner >= Combiner::ArgMax);
    for (const Operand& operand : operation->operands) {
      if (operand.tensor != nullptr && (has_steps || !mayApproximate(*operation)))
        needs_exact_[operand.tensor->id()] = true;
    }
  }
}

bool Precision::mayApproximate(const Operation& operation) const {
  return std::ranges::none_of(operation.outputs,
                              [&](const TensorView* output) { return needs_exact_[output->id()]; });
}

}  // namespace fusewright
