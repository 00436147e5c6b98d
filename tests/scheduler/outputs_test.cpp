// Outputs that overwrite an input, and outputs with requested strides.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ::testing::AllOf;
using ::testing::HasSubstr;
using Outputs = AutomaticTest;

TEST_F(Outputs, AnElementwiseUpdateIsOneKernelAndReturnsTheInput) {
  TensorView* x = counting({4});
  fusion.aliasOutputToInput(mul(x, 2), x);
  FusionExecutorCache cache(fusion);
  EXPECT_EQ(cache.plan(arguments).steps.size(), 1);
  cache.run(arguments);
  EXPECT_EQ(cache.run(arguments)[0].data(), argumentOf(x).data());
  EXPECT_EQ(argumentOf(x).values(), (Values{0, 4, 8, 12}));
}

TEST_F(Outputs, AnUpdateLeavesTheGapsOfAViewAlone) {
  const Tensor storage = Tensor::fromValues({7}, {1, 2, 3, 4, 5, 6, 7});
  TensorView* x = input(storage.asStrided({3}, {2}, 1));
  fusion.aliasOutputToInput(neg(x), x);
  FusionExecutorCache(fusion).run(arguments);
  EXPECT_EQ(storage.values(), (Values{1, -2, 3, -4, 5, -6, 7}));
}

TEST_F(Outputs, AScalarThatEveryBlockReadsIsUpdatedLast) {
  TensorView* x = randomInput({20000});
  TensorView* step = input({}, {2});
  TensorView* next = add(step, 1);
  fusion.aliasOutputToInput(next, step);
  validate({mul(x, next), mul(x, step)});
  EXPECT_EQ(argumentOf(step).values(), Values{3});
}

TEST_F(Outputs, AnUpdateMayReadItsOwnFlip) {
  TensorView* x = randomInput({100, 100});
  fusion.aliasOutputToInput(add(x, mul(flip(x, {0}), 2)), x);
  validate({});
}

TEST_F(Outputs, AnUpdateMayBeItsOwnTranspose) {
  TensorView* x = randomInput({100, 100});
  fusion.aliasOutputToInput(transpose(x), x);
  validate({});
}

TEST_F(Outputs, AnUpdateMayNormalizeRowsOfAnyLength) {
  TensorView* x = randomInput({5, 100});
  fusion.aliasOutputToInput(softmax(x, 1), x);
  validate({}, {{randomTensor({2, 70000})}});
}

TEST_F(Outputs, ACopyHoldsTheValuesFromBeforeItsSourcesUpdate) {
  TensorView* backup = list({0, 0});
  TensorView* live = list({1, 2});
  TensorView* tripled = mul(live, 3);
  fusion.aliasOutputToInput(tripled, live);
  fusion.aliasOutputToInput(live, backup);
  EXPECT_EQ(compute(add(tripled, live)).values(), (Values{4, 8}));
  EXPECT_EQ(argumentOf(backup).values(), (Values{1, 2}));
  EXPECT_EQ(argumentOf(live).values(), (Values{3, 6}));
}

TEST_F(Outputs, TwoInputsMaySwap) {
  TensorView* a = list({1, 2});
  TensorView* b = list({3, 4});
  fusion.aliasOutputToInput(a, b);
  fusion.aliasOutputToInput(b, a);
  FusionExecutorCache(fusion).run(arguments);
  EXPECT_EQ(argumentOf(a).values(), (Values{3, 4}));
  EXPECT_EQ(argumentOf(b).values(), (Values{1, 2}));
}

TEST_F(Outputs, AnUpdatedInputIsThenSlicedAtAnOddPitch) {
  TensorView* bias = randomInput({32, 129}, BFloat16);
  TensorView* masked = mul(bias, randomInput({32, 129}, Bool));
  fusion.aliasOutputToInput(masked, bias);
  validate({add(randomInput({4, 32, 128}, BFloat16), slice(masked, {{}, {0, 128}}))});
}

TEST_F(Outputs, AnOverlappingUpdateIsRefusedBeforeAnyWrite) {
  TensorView* x = counting({3});
  fusion.aliasOutputToInput(add(x, counting({3})), x);
  FusionExecutorCache cache(fusion);
  cache.run(arguments);
  const Tensor storage = Tensor::fromValues({8}, {1, 2, 3, 4, 5, 6, 7, 8});
  const Values before = storage.values();
  EXPECT_THAT(
      errorOf([&] { cache.run({storage.asStrided({3}, {1}), storage.asStrided({3}, {1}, 2)}); }),
      AllOf(HasSubstr("argument 0"), HasSubstr("overlaps argument 1")));
  EXPECT_THAT(errorOf([&] { cache.run({storage.asStrided({3}, {0}), arguments[1]}); }),
              HasSubstr("elements overlap"));
  EXPECT_EQ(storage.values(), before);
}

TEST_F(Outputs, RequestedStridesAreKept) {
  TensorView* x = randomInput({40, 48});
  TensorView* column_major = exp(x);
  fusion.addOutput(column_major, {1, x->size(0)});
  fusion.addOutput(softmax(x, 1), {x->size(1) + 3, 1});
  fusion.addOutput(sum(column_major, {0}), {2});
  FusionExecutorCache cache(fusion);
  const std::vector<Tensor> outputs = validate(cache, arguments);
  EXPECT_EQ(outputs[0].strides(), (Shape{1, 40}));
  EXPECT_EQ(outputs[1].strides(), (Shape{51, 1}));
  EXPECT_EQ(outputs[2].strides(), Shape{2});
}

TEST_F(Outputs, OverlappingStridesAreRefused) {
  fusion.addOutput(neg(counting({3, 4})), {2, 1});
  EXPECT_THAT(errorOf([&] { FusionExecutorCache(fusion).run(arguments); }), HasSubstr("overlap"));
}

TEST_F(Outputs, AnInputOrARepeatedOutputIsACopy) {
  TensorView* x = counting({3});
  TensorView* y = neg(x);
  FusionExecutorCache cache = cacheFor({x, y, y});
  const std::vector<Tensor> outputs = validate(cache, arguments);
  EXPECT_NE(outputs[0].data(), argumentOf(x).data());
  EXPECT_NE(outputs[1].data(), outputs[2].data());
}

}  // namespace
}  // namespace fusewright::test
