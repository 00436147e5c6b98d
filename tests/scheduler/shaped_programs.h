// Simple programs over a shape, an axis, a layout and a type that are drawn at random.
#pragma once

#include <fusewright.h>

#include "random/draft.h"

namespace fusewright::test {

class ShapedProgram {
 public:
  // The first kinds are ordinary memory-bound work. The others try a strategy's corners.
  static constexpr int kOrdinaryKinds = 12;
  static constexpr int kKinds = 22;
  // With scans, scatters, sorts and windows after those.
  static constexpr int kAllKinds = kKinds + 9;

  // Its main input has between `fewest` and four times as many elements.
  ShapedProgram(int kind, uint64_t seed, int64_t fewest, bool is_symbolic);

  // For `shape`, which may be changed if the program is symbolic.
  Arguments randomArguments() const;
  Arguments argumentsWithoutData() const;
  std::string describe() const;

  Fusion fusion;
  Shape shape;
  int64_t axis = 0;

 private:
  void define(TensorView* x, TensorView* y, TensorView* along);
  std::vector<Tensor> layouts() const;

  int kind_;
  DataType dtype_ = DataType::Float;
  Shape order_;  // of the main input's axes in memory
};

}  // namespace fusewright::test
