#include "scheduler/emit/kernel_writer.h"

#include "base/text.h"
#include "ops/define.h"

namespace fusewright {

SymbolicValue KernelInput::value(const BoundFusion& bound) const {
  if (tensor == nullptr) return {.number = scalar.dtype() == DataType::Int64 ? Expr(scalar) : 0};
  return {.dtype = tensor->dtype(),
          .sizes = view ? (*view)[0] : bound.sizesOf(tensor),
          .strides = view ? (*view)[1] : bound.stridesOf(tensor),
          .misalignment = bound.misalignmentOf(tensor),
          .is_flat = !view};
}

Expr KernelWriter::addSize(const Expr& value, Expr::Role role) {
  const Expr symbol = Expr::symbol(str("n", inputs.size()), role);
  fusion.addInput(Scalar(symbol));
  inputs.push_back({.scalar = value});
  return symbol;
}

Scalar KernelWriter::addScalar(const Scalar& value) {
  if (const auto known = scalars_.find(value.key()); known != scalars_.end()) return known->second;
  const Scalar scalar = fusion.defineScalar(value.dtype());
  fusion.addInput(scalar);
  inputs.push_back({.scalar = value});
  return scalars_.emplace(value.key(), scalar).first->second;
}

Expr KernelWriter::rename(const Expr& expr, Substitution at) {
  for (const Expr& symbol : symbolsOf(expr)) {
    if (symbol.varies()) continue;
    if (!sizes_.contains(symbol))
      sizes_[symbol] =
          addSize(symbol, symbol.plainlyNonNegative() ? Expr::Role::Size : Expr::Role::Integer);
    at.emplace(symbol, sizes_.at(symbol));
  }
  return substitute(expr, at);
}

Operand KernelWriter::operandFor(const Scalar& scalar,
                                 const std::function<Expr(const Expr&)>& place) {
  if (scalar.asExpr() != nullptr) return {.scalar = place(*scalar.asExpr())};
  return {.scalar = scalar.asParameter() != nullptr ? addScalar(scalar) : scalar};
}

TensorView* KernelWriter::inputFor(const KernelInput& passed,
                                   const std::function<TensorView*()>& define) {
  TensorView*& input = tensors_[passed.tensor];
  if (input != nullptr) return input;
  input = define ? define() : fusion.defineInput({-1}, passed.tensor->dtype(), /*contiguous=*/true);
  takeLabel(input, passed.tensor);
  fusion.addInput(input);
  inputs.push_back(passed);
  return input;
}

TensorView* KernelWriter::defineNode(const Stage::Node& node, std::vector<Operand> operands,
                                     const std::vector<Expr>& sizes,
                                     const std::vector<IterType>& kinds) {
  if (node.operation == nullptr) {
    return defineMove(&fusion, node.kind == Stage::Node::Kind::Cast ? "cast" : "select", sizes,
                      std::move(operands), node.dtype);
  }
  Operation operation = node.operation->withoutGraph();
  operation.operands = std::move(operands);
  operation.approximate = node.approximate;
  operation.domain = Domain(&fusion, sizes, kinds);
  std::vector<DataType> types;
  for (const TensorView* output : node.operation->outputs)
    types.push_back(operation.runsAlongAxis() ? output->dtype() : computeType(output->dtype()));
  if (operation.runsAlongAxis()) operation.along = sizes.size() - 1;
  const std::vector<TensorView*>& results = fusion.define(std::move(operation), types)->outputs;
  for (size_t i = 0; i < results.size(); ++i) takeLabel(results[i], node.operation->outputs[i]);
  return results[0];
}

// A strategy's own intermediates have labels too, which would keep equal kernels apart.
void KernelWriter::takeLabel(TensorView* tensor, const TensorView* original) const {
  if (original->fusion() == &bound.fusion()) tensor->setLabel(original->label());
}

void KernelWriter::labelCopies() {
  for (const Operation* operation : fusion.operations()) {
    if (operation->kind != Operation::Kind::Move || !operation->outputs[0]->label().empty())
      continue;
    if (const TensorView* source = operation->operands[0].tensor)
      operation->outputs[0]->setLabel(source->label());
  }
}

}  // namespace fusewright
