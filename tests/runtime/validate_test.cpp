// testValidate must pass what rounding explains, and nothing else.

#include <fusewright.h>
#include <gmock/gmock.h>

#include <cmath>

namespace fusewright {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Validation : public ::testing::Test {
 protected:
  TensorView* input(const Tensor& value) {
    TensorView* tensor = makeContigTensor(value.rank(), value.dtype());
    fusion.addInput(tensor);
    inputs.emplace_back(value);
    return tensor;
  }

  Tensor reference() const { return evaluateReference(fusion, inputs)[0]; }

  bool passes(const Tensor& output) const {
    try {
      testValidate(fusion, {output}, inputs);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  bool passesWith(int64_t position, const Number& value) const {
    const Tensor output = reference();
    output.set(position, value);
    return passes(output);
  }

  Fusion fusion;
  FusionGuard guard{&fusion};
  Arguments inputs;
};

TEST_F(Validation, NamesTheFirstWrongElement) {
  fusion.addOutput(neg(input(Tensor::fromValues({2, 2}, {1, 2, 3, 4}))));
  const Tensor wrong = Tensor::fromValues({2, 2}, {-1, -2, 7, 7});
  EXPECT_THAT([&] { testValidate(&fusion, {wrong}, inputs, 12, "file.cpp"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("file.cpp:12: output 0"),
                                         HasSubstr("element [1, 0] is 7, but should be -3"))));
}

TEST_F(Validation, ChecksCountShapeAndType) {
  fusion.addOutput(set(input(Tensor::fromValues({1}, {1}))));
  EXPECT_THROW(testValidate(fusion, std::vector<Tensor>{}, inputs), Error);
  EXPECT_FALSE(passes(Tensor::fromValues({1, 1}, {1})));
  EXPECT_FALSE(passes(Tensor::fromValues({1}, {1}, DataType::Double)));
  EXPECT_TRUE(passes(Tensor::fromValues({1}, {1})));
}

TEST_F(Validation, LargeIntegersAreExact) {
  fusion.addOutput(neg(input(Tensor::fromValues({1}, {-0x1p60}, DataType::Int64))));
  EXPECT_FALSE(passesWith(0, (int64_t{1} << 60) + 1));
}

TEST_F(Validation, ACopyIsExact) {
  fusion.addOutput(set(input(Tensor::fromValues({1}, {1}))));
  EXPECT_FALSE(passesWith(0, 1 + 0x1p-23));
}

TEST_F(Validation, NanAndInfinityMustMatch) {
  fusion.addOutput(log(input(Tensor::fromValues({3}, {-1, 0, 1}))));
  EXPECT_TRUE(passes(reference()));
  EXPECT_FALSE(passesWith(0, 0.0));
  EXPECT_FALSE(passesWith(1, -3e38));
  EXPECT_FALSE(passesWith(1, HUGE_VAL));
  EXPECT_FALSE(passesWith(2, std::nan("")));
}

TEST_F(Validation, DoublesAreHeldToDoublePrecision) {
  fusion.addOutput(exp(input(Tensor::fromValues({1}, {1}, DataType::Double))));
  EXPECT_TRUE(passesWith(0, std::exp(1.0) + 1e-15));
  EXPECT_FALSE(passesWith(0, std::exp(1.0) + 1e-12));
}

TEST_F(Validation, TheSmallValuesOfAWideSoftmaxCount) {
  fusion.addOutput(softmax(input(Tensor::random({1, 8192}, DataType::BFloat16, 1)), 1));
  const double value = toDouble(reference().get(5));
  EXPECT_TRUE(passesWith(5, value * (1 + 0x1p-8)));
  EXPECT_FALSE(passesWith(5, value * 1.03));
}

TEST_F(Validation, ASumMayCancelButNotLoseATerm) {
  constexpr int64_t kTerms = 20'000;
  const Tensor terms = Tensor::random({kTerms}, DataType::Float, 2);
  for (int64_t i = 0; i < kTerms / 2; ++i) terms.set(kTerms / 2 + i, -toDouble(terms.get(i)));
  fusion.addOutput(sum(input(terms), {0}));
  float total = 0;
  for (const double term : terms.values()) total += static_cast<float>(term);
  ASSERT_NE(total, 0);
  EXPECT_TRUE(passesWith(0, double{total}));
  EXPECT_FALSE(passesWith(0, 0.05));
}

TEST_F(Validation, AHalfIntermediateMayBeRoundedOrNot) {
  TensorView* x = input(Tensor::fromValues({1}, {1 + 0x1p-7}, DataType::BFloat16));
  fusion.addOutput(castOp(DataType::Float, mul(x, x)));
  EXPECT_TRUE(passesWith(0, 1 + 0x1p-6));
  EXPECT_TRUE(passesWith(0, 1 + 0x1p-6 + 0x1p-14));
  EXPECT_FALSE(passesWith(0, 1.2));
}

TEST_F(Validation, AnInputThatWasOverwrittenIsRefused) {
  TensorView* x = input(Tensor::fromValues({1}, {1}));
  fusion.aliasOutputToInput(abs(x), x);
  EXPECT_THAT([&] { testValidate(fusion, {inputs[0].tensor()}, inputs); },
              ThrowsMessage<Error>(HasSubstr("a copy of that input")));
}

}  // namespace
}  // namespace fusewright
