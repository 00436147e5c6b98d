// Scans and sorts under the automatic scheduler, against literal values.

#include <algorithm>
#include <numeric>

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ::testing::HasSubstr;
using Scans = AutomaticTest;
using Sorts = AutomaticTest;
using Tuple = std::vector<TensorView*>;

TEST_F(Scans, RunAlongAnyAxis) {
  TensorView* x = input({2, 3}, {1, 2, 3, 4, 5, 6});
  expectValues(cumsum(x, 1), {1, 3, 6, 4, 9, 15});
  expectValues(cumsum(x, 0), {1, 2, 3, 5, 7, 9});
  expectValues(cumprod(x, -1), {1, 2, 6, 4, 20, 120});
  expectValues(flip(cumsum(flip(x, {1}), 1), {1}), {6, 5, 3, 15, 11, 6});
  expectValues(cumsum(list({}), 0), {});
}

TEST_F(Scans, WidenTheirTotals) {
  expectValues(cumsum(list({100, 100, 100}, Int8), 0), {100, 200, 300});
  expectValues(cumsum(list({256, 1, 1}, BFloat16), 0), {256, 256, 258});
}

TEST_F(Scans, ExtremesTakeNanAndTheLatestOfEquals) {
  TensorView* x = list({-kInf, 2, 1, 2, kNan, 9});
  const auto [highest, positions] = cummax(x, 0);
  expectValues(highest, {-kInf, 2, 2, 2, kNan, kNan});
  expectValues(positions, {0, 1, 1, 3, 4, 4});
  expectValues(cummin(x, 0).indices, {0, 0, 0, 0, 4, 4});
}

TEST_F(Scans, LogcumsumexpDoesNotOverflow) {
  expectNear(logcumsumexp(list({-kInf, -kInf, 1000, 1000, kInf}), 0),
             {-kInf, -kInf, 1000, 1000.693147, kInf});
}

TEST_F(Scans, KeepTheOrderOfAMergeThatDoesNotCommute) {
  const auto merge = [](const Tuple& a, const Tuple& b) -> Tuple {
    return {mul(a[0], b[0]), add(mul(a[1], b[0]), b[1])};
  };
  const Tuple tuple = {list({9, 2, 0, 3}), list({1, 1, 5, 2})};
  expectValues(associativeScan(tuple, 0, merge)[1], {1, 3, 5, 17});
  expectValues(associativeScan(tuple, 0, merge, {1.0, 0.0})[1], {1, 3, 5, 17});
}

TEST_F(Scans, ALongOneIsExactInIntegers) {
  constexpr int64_t kLength = 70'001;
  Values totals(kLength);
  std::iota(totals.begin(), totals.end(), 0);
  std::partial_sum(totals.begin(), totals.end(), totals.begin());
  expectValues(cumsum(counting({kLength}, Int32), 0), totals);
}

TEST_F(Scans, RefuseAMergeThatIsNotPointwise) {
  const auto merge = [](const Tuple& a, const Tuple& b) -> Tuple {
    return {sum(cat({unsqueeze(a[0], 0), unsqueeze(b[0], 0)}, 0), {0})};
  };
  EXPECT_THAT(errorOf([&] { associativeScan({list({1, 2})}, 0, merge); }), HasSubstr("pointwise"));
}

TEST_F(Sorts, AreStableAndPutNanLast) {
  for (const DataType type : {Float, Double, Half, BFloat16}) {
    TensorView* x = list({2, kNan, -kInf, 0, 2, -0.0, kInf}, type);
    const auto [values, indices] = sort(x, 0);
    expectValues(values, {-kInf, 0, -0.0, 2, 2, kInf, kNan});
    expectValues(indices, {2, 3, 5, 0, 4, 6, 1});
    expectValues(argsort(x, 0, /*descending=*/true), {1, 6, 0, 4, 3, 5, 2});
    expectValues(sort(x, 0, {.with_indices = false}).values, {-kInf, -0.0, 0, 2, 2, kInf, kNan});
  }
}

TEST_F(Sorts, TakeIntegersAlongAnyAxis) {
  for (const DataType type : {Int8, Int32, Int64}) {
    TensorView* x = input({2, 3}, {3, -128, 127, -1, 5, 4}, type);
    expectValues(sort(x, 1).values, {-128, 3, 127, -1, 4, 5});
    expectValues(argsort(x, 0), {1, 0, 1, 0, 1, 0});
  }
}

TEST_F(Sorts, TopkGivesTheFirstInOrder) {
  TensorView* x = input({2, 4}, {1, 7, 7, 3, kNan, 0, 9, -2});
  const auto [values, indices] = topk(x, 2, 1);
  expectTensor(values, {2, 2}, {7, 7, kNan, 9});
  expectValues(indices, {1, 2, 0, 2});
  expectValues(topk(x, 1, 1, {.descending = false}).values, {1, -2});
}

TEST_F(Sorts, ARowLongerThanABlockTakesSeveralKernels) {
  constexpr int64_t kLength = 20'011;
  TensorView* x = remainder(mul(iota(kLength), 7919), kLength);  // each number once
  Values counted(kLength);
  std::iota(counted.begin(), counted.end(), 0);
  expectValues(sort(x, 0, {.with_indices = false}).values, counted);
  expectValues(gather(x, 0, topk(x, 3, 0).indices), {kLength - 1, kLength - 2, kLength - 3});
}

}  // namespace
}  // namespace fusewright::test
