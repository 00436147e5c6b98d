#include "ir/precision.h"

#include <algorithm>
#include <ranges>

#include "ir/operands.h"

namespace fusewright {

namespace {

bool flushesTinyValues(DataType type) {
  return type == DataType::Float8_e4m3fn || type == DataType::Float8_e5m2;
}

bool onlySelects(const Operation& operation) {
  return operation.kind == Operation::Kind::Move ||
         (operation.kind == Operation::Kind::Pointwise &&
          (operation.opcode == Opcode::Minimum || operation.opcode == Opcode::Maximum));
}

bool hasHalfOperands(const Operation& operation) {
  return std::ranges::all_of(tensorsReadBy(operation),
                             [](const TensorView* each) { return isHalfType(each->dtype()); });
}

}  // namespace

Precision::Precision(const Fusion& fusion)
    : needs_exact_(fusion.tensorCount()), is_only_quantized_(fusion.tensorCount(), true) {
  const std::vector<Operation*> operations = fusion.operations();
  for (const Fusion::Output& output : fusion.outputs()) {
    needs_exact_[output.tensor->id()] = !isHalfType(output.tensor->dtype());
    is_only_quantized_[output.tensor->id()] = false;
  }
  std::vector<bool> is_term_of_matmul(fusion.tensorCount());
  const auto isStep = [](const Merge::Step& step) {
    return step.opcode && info(*step.opcode).continuity == Continuity::Steps;
  };
  for (const Operation* operation : std::views::reverse(operations)) {
    const TensorView* result = operation->outputs[0];
    const bool quantizes = onlySelects(*operation) &&
                           (flushesTinyValues(result->dtype()) || is_only_quantized_[result->id()]);
    for (const TensorView* source : tensorsReadBy(*operation)) {
      if (!quantizes || !isFloating(result->dtype())) is_only_quantized_[source->id()] = false;
    }
    if (operation->role == Operation::Role::SumOfMatmul)
      is_term_of_matmul[operation->operands[0].tensor->id()] = true;
    // What becomes of these operands cannot be seen from here. A product counts as the call to a
    // library that it stands for, or one float statistic would make a whole network exact.
    if (operation->kind == Operation::Kind::External || operation->kind == Operation::Kind::Carry ||
        operation->scatters() || (is_term_of_matmul[result->id()] && hasHalfOperands(*operation))) {
      for (const TensorView* source : tensorsReadBy(*operation)) {
        if (!isHalfType(source->dtype())) needs_exact_[source->id()] = true;
      }
      continue;
    }
    const bool has_steps =
        !isFloating(result->dtype()) ||
        (operation->kind == Operation::Kind::Pointwise &&
         info(operation->opcode).continuity == Continuity::Steps) ||
        (operation->kind == Operation::Kind::Reduce && findsPosition(operation->combiner)) ||
        (operation->merge && std::ranges::any_of(operation->merge->steps, isStep));
    for (const TensorView* source : tensorsReadBy(*operation)) {
      if (has_steps || !hidesErrors(*operation)) needs_exact_[source->id()] = true;
    }
  }
}

bool Precision::mayApproximate(const Operation& operation) const {
  if (operation.approximate || operation.kind != Operation::Kind::Pointwise ||
      operation.opcode != Opcode::Div)
    return hidesErrors(operation);
  return is_only_quantized_[operation.outputs[0]->id()];
}

bool Precision::hidesErrors(const Operation& operation) const {
  if (operation.approximate) return *operation.approximate;
  return std::ranges::none_of(operation.outputs,
                              [&](const TensorView* output) { return needs_exact_[output->id()]; });
}

}  // namespace fusewright
