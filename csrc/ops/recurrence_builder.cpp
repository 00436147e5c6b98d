#include "ops/recurrence_builder.h"

#include "base/error.h"
#include "ops/pointwise.h"

namespace fusewright {

RecurrenceBuilder::RecurrenceBuilder(Fusion* fusion, const Expr& length)
    : fusion_(fusion),
      steps_{Expr::symbol(str("step", fusion->tensorCount()), Expr::Role::Index), length} {}

TensorView* RecurrenceBuilder::state(TensorView* initial) const {
  return define(Operation::Kind::State, "state", initial->sizes(), {whole(initial)});
}

TensorView* RecurrenceBuilder::stepOf(TensorView* sequence) const {
  fusion_->requireEqual(steps_.length, sequence->size(0),
                        str("recurrence: the first axis of the sequence ", describe(sequence),
                            " must be as long as there are steps"));
  std::vector<Expr> sizes = sequence->sizes();
  sizes.erase(sizes.begin());
  AccessMap map = AccessMap::identity(sizes.size());
  map.coordinates.insert(map.coordinates.begin(), steps_.index);
  return define(Operation::Kind::Move, "step", sizes, {{sequence, map}});
}

TensorView* RecurrenceBuilder::nextValue(const TensorView* state, TensorView* next,
                                         size_t number) const {
  const std::string what =
      str("recurrence: state ", number, " and its next value ", describe(next));
  FW_CHECK(next->dtype() == state->dtype() && next->rank() == state->rank(), what,
           " must have one type and shape, but are ", state->dtype(), state->sizes(), " and ",
           next->dtype(), next->sizes(), "; cast or expand one of them");
  for (int64_t axis = 0; axis < state->rank(); ++axis)
    fusion_->requireEqual(state->size(axis), next->size(axis),
                          str(what, " must be equal in axis ", axis));
  // States are overwritten one after another, so one that becomes another is copied first.
  return next->definition()->kind == Operation::Kind::State ? set(next) : next;
}

TensorView* RecurrenceBuilder::stack(TensorView* output) const {
  std::vector<Expr> sizes = output->sizes();
  sizes.insert(sizes.begin(), steps_.length);
  AccessMap map = AccessMap::identity(sizes.size());
  map.coordinates.erase(map.coordinates.begin());
  return define(Operation::Kind::Stack, "stack", sizes, {{output, map}});
}

TensorView* RecurrenceBuilder::carry(TensorView* state, TensorView* next) const {
  return define(Operation::Kind::Carry, "carry", state->sizes(), {whole(next), whole(state)});
}

TensorView* RecurrenceBuilder::define(Operation::Kind kind, const char* name,
                                      const std::vector<Expr>& sizes,
                                      std::vector<Operand> operands) const {
  const DataType type = operands[0].tensor->dtype();
  Operation operation{.kind = kind,
                      .name = name,
                      .operands = std::move(operands),
                      .steps = steps_,
                      .domain = Domain(fusion_, sizes, {})};
  return fusion_->define(std::move(operation), {type})->outputs[0];
}

}  // namespace fusewright
