// A fixture for tests that define a graph and leave its schedule to FusionExecutorCache.
#pragma once

#include <fusewright.h>
#include <gmock/gmock.h>

#include <functional>
#include <limits>
#include <source_location>

namespace fusewright::test {

using Values = std::vector<double>;

class AutomaticTest : public ::testing::Test {
 protected:
  using Place = std::source_location;
  static constexpr double kInf = std::numeric_limits<double>::infinity();
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  // Each adds an input to `fusion` and its value to `arguments`. Strides are symbolic, and so are
  // sizes but for those of 1.
  TensorView* input(const Tensor& value);
  TensorView* input(const Shape& sizes, const Values& values, DataType dtype = DataType::Float);
  TensorView* list(const Values& values, DataType dtype = DataType::Float);
  TensorView* randomInput(const Shape& sizes, DataType dtype = DataType::Float);
  // 0, 1, 2, ... in row-major order.
  TensorView* counting(const Shape& sizes, DataType dtype = DataType::Float);
  Scalar scalarInput(const Number& value);

  // The same data whichever tests ran before.
  Tensor randomTensor(const Shape& sizes, DataType dtype = DataType::Float);
  const Tensor& argumentOf(const TensorView* input) const;

  // These are checked when the test ends, all in one run, so that kernels compile together.
  // Equality is exact and tells the two zeros apart.
  void expectValues(TensorView* tensor, const Values& values, Place place = Place::current());
  void expectTensor(TensorView* tensor, const Shape& sizes, const Values& values,
                    Place place = Place::current());
  // Within `tolerance` times the larger of a value's magnitude and `scale`.
  void expectNear(TensorView* tensor, const Values& values, double tolerance = 1e-5,
                  double scale = 0, Place place = Place::current());

  // A copy of the fusion with these outputs added.
  FusionExecutorCache cacheFor(const std::vector<TensorView*>& outputs,
                               const LowerOptions& options = {}) const;
  Tensor compute(TensorView* tensor) const;

  // Runs it and holds the outputs against the reference evaluator.
  static std::vector<Tensor> validate(FusionExecutorCache& cache, const Arguments& inputs);
  // With `arguments`, and then with each of `later_calls`.
  void validate(const std::vector<TensorView*>& outputs,
                const std::vector<Arguments>& later_calls = {}) const;

  // The message of the Error that `action` throws.
  static std::string errorOf(const std::function<void()>& action);

  void TearDown() override;

  Fusion fusion;
  FusionGuard guard{&fusion};
  Arguments arguments;

 private:
  struct Expectation {
    TensorView* tensor;
    std::optional<Shape> sizes;
    Values values;
    double tolerance;
    double scale;
    Place place;
  };

  static void check(const Expectation& expected, const Tensor& actual);

  std::vector<Expectation> expectations_;
  uint64_t next_seed_ = 1;
};

}  // namespace fusewright::test
