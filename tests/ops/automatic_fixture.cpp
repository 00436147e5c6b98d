#include "ops/automatic_fixture.h"

#include <cmath>
#include <cstring>

namespace fusewright::test {

TensorView* AutomaticTest::input(const Tensor& value) {
  Shape declared = value.sizes();
  for (int64_t& size : declared) size = size == 1 ? 1 : -1;
  TensorView* tensor = makeConcreteTensor(declared, value.dtype());
  fusion.addInput(tensor);
  arguments.emplace_back(value);
  return tensor;
}

TensorView* AutomaticTest::input(const Shape& sizes, const Values& values, DataType dtype) {
  return input(Tensor::fromValues(sizes, values, dtype));
}

TensorView* AutomaticTest::list(const Values& values, DataType dtype) {
  return input({std::ssize(values)}, values, dtype);
}

TensorView* AutomaticTest::randomInput(const Shape& sizes, DataType dtype) {
  return input(randomTensor(sizes, dtype));
}

TensorView* AutomaticTest::counting(const Shape& sizes, DataType dtype) {
  const Tensor value = Tensor::empty(sizes, dtype);
  for (int64_t i = 0; i < value.numel(); ++i) value.set(i, i);
  return input(value);
}

Scalar AutomaticTest::scalarInput(const Number& value) {
  Scalar scalar = makeScalar(Scalar(value).dtype());
  fusion.addInput(scalar);
  arguments.emplace_back(value);
  return scalar;
}

Tensor AutomaticTest::randomTensor(const Shape& sizes, DataType dtype) {
  return Tensor::random(sizes, dtype, next_seed_++);
}

const Tensor& AutomaticTest::argumentOf(const TensorView* input) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* tensor = std::get_if<TensorView*>(&fusion.inputs()[i]);
    if (tensor != nullptr && *tensor == input) return arguments[i].tensor();
  }
  throw std::invalid_argument(describe(input) + " is not an input");
}

void AutomaticTest::expectValues(TensorView* tensor, const Values& values, Place place) {
  expectNear(tensor, values, 0, 0, place);
}

void AutomaticTest::expectTensor(TensorView* tensor, const Shape& sizes, const Values& values,
                                 Place place) {
  expectations_.push_back({tensor, sizes, values, 0, 0, place});
}

void AutomaticTest::expectNear(TensorView* tensor, const Values& values, double tolerance,
                               double scale, Place place) {
  expectations_.push_back({tensor, std::nullopt, values, tolerance, scale, place});
}

FusionExecutorCache AutomaticTest::cacheFor(const std::vector<TensorView*>& outputs,
                                            const LowerOptions& options) const {
  auto copy = std::make_unique<Fusion>(fusion);
  for (const TensorView* output : outputs) copy->addOutput(copy->tensor(output->id()));
  return FusionExecutorCache(std::move(copy), options);
}

Tensor AutomaticTest::compute(TensorView* tensor) const {
  return cacheFor({tensor}).run(arguments).back();
}

std::vector<Tensor> AutomaticTest::validate(FusionExecutorCache& cache, const Arguments& inputs) {
  Arguments before = inputs;
  for (const Signature::Output& output : cache.fusion()->signature().outputs) {
    if (!output.updates) continue;
    const Tensor& updated = inputs[*output.updates].tensor();
    const Tensor copy = Tensor::emptyStrided(updated.sizes(), updated.strides(), updated.dtype());
    std::memcpy(copy.data(), updated.data(), updated.spanBytes());
    before[*output.updates] = copy;
  }
  std::vector<Tensor> outputs = cache.run(inputs);
  EXPECT_NO_THROW(testValidate(cache.fusion(), outputs, before)) << cache.plan(inputs).explanation;
  return outputs;
}

void AutomaticTest::validate(const std::vector<TensorView*>& outputs,
                             const std::vector<Arguments>& later_calls) const {
  FusionExecutorCache cache = cacheFor(outputs);
  validate(cache, arguments);
  for (const Arguments& call : later_calls) validate(cache, call);
}

std::string AutomaticTest::errorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

void AutomaticTest::check(const Expectation& expected, const Tensor& actual) {
  const ::testing::ScopedTrace trace(expected.place.file_name(),
                                     static_cast<int>(expected.place.line()), "expected here");
  ASSERT_EQ(actual.sizes(), expected.sizes.value_or(actual.sizes()));
  ASSERT_EQ(actual.dtype(), expected.tensor->dtype());
  const Values values = actual.values();
  ASSERT_EQ(values.size(), expected.values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const double got = values[i];
    const double wanted = expected.values[i];
    const double allowed = expected.tolerance * std::max(std::fabs(wanted), expected.scale);
    const bool is_right = std::isnan(wanted) ? std::isnan(got)
                          : expected.tolerance == 0 || std::isinf(wanted)
                              ? got == wanted && std::signbit(got) == std::signbit(wanted)
                              : std::fabs(got - wanted) <= allowed;
    ASSERT_TRUE(is_right) << "element " << i << " is " << got << ", but should be " << wanted;
  }
}

void AutomaticTest::TearDown() {
  if (expectations_.empty()) return;
  std::vector<TensorView*> tensors;
  tensors.reserve(expectations_.size());
  for (const Expectation& expectation : expectations_) tensors.push_back(expectation.tensor);
  const std::vector<Tensor> outputs = cacheFor(tensors).run(arguments);
  for (size_t i = 0; i < tensors.size(); ++i) {
    check(expectations_[i], outputs[fusion.outputs().size() + i]);
  }
}

}  // namespace fusewright::test
