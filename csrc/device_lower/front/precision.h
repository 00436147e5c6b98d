// Where the kernel may be more, or less, exact than the graph's types say.
#pragma once

#include <vector>

#include "ir/fusion.h"

namespace fusewright {

class Precision {
 public:
  explicit Precision(const Fusion& fusion);

  // A half-typed result of arithmetic stays a float for as long as it stays in registers.
  DataType storageType(const TensorView* tensor) const {
    return stays_wide_[tensor->id()] ? DataType::Float : tensor->dtype();
  }
  // Whether a few units of float error vanish: the value reaches outputs only through continuous
  // operations and a rounding to 16 bits.
  bool mayApproximate(const Operation& operation) const;

 private:
  std::vector<bool> stays_wide_;
  std::vector<bool> needs_exact_;
};

}  // namespace fusewright
