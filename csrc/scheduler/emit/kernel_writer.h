// The fusion that one kernel is written as: its inputs and outputs, and its own names for sizes and
// scalars. Each input is added where it is first asked for, so equal kernels get equal fusions.
#pragma once

#include "plan/range_plan.h"
#include "scheduler/stage/bound_fusion.h"
#include "scheduler/stage/stage.h"

namespace fusewright {

// From an output to the input that it overwrites.
using Updates = std::unordered_map<const TensorView*, const TensorView*>;

// What to pass for one input of a kernel, in the terms of the original fusion.
struct KernelInput {
  const TensorView* tensor = nullptr;
  // The sizes and strides to view it with; without them, its span is passed flat.
  std::optional<std::array<std::vector<Expr>, 2>> view = std::nullopt;
  Scalar scalar = 0;  // if there is no tensor

  SymbolicValue value(const BoundFusion& bound) const;
};

class KernelWriter {
 public:
  // Every load of an overwritten input must address it as the store does.
  KernelWriter(const BoundFusion& bound, const Updates& updates) : bound(bound), updates(updates) {}

  // An input through which `value` is passed at run time.
  Expr addSize(const Expr& value, Expr::Role role = Expr::Role::Size);
  Scalar addScalar(const Scalar& value);
  // From the terms of the original fusion. `at` gives the coordinates.
  Expr rename(const Expr& expr, Substitution at);
  // For a Scalar node. `place` takes an integer expression to the terms of this fusion.
  Operand operandFor(const Scalar& scalar, const std::function<Expr(const Expr&)>& place);
  // Flat, unless `define` gives its layout.
  TensorView* inputFor(const KernelInput& passed, const std::function<TensorView*()>& define = {});
  // For a node that is neither a load nor a scalar. Gives its first result.
  TensorView* defineNode(const Stage::Node& node, std::vector<Operand> operands,
                         const std::vector<Expr>& sizes, const std::vector<IterType>& kinds = {});

  // Once all is written: each copy or cast of a labelled tensor gets that label too.
  void labelCopies();

  const BoundFusion& bound;
  const Updates& updates;
  Fusion fusion;
  std::vector<KernelInput> inputs;  // one for each of the fusion's

 private:
  void takeLabel(TensorView* tensor, const TensorView* original) const;

  std::unordered_map<Expr, Expr> sizes_;
  std::unordered_map<Scalar::Key, Scalar> scalars_;  // by those of the original
  std::unordered_map<const TensorView*, TensorView*> tensors_;
};

}  // namespace fusewright
