// A value is the same wherever it is computed, and is not computed where it does not exist.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;
using Consistency = AutomaticTest;
using ::testing::HasSubstr;
using ::testing::Not;

TEST_F(Consistency, AStoredMaximumEqualsAnElementOfItsRow) {
  TensorView* y = mul(input({2, 3}, {1, 7, 3, 9, 2, 5}, Half), 1.1);
  TensorView* highest = max(y, {1}, true);
  fusion.cutAfter(highest);
  expectValues(sum(eq(y, highest), {1}), {1, 1});
  expectValues(max(sub(y, highest), {1}), {0, 0});
}

TEST_F(Consistency, AHalfValueIsTheSameOnBothSidesOfAGather) {
  TensorView* y = mul(pad(list({1, 3, 7}, BFloat16), {0, 1}), 1.1);
  expectValues(ne(indexSelect(set(y), 0, iota(4)), y), {0, 0, 0, 0});
}

// The maximum is a float output, so its exponential is exact. The second pass must agree.
TEST_F(Consistency, EveryPassOverARowComputesAValueAlike) {
  TensorView* y = exp(randomInput({2, 4}));
  TensorView* highest = max(y, {1}, true);
  FusionExecutorCache cache = cacheFor({highest, castOp(Half, sqrt(sub(highest, y)))});
  for (const ExecutionPlan::Step& step : cache.plan({Tensor::empty({2, 1 << 20})}).steps) {
    EXPECT_THAT(step.scheduler, HasSubstr("read again"));
    EXPECT_THAT(emitCuda(*step.kernel).text, Not(HasSubstr("approximate_exp")));
  }
}

TEST_F(Consistency, EveryThreadOfARowHasTheSameMean) {
  TensorView* x = randomInput({1, 1000});
  const Values spread = compute(add(mul(x, 0), unsqueeze(Welford(x, {1}).avg, 1))).values();
  EXPECT_THAT(spread, ::testing::Each(spread[0]));
}

TEST_F(Consistency, AnOutputIsNotInlinedIntoALoopThatMayBeEmpty) {
  TensorView* row = neg(list({1, 2}));
  fusion.addOutput(row);
  fusion.addOutput(add(randomInput({0, 2}), row));
  inlineMost();
  EXPECT_EQ(testValidate(fusion, arguments)[0].values(), (Values{-1, -2}));
}

TEST_F(Consistency, ThreadsShareNothingWhereThereIsNoResult) {
  TensorView* total = sum(randomInput({0, 4}), {1});
  fusion.addOutput(total);
  total->axis(0)->parallelize(ParallelType::Unroll);
  total->axis(1)->parallelize(ParallelType::TIDx);
  EXPECT_EQ(testValidate(fusion, arguments)[0].numel(), 0);
}

TEST_F(Consistency, AnEmptyRowGathersNothing) {
  TensorView* table = randomInput({0, 2});
  TensorView* index = expand(unsqueeze(list({5, 6}, Int64), 0), table->sizes());
  expectValues(sum(gather(table, 0, index), {0}), {0, 0});
}

TEST_F(Consistency, AnEmptyRowLoadsNothing) {
  TensorView* nothing = makeContigConcreteTensor({0});
  fusion.addInput(nothing);
  arguments.emplace_back(Tensor::empty({0}));
  expectValues(sum(reshape(expand(unsqueeze(nothing, 1), {0, 2}), {2, 0}), {1}), {0, 0});
}

TEST_F(Consistency, ANegativeRunTimeSliceBoundIsRefused) {
  TensorView* tail = slice(iota(5), {{scalarInput(int64_t{-2})}});
  EXPECT_THAT(errorOf([&] { compute(tail); }), HasSubstr("must not be negative"));
}

TEST_F(Consistency, SizesThatNestWithoutEndAreRefused) {
  TensorView* x = counting({9});
  const auto shrinkOften = [&] {
    for (int i = 0; i < 40; ++i) x = slice(x, {{0, x->size(0) - floorDiv(x->size(0), 4)}});
  };
  EXPECT_THAT(errorOf(shrinkOften), HasSubstr("has grown past"));
}

TEST_F(Consistency, AnUnusedOperationMakesNoDemands) {
  add(makeSymbolicTensor(1), makeSymbolicTensor(1));
  expectValues(neg(list({1, 2})), {-1, -2});
}

}  // namespace
}  // namespace fusewright::test
