// Bounds on a random graph's values and on their rounding errors.
//
// Inputs are small integers, so most results are exact in any order of evaluation and must match
// the reference exactly. A program whose result would be too blurred to judge is not made.
#pragma once

#include <map>

#include "ir/fusion.h"

namespace fusewright::fuzz {

struct Accuracy {
  double magnitude = 0;
  double error = 0;  // 0 means an exact integer
};

class AccuracyModel {
 public:
  // Keeps the reference.
  explicit AccuracyModel(const Bindings& bindings) : bindings_(bindings) {}

  // For an unscheduled tensor. Throws an Error if it cannot be judged sharply.
  Accuracy of(const TensorView* tensor);

 private:
  Accuracy ofOperand(const Operand& operand, const Operation& operation);
  Accuracy ofResult(const TensorView* tensor);

  const Bindings& bindings_;
  std::map<const TensorView*, Accuracy> known_;
};

}  // namespace fusewright::fuzz
