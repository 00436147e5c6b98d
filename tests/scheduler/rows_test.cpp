// Normalizations on rows that are wide, ragged or misaligned, and their rewrites into one pass.

#include <cmath>
#include <random>

#include "ops/automatic_fixture.h"
#include "scheduler/any_candidate.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ::testing::HasSubstr;

class Rows : public AutomaticTest {
 protected:
  // A view that starts `offset` elements in, with `gap` elements after each row.
  TensorView* rows(int64_t count, int64_t width, DataType dtype, int64_t offset = 0,
                   int64_t gap = 0) {
    return input(randomTensor({count * (width + gap) + offset}, dtype)
                     .asStrided({count, width}, {width + gap, 1}, offset));
  }

  std::string validated(const std::vector<TensorView*>& outputs) {
    LowerOptions options{.fuse_always = true, .target = currentTarget()};
    options.target.sm_count = 3;
    FusionExecutorCache cache = cacheFor(outputs, options);
    validate(cache, arguments);
    return cache.plan(arguments).explanation;
  }
};

class RandomRows : public Rows, public ::testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Seed, RandomRows, ::testing::Range(0, 42));

TEST_P(RandomRows, MatchTheReference) {
  std::mt19937 dice(GetParam());
  const auto below = [&](int64_t end) { return static_cast<int64_t>(dice() % end); };
  const DataType dtype = std::array{BFloat16, Half, Float}.at(below(3));
  const int64_t width = (int64_t{48} << below(11)) + below(3) * below(40);
  const int64_t count = 2 + below(std::min<int64_t>(70, 60'000 / width + 1));
  const auto matrix = [&] {
    const int64_t offset = below(2) * below(8);
    return rows(count, width, dtype, offset, below(4) == 0 ? below(9) : 0);
  };
  TensorView* x = matrix();
  TensorView* weight = randomInput({width}, dtype);
  switch (GetParam() % 7) {
    case 0: validated({softmax(x, 1)}); break;
    case 1: validated({logSoftmax(castOp(Float, x), 1)}); break;
    case 2:
      validated({crossEntropy(x, list(Values(count, static_cast<double>(below(width))), Int64))});
      break;
    case 3: {
      const NormResult norm = layerNorm(add(x, matrix()), 1, weight, weight);
      validated({norm.output, norm.mean, norm.invstd});
      break;
    }
    case 4: validated({softmaxBackward(matrix(), x, 1)}); break;
    case 5: validated({batchNorm(x, weight, nullptr).output, var(x, {0})}); break;
    default: {
      TensorView* average = randomInput({count, 1});
      const NormGradients gradients =
          layerNormBackward(matrix(), x, 1, average, randomInput({count, 1}), weight);
      validated({gradients.grad_bias, gradients.grad_input, gradients.grad_weight});
    }
  }
}

TEST_F(Rows, OnePassOverInfinitiesGivesWhatTwoWould) {
  constexpr int64_t kWidth = 40'001;
  Values values(5 * kWidth, -kInf);
  values[kWidth + 30'000] = values[kWidth + 30'001] = 2;
  values[2 * kWidth + 7] = kInf;
  values[3 * kWidth + 9'000] = kNan;
  values[5 * kWidth - 1] = -3e38;
  TensorView* x = input({5, kWidth}, values);
  TensorView* total = sum(exp(sub(x, max(x, {1}, true))), {1});
  EXPECT_THAT(cacheFor({total}).plan(arguments).explanation,
              HasSubstr("kernel 0: inner reduction"));
  expectValues(total, {kNan, 2, kNan, kNan, 1});
  expectValues(maxAndSumExp(x, {1}).sum, {0, 2, kNan, kNan, 1});
}

TEST_F(Rows, OnePassVarianceKeepsALargeMeanApart) {
  constexpr int64_t kWidth = 40'000;
  Values values(3 * kWidth, 0.1);
  for (int64_t i = 0; i < kWidth; ++i) values[i] = 30'000 + static_cast<double>(i % 2);
  values[2 * kWidth + 5] = kInf;
  TensorView* x = input({3, kWidth}, values);
  TensorView* average = mean(x, {1}, true);
  TensorView* variance = mean(square(sub(x, average)), {1});
  FusionExecutorCache cache = cacheFor({average, variance});
  EXPECT_THAT(cache.plan(arguments).explanation, HasSubstr("kernel 0: inner reduction"));
  const std::vector<Tensor> results = cache.run(arguments);
  EXPECT_EQ(results[0].values()[2], kInf);
  EXPECT_NEAR(results[1].values()[0], 0.25, 1e-4);
  EXPECT_EQ(results[1].values()[1], 0);
  EXPECT_TRUE(std::isnan(results[1].values()[2]));
}

TEST_F(Rows, PointwiseWorkMayGoARowAtATime) {
  TensorView* x = rows(50, 4099, BFloat16, 3);
  TensorView* scale = sin(randomInput({50, 1}));
  const FusionExecutorCache cache = cacheFor(
      {mul(x, scale), expand(scale, {-1, x->size(1)}), add(x, randomInput({4099}, BFloat16))});
  Target target;
  target.sm_count = 3;
  const ForcedRun run = runAs("pointwise, a row at a time", *cache.fusion(), arguments, target);
  EXPECT_THAT(run.explanation, HasSubstr("a row at a time"));
  testValidate(cache.fusion(), run.outputs, arguments);
}

TEST_F(Rows, SmallUpdatesShareAKernel) {
  for (int i = 0; i < 5; ++i) {
    TensorView* count = input({}, {static_cast<double>(i)}, Int64);
    fusion.aliasOutputToInput(add(count, 1), count);
  }
  FusionExecutorCache cache(fusion);
  EXPECT_EQ(cache.plan(arguments).steps.size(), 1);
  EXPECT_EQ(cache.run(arguments)[4].values(), Values{5});
}

TEST_F(Rows, ASumDownTheColumnsMayComeFirstAndMeetOtherInputs) {
  TensorView* x = rows(40, 256, Float);
  TensorView* columns = mul(sum(x, {0}), 2);
  TensorView* shifted = sub(x, sum(x, {1}, true));
  EXPECT_THAT(validated({add(columns, randomInput({256})), shifted}), HasSubstr("resident blocks"));
}

TEST_F(Rows, ResidentBlocksTellWhereEachValueIsKept) {
  TensorView* x = rows(40, 256, Float)->setLabel("x");
  TensorView* weights = exp(x)->setLabel("weights");
  const std::string text = validated({sum(div(weights, sum(weights, {1}, true)), {0})});
  EXPECT_THAT(text, HasSubstr("keeps in registers " + describe(weights) + "\n"));
  EXPECT_THAT(text, HasSubstr("keeps in shared memory " + describe(x) + "\n"));
}

TEST_F(Rows, ASumAlongAnAxisOfStrideZeroIsNoWindow) {
  TensorView* x = makeConcreteTensor({2, 2, -1});
  fusion.addInput(x);
  fusion.addOutput(sum(cat({x, x, x}, 0), {1}));
  const Arguments inputs{Tensor::random({6}).asStrided({2, 2, 2}, {4, 0, 1}, 0)};
  testValidate(fusion, FusionExecutorCache(fusion).run(inputs), inputs);
}

TEST_F(Rows, AScanAlongAnOuterAxisMayBeEmpty) {
  TensorView* x = makeContigConcreteTensor({2, 2, 0});
  fusion.addInput(x);
  TensorView* totals = remainder(cumsum(x, 2), 2);
  TensorView* shifted = add(totals, unsqueeze(sum(totals, {2}), 2));
  fusion.addOutput(totals, {1, 32, 288});
  fusion.addOutput(shifted);
  const Arguments inputs{Tensor::empty({4}).asStrided({2, 2, 0}, {2, 1, 1}, 0)};
  testValidate(fusion, FusionExecutorCache(fusion).run(inputs), inputs);
}

TEST_F(Rows, ASumOverAnOuterAxisMayHaveNoColumns) {
  TensorView* x = makeConcreteTensor({12, -1, 0});
  fusion.addInput(x);
  fusion.addOutput(Welford(x, {1}).avg);
  TensorView* shifted = add(x, 5);
  TensorView* scaled = mul(shifted, 6);
  TensorView* total = sum(scaled, {0, 2});
  TensorView* centred = sub(scaled, unsqueeze(unsqueeze(total, 0), 2));
  fusion.addOutput(add(sub(centred, x), shifted));
  fusion.cutAfter(scaled);
  fusion.cutAfter(total);
  const Arguments inputs{Tensor::empty({1485}).asStrided({12, 31, 0}, {124, 4, 1}, 0)};
  testValidate(fusion, FusionExecutorCache(fusion).run(inputs), inputs);
}

TEST_F(Rows, TooManyColumnsForOneBlockAreSummedApart) {
  TensorView* x = rows(3, 40'000, Float);
  EXPECT_THAT(validated({sum(x, {1}), sum(x, {0})}), HasSubstr("more running totals"));
}

}  // namespace
}  // namespace fusewright::test
