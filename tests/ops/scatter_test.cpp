// Scatters under the automatic scheduler, against literal values.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ::testing::AnyOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Scatters = AutomaticTest;

TEST_F(Scatters, WriteAlongAnyAxis) {
  TensorView* at = list({2, 0}, Int32);
  expectTensor(indexCopy(counting({3, 2}), 0, at, neg(input({2, 2}, {1, 2, 3, 4}))), {3, 2},
               {-3, -4, 2, 3, -1, -2});
  expectTensor(indexCopy(counting({2, 3}), -1, at, input({2, 2}, {6, 7, 8, 9})), {2, 3},
               {7, 1, 6, 9, 4, 8});
}

TEST_F(Scatters, TakeAnIndexOfAnyRank) {
  expectValues(indexCopy(counting({2, 2}), 0, input({}, {1}, Int64), list({8, 9})), {0, 1, 8, 9});
  expectValues(
      indexCopy(counting({5}), 0, input({2, 2}, {4, 0, 1, 3}, Int64), input({2, 2}, {6, 7, 8, 9})),
      {7, 8, 2, 9, 6});
  expectValues(indexCopy(counting({2}), 0, list({}, Int64), list({})), {0, 1});
  expectValues(indexCopy(counting({1}), 0, iota(1), full({1}, 7)), {7});
}

TEST_F(Scatters, TheReferenceLeavesItsArgumentAlone) {
  TensorView* x = counting({4});
  fusion.addOutput(indexCopy(x, 0, list({3, 1}, Int64), list({8, 9})));
  EXPECT_THAT(evaluateReference(fusion, arguments)[0].values(), ElementsAre(0, 9, 2, 8));
  EXPECT_THAT(argumentOf(x).values(), ElementsAre(0, 1, 2, 3));
}

TEST_F(Scatters, RunWithNoReaderAndShareAKernel) {
  TensorView* x = counting({3});
  TensorView* y = counting({4});
  TensorView* at = list({1, 2}, Int64);
  TensorView* values = list({5, 6});
  indexCopy(x, 0, at, neg(values));
  indexCopy(y, 0, at, values);
  FusionExecutorCache cache = cacheFor({});
  EXPECT_EQ(cache.plan(arguments).steps.size(), 1);
  cache.run(arguments);
  EXPECT_THAT(argumentOf(x).values(), ElementsAre(0, -5, -6));
  EXPECT_THAT(argumentOf(y).values(), ElementsAre(0, 5, 6, 3));
}

TEST_F(Scatters, ReadersSeeTheValuesOfTheirTime) {
  TensorView* x = counting({4});
  TensorView* backwards = list({3, 2, 1, 0}, Int64);
  TensorView* before = add(x, 10);
  TensorView* reversed = indexCopy(x, 0, backwards, x);
  TensorView* between = mul(reversed, 2);
  TensorView* last = indexCopy(reversed, 0, backwards, add(reversed, before));
  expectValues(between, {6, 4, 2, 0});
  expectValues(last, {13, 13, 13, 13});
  expectValues(sub(last, before), {3, 2, 1, 0});
}

TEST_F(Scatters, DoNotShareAKernelWithAReaderOfTheOldValues) {
  TensorView* x = counting({4});
  TensorView* values = list({5, 6, 7, 8});
  TensorView* sums = add(x, values);
  TensorView* updated = indexCopy(x, 0, list({1, 2, 3, 0}, Int64), values);
  EXPECT_EQ(cacheFor({sums}).plan(arguments).steps.size(), 2);
  expectValues(sums, {5, 7, 9, 11});
  expectValues(updated, {8, 5, 6, 7});
}

TEST_F(Scatters, TakeTheResultsOfAReduction) {
  expectValues(indexCopy(counting({3}), 0, list({2, 0}, Int64), sum(counting({2, 3}), {1})),
               {12, 1, 3});
}

TEST_F(Scatters, ARepeatedIndexGivesOneOfItsValues) {
  TensorView* updated = indexCopy(counting({3}), 0, list({1, 2, 1}, Int64), list({7, 8, 9}));
  EXPECT_THAT(compute(updated).values(), ElementsAre(0, AnyOf(7, 9), 8));
}

TEST_F(Scatters, FoldRepeatedIndicesInEveryType) {
  for (const DataType type : {Float, Double, Half, BFloat16, Int16, Int32, Int64}) {
    TensorView* x = list({1, 2, 3}, type);
    TensorView* at = list({2, 0, 2}, Int64);
    TensorView* values = list({5, -4, -2}, type);
    const auto folded = [&](Combiner how) { return scatter(set(x), 0, at, values, {how}); };
    expectValues(folded(Combiner::Sum), {-3, 2, 6});
    expectValues(folded(Combiner::Product), {-4, 2, -30});
    expectValues(folded(Combiner::Max), {1, 2, 5});
    expectValues(folded(Combiner::Min), {-4, 2, -2});
  }
}

TEST_F(Scatters, ByElementsWriteWhereGatherReads) {
  TensorView* at = input({2, 1}, {2, 0}, Int64);
  expectValues(scatter(counting({2, 3}), 1, at, input({2, 1}, {8, 9})), {0, 1, 8, 9, 4, 5});
}

TEST_F(Scatters, LeaveAComputedTensorAsItIs) {
  TensorView* x = add(counting({3}), 1);
  expectValues(indexAdd(x, 0, list({1, 1}, Int64), list({10, 20})), {1, 32, 3});
  expectValues(neg(x), {-1, -2, -3});
}

TEST_F(Scatters, AMaskedIndexIsNeitherFollowedNorReported) {
  TensorView* at = list({7, 1, -1}, Int64);
  expectValues(indexScatter(counting({2}), 0, at, list({4, 5, 6}), {.mask = eq(at, 1)}), {0, 5});
}

TEST_F(Scatters, ABadIndexIsReported) {
  TensorView* updated = indexCopy(counting({3}), 0, list({0, 3}, Int64), list({7, 8}));
  EXPECT_THAT(errorOf([&] { compute(updated); }), HasSubstr("indexCopy: an index is negative"));
}

TEST_F(Scatters, RefuseWhatTheyCannotDo) {
  TensorView* x = counting({3});
  TensorView* at = list({0, 1}, Int64);
  TensorView* values = list({7, 8});
  EXPECT_THAT(errorOf([&] { indexCopy(x, 0, values, values); }), HasSubstr("an integer tensor"));
  EXPECT_THAT(errorOf([&] { indexCopy(x, 0, at, at); }), HasSubstr("cast them first"));
  EXPECT_THAT(errorOf([&] { indexCopy(x, 0, at, unsqueeze(values, 0)); }), HasSubstr("rank 1"));
  indexCopy(x, 0, at, values);
  EXPECT_THAT(errorOf([&] { compute(neg(x)); }), HasSubstr("is used after indexCopy"));
}

TEST_F(Scatters, RefuseADestinationThatOverlapsItself) {
  TensorView* x = input(Tensor::emptyStrided({3}, {0}, Float));
  indexCopy(x, 0, list({0, 1}, Int64), list({7, 8}));
  EXPECT_THAT(errorOf([&] { cacheFor({}).run(arguments); }), HasSubstr("its elements overlap"));
}

}  // namespace
}  // namespace fusewright::test
