// Reductions, against literal values.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ReductionOps = AutomaticTest;

TEST_F(ReductionOps, SumOverEachSetOfAxes) {
  TensorView* x = counting({2, 3, 2});
  expectTensor(sum(x, {0}), {3, 2}, {6, 8, 10, 12, 14, 16});
  expectTensor(sum(x, {1}), {2, 2}, {6, 9, 24, 27});
  expectTensor(sum(x, {-1}), {2, 3}, {1, 5, 9, 13, 17, 21});
  expectTensor(sum(x, {2, 0}, true), {1, 3, 1}, {14, 22, 30});
  expectTensor(sum(x, {0, 1, 2}), {}, {66});
  expectTensor(sum(counting({2, 1}), {1}), {2}, {0, 1});
  expectValues(sum(expand(counting({3, 1}), {-1, 5}), {1}), {0, 5, 10});
}

TEST_F(ReductionOps, EachCombiner) {
  TensorView* x = input({2, 4}, {-4, -1, -1, -2, 0, 6, 0, 2});
  expectValues(prod(x, {1}), {8, 0});
  expectValues(max(x, {1}), {-1, 6});
  expectValues(min(x, {1}), {-4, 0});
  expectValues(argmax(x, {1}), {1, 1});
  expectValues(argmin(x, {1}), {0, 0});
  expectValues(all(x, {1}), {1, 0});
  expectValues(any(gt(x, 0), {1}), {0, 1});
  expectValues(mean(x, {1}), {-2, 2});
  expectNear(var(x, {1}), {2, 8});
  expectNear(var(x, {1}, 0), {1.5, 6});
  const WelfordResult moments = Welford(x, {1});
  expectNear(moments.avg, {-2, 2});
  expectNear(moments.var_sum, {6, 24});
  expectValues(moments.n, {4, 4});
  expectValues(var(counting({1}), {0}), {kNan});
}

TEST_F(ReductionOps, TotalsAreWiderThanTheirElements) {
  expectValues(sum(list(Values(300, 255), UInt8), {0}), {76500});
  expectValues(prod(list({65536, -65536}, Int32), {0}), {-0x1p32});
  expectValues(sum(list(Values(4096, 1), BFloat16), {0}), {4096});
  expectValues(mean(list(Values(8, 60000), Half), {0}), {60000});
  expectValues(max(list({-128, -128}, Int8), {0}), {-128});
}

TEST_F(ReductionOps, OneNanAnywhereInARowWins) {
  constexpr int64_t kWidth = 4099;
  const Values places = {0, 31, 32, 1024, 4098};
  Values values(7 * kWidth, 1);
  for (size_t row = 0; row < 5; ++row)
    values[row * kWidth + static_cast<size_t>(places[row])] = kNan;
  std::fill_n(values.begin() + 5 * kWidth, kWidth, -kInf);
  std::fill_n(values.begin() + 6 * kWidth, kWidth, kInf);
  TensorView* x = input({7, kWidth}, values);
  expectValues(max(x, {1}), {kNan, kNan, kNan, kNan, kNan, -kInf, kInf});
  expectValues(min(x, {1}), {kNan, kNan, kNan, kNan, kNan, -kInf, kInf});
  expectValues(argmax(x, {1}), {0, 31, 32, 1024, 4098, 0, 0});
  expectValues(argmin(x, {1}), {0, 31, 32, 1024, 4098, 0, 0});
  Values columns(kWidth, kInf);
  for (const double place : places) columns[static_cast<size_t>(place)] = kNan;
  expectValues(max(x, {0}), columns);
}

TEST_F(ReductionOps, AnEmptyAxisGivesTheIdentity) {
  TensorView* x = castOp(Float, counting({2, 0}, BFloat16));
  expectValues(sum(x, {1}), {0, 0});
  expectValues(prod(x, {1}), {1, 1});
  expectValues(mean(x, {1}), {kNan, kNan});
  expectValues(any(x, {1}), {0, 0});
  expectValues(all(x, {1}), {1, 1});
  expectTensor(sum(x, {0}), {0}, {});
}

TEST_F(ReductionOps, AFlatPositionIsLogicalWhateverTheLayout) {
  const Tensor x = randomTensor({37, 53});
  x.set(3 * 53 + 41, -100.0);
  x.set(29 * 53 + 6, 100.0);
  x.set(2 * 53 + 50, 100.0);  // a tie that comes first in memory, but later in the transpose
  TensorView* y = mul(transpose(input(x)), 2);
  expectValues(argmin(y, {0, 1}), {41 * 37 + 3});
  expectValues(argmax(y, {0, 1}), {6 * 37 + 29});
}

TEST_F(ReductionOps, BoolsGiveTheirFirstTrueAndCountInIntegers) {
  TensorView* first_true = input({2, 1, 2}, {0, 33, 299, 300}, Int64);
  TensorView* mask = input(compute(ge(broadcast(iota(300), {true, false, true}), first_true)));
  expectValues(max(mask, {1}), {1, 1, 1, 0});
  expectValues(argmax(mask, {1}), {0, 33, 299, 0});
  expectValues(sum(mask, {1}), {300, 267, 1, 0});
}

// A sum of squares would lose the spread altogether.
TEST_F(ReductionOps, VarianceSurvivesALargeMean) {
  Values values;
  Values normed;
  for (int i = 0; i < 1000; ++i) {
    normed.push_back(i % 2 == 0 ? 1 : -1);
    values.push_back(30000 + normed.back());
  }
  TensorView* x = list(values);
  expectNear(var(x, {0}, 0), {1}, 1e-2);
  expectNear(layerNorm(x, 1, nullptr, nullptr).output, normed, 1e-2);
}

}  // namespace
}  // namespace fusewright::test
