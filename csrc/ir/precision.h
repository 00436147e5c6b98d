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
  bool mayApproximate(const Operation& operation) const;

 private:
  std::vector<bool> needs_exact_;  // by tensor id
};

}  // namespace fusewright
