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

TensorView* KernelWriter::inputFor(const KernelInput& passed,
                                   const std::function<TensorView*()>& define) {
  TensorView*& input = tensors_[passed.tensor];
  if (input != nullptr) return input;
  input = define ? define() : fusion.defineInput({-1}, passed.tensor->dtype(), /*contiguous=*/true);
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
    types.push_back(computeType(output->dtype()));
  return fusion.define(std::move(operation), types)->outputs[0];
}

}  // namespace fusewright
