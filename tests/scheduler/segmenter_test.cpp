// Where graphs are cut, why, and what is stored between the kernels.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Segments : public AutomaticTest {
 protected:
  // Runs and validates too. The target is fixed, so that the cuts do not depend on the GPU.
  ExecutionPlan checkedPlan(const std::vector<TensorView*>& outputs, bool fuse_always = false) {
    FusionExecutorCache cache =
        cacheFor(outputs, {.fuse_always = fuse_always, .target = Target::named("a10")});
    validate(cache, arguments);
    return cache.plan(arguments);
  }

  static TensorView* costly(TensorView* x) {
    TensorView* y = x;
    for (int i = 0; i < 3; ++i) y = add(erf(y), tanh(mul(y, x)));
    return y;
  }
};

TEST_F(Segments, SiblingsThatReadOneInputShareAKernel) {
  TensorView* x = randomInput({64, 256});
  EXPECT_EQ(checkedPlan({sin(x), neg(x), gt(x, 0)}).steps.size(), 1);
  EXPECT_EQ(checkedPlan({sum(x, {1}), max(x, {1}), exp(x)}).steps.size(), 1);
}

TEST_F(Segments, AChainOfRowReductionsIsOneKernel) {
  TensorView* x = randomInput({64, 256});
  TensorView* hidden = add(x, randomInput({64, 256}));
  TensorView* normed = layerNorm(hidden, 1, randomInput({256}), nullptr).output;
  EXPECT_EQ(checkedPlan({hidden, softmax(normed, 1)}).steps.size(), 1);
}

TEST_F(Segments, ReductionsOfTwoInputsJoinOnceSomethingReadsBoth) {
  TensorView* p = logSoftmax(randomInput({64, 256}), 1);
  TensorView* q = logSoftmax(randomInput({64, 256}), 1);
  EXPECT_EQ(checkedPlan({sum(mul(exp(p), sub(p, q)), {1})}).steps.size(), 1);
}

TEST_F(Segments, ADearRowValueIsStoredForTheKernelThatBroadcastsIt) {
  TensorView* x = randomInput({48, 48});
  TensorView* scale = rsqrt(add(sum(square(x), {1}), 1))->setLabel("scale");
  const ExecutionPlan plan = checkedPlan({mul(x, scale)});
  ASSERT_EQ(plan.steps.size(), 2);
  EXPECT_THAT(plan.explanation,
              ::testing::ContainsRegex("writes to global memory T[0-9]+ 'scale'"));
}

TEST_F(Segments, ReductionsOverDifferentAxesAreCutWithAReason) {
  TensorView* x = randomInput({8, 8, 256});
  const ExecutionPlan plan = checkedPlan({sum(x, {0}), sum(x, {1})});
  EXPECT_EQ(plan.steps.size(), 2);
  EXPECT_THAT(plan.explanation, HasSubstr("reduces other axes"));
}

TEST_F(Segments, ATotalReadAtAnotherRowIsCompletedFirst) {
  TensorView* x = randomInput({48, 48});
  const ExecutionPlan plan = checkedPlan({sub(x, sum(x, {1})->setLabel("totals"))});
  EXPECT_EQ(plan.steps.size(), 2);
  EXPECT_THAT(plan.explanation, HasSubstr("totals"));
}

TEST_F(Segments, ACheapValueIsRecomputed) {
  TensorView* y = mul(randomInput({64, 256}), 2);
  const ExecutionPlan plan = checkedPlan({sum(y, {0}), sum(y, {1})});
  ASSERT_EQ(plan.steps.size(), 2);
  for (const ExecutionPlan::Step& step : plan.steps) EXPECT_EQ(step.outputs.size(), 1);
}

TEST_F(Segments, AValueOfManyInputsIsStored) {
  TensorView* y = randomInput({64, 256});
  for (int i = 0; i < 4; ++i) y = add(y, randomInput({64, 256}));
  const ExecutionPlan plan = checkedPlan({sum(y, {0}), sum(y, {1})});
  EXPECT_EQ(plan.steps.size(), 2);
  EXPECT_THAT(plan.explanation, HasSubstr("storing it costs less than computing it again"));
}

TEST_F(Segments, TheUsersCutHoldsEvenAgainstFuseAlways) {
  TensorView* middle = neg(randomInput({1000}))->setLabel("middle");
  fusion.cutAfter(middle);
  const ExecutionPlan plan = checkedPlan({exp(middle)}, true);
  EXPECT_EQ(plan.steps.size(), 2);
  EXPECT_THAT(plan.explanation, HasSubstr("middle"));
  EXPECT_THAT(plan.explanation, HasSubstr("the user cut here"));
}

TEST_F(Segments, FewRowsSplitOffACostlyFirstStage) {
  TensorView* y = softmax(costly(randomInput({2, 16384})), 1);
  const ExecutionPlan plan = checkedPlan({y});
  EXPECT_EQ(plan.steps.size(), 2);
  EXPECT_THAT(plan.explanation, HasSubstr("starve"));
  EXPECT_EQ(checkedPlan({y}, true).steps.size(), 1);

  const FusionExecutorCache cache = cacheFor({y});
  const Bindings many_rows = bindSizes(cache.fusion()->signature(), {{16384, 1024}});
  EXPECT_EQ(Planner(*cache.fusion(), {}).plan(many_rows).steps.size(), 1);
}

TEST_F(Segments, AnIntermediateIsReleasedByItsLastReader) {
  TensorView* first = neg(randomInput({100}));
  TensorView* second = exp(first);
  TensorView* third = sin(second);
  TensorView* kept = cos(third);
  for (TensorView* tensor : {first, second, third, kept}) fusion.cutAfter(tensor);
  const ExecutionPlan plan = checkedPlan({kept, add(kept, first)});
  ASSERT_EQ(plan.steps.size(), 5);
  EXPECT_THAT(plan.steps[1].released, IsEmpty());
  EXPECT_THAT(plan.steps[2].released, ElementsAre(plan.steps[1].outputs.at(0)));
  EXPECT_THAT(plan.steps[3].released, ElementsAre(plan.steps[2].outputs.at(0)));
  EXPECT_THAT(plan.steps[4].released, ElementsAre(plan.steps[0].outputs.at(0)));
}

TEST_F(Segments, WhatNoOutputNeedsIsNotComputed) {
  TensorView* x = randomInput({8, 8});
  fusion.cutAfter(sum(x, {0}));
  EXPECT_EQ(checkedPlan({neg(x)}).steps.size(), 1);
}

TEST_F(Segments, ALongChainIsCutIntoFewKernels) {
  TensorView* x = counting({5}, DataType::Int64);
  for (int i = 0; i < 1000; ++i) x = add(mul(x, 3), i);
  const ExecutionPlan plan = checkedPlan({x});
  EXPECT_LE(plan.steps.size(), 20);
  EXPECT_THAT(plan.explanation, HasSubstr("too large"));
}

// More pointers than a kernel's parameters hold.
TEST_F(Segments, ASumOfVeryManyInputs) {
  TensorView* total = list({0, 1});
  for (int i = 1; i <= 600; ++i) total = add(total, list({1, 2}));
  expectValues(total, {600, 1201});
}

}  // namespace
}  // namespace fusewright::test
