// How far a correct kernel's real output may lie from the reference's.
//
// A fixed absolute tolerance would pass any softmax of a wide row, and a fixed relative one would
// fail a sum that cancels. So the allowance for an element is the total of:
//   - one unit in the last place of the output's type;
//   - `noise` times the element's magnitude, and times the median magnitude, where `noise` is the
//     relative error that the operations behind the output can gather, given their types and the
//     lengths of their reductions;
//   - twice what the element moves by when the real inputs are disturbed by `noise`.
// An output that is only moved from the inputs has no allowance.
#pragma once

#include <vector>

#include "ir/fusion.h"

namespace fusewright::runtime {

class Tolerance {
 public:
  // Keeps references. `inputs` are on the host, and `expected` is the reference's value of output
  // number `output`.
  Tolerance(const Fusion& fusion, const Arguments& inputs, size_t output, const Tensor& expected);

  // Runs the reference on disturbed inputs only if the error is too large without that term.
  bool allows(int64_t position, double error);
  double at(int64_t position) const;

 private:
  void measureSensitivity();

  const Fusion& fusion_;
  const Arguments& inputs_;
  size_t output_;
  const Tensor& expected_;
  double noise_ = 0;
  double median_ = 0;
  std::vector<double> sensitivity_;  // for each element; empty until measured
};

}  // namespace fusewright::runtime
