// Defines the operations at the edges of one recurrence.
#pragma once

#include <vector>

#include "ir/fusion.h"

namespace fusewright {

class RecurrenceBuilder {
 public:
  RecurrenceBuilder(Fusion* fusion, const Expr& length);

  const Steps& steps() const { return steps_; }
  TensorView* state(TensorView* initial) const;
  TensorView* stepOf(TensorView* sequence) const;
  // Checks that `next` can follow state number `number`, and gives what to carry.
  TensorView* nextValue(const TensorView* state, TensorView* next, size_t number) const;
  // These come after the whole body.
  TensorView* stack(TensorView* output) const;
  TensorView* carry(TensorView* state, TensorView* next) const;

 private:
  TensorView* define(Operation::Kind kind, const char* name, const std::vector<Expr>& sizes,
                     std::vector<Operand> operands) const;

  Fusion* fusion_;
  Steps steps_;
};

}  // namespace fusewright
