// Where a kernel may use approximate instructions.
#pragma once

#include <vector>

#include "ir/fusion.h"

namespace fusewright {

class Precision {
 public:
  explicit Precision(const Fusion& fusion);

  // Whether a few units of float error vanish: the value reaches outputs only through continuous
  // operations and a rounding to 16 bits. An operation's own `approximate` overrides that.
  // A division is exact but for tiny quotients, which it may get wrong only on the way to 8 bits.
  bool mayApproximate(const Operation& operation) const;

 private:
  bool hidesErrors(const Operation& operation) const;

  // By tensor id.
  std::vector<bool> needs_exact_;
  std::vector<bool> is_only_quantized_;  // it is moved, clamped and rounded to 8 bits, and no more
};

}  // namespace fusewright
