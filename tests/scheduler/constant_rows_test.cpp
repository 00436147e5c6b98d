// A row of equal values has that value as its mean and no spread, however large the value is and
// wherever the row lives. A norm would scale any rounding error of the mean up to 1.

#include <cmath>
#include <set>

#include "ops/automatic_fixture.h"
#include "scheduler/any_candidate.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ::testing::Each;
using ::testing::HasSubstr;

// Those of masks among them.
Values levelsOf(DataType dtype) {
  if (dtype == Half) return {1000.1, -65504, 0.1};
  if (dtype == Double) return {0.1, 1.1e200, std::numeric_limits<double>::lowest()};
  return {1000.1, -1e9, 1.1e30, dtype == Float ? -0x1.fffffep127 : -0x1.fep127};
}

// Its elements depend only on their position along `axis`.
Tensor levelled(Shape sizes, size_t axis, DataType dtype) {
  const Values levels = levelsOf(dtype);
  const Tensor x = Tensor::empty(sizes, dtype);
  for (int64_t i = 0, count = x.numel(); i < count; ++i)
    x.set(i, levels[i / x.strides()[axis] % sizes[axis] % levels.size()]);
  return x;
}

class ConstantRows : public AutomaticTest, public ::testing::WithParamInterface<DataType> {
 protected:
  TensorView* rowsAlong(size_t axis, const Shape& sizes) {
    const Tensor x = levelled(sizes, axis, GetParam());
    means_.clear();
    for (int64_t row = 0; row < sizes[axis]; ++row)
      means_.push_back(toDouble(x.get(row * x.strides()[axis])));
    return input(x);
  }

  // Gives the plan's explanation.
  std::string expectNoSpread(TensorView* zeros, TensorView* average, const Target& target) {
    FusionExecutorCache cache = cacheFor({zeros, average}, {.target = target});
    const std::string explanation = cache.plan(arguments).explanation;
    const std::vector<Tensor> results = cache.run(arguments);
    EXPECT_THAT(results[0].values(), Each(0)) << explanation;
    EXPECT_EQ(results[1].values(), means_) << explanation;
    return explanation;
  }

  std::string expectNoSpread(const NormResult& norm, const Target& target) {
    return expectNoSpread(norm.output, norm.mean, target);
  }

  // With few SMs, few rows are scheduled as many would be.
  static Target withSms(int64_t count, const char* name = "sm_86") {
    Target target = Target::named(name);
    target.sm_count = count;
    return target;
  }

  Values means_;
};

INSTANTIATE_TEST_SUITE_P(Each, ConstantRows, ::testing::Values(Float, BFloat16, Half, Double),
                         [](const auto& info) { return toString(info.param); });

TEST_P(ConstantRows, LayerNormOnEachRung) {
  const auto explain = [&](int64_t width, const Target& target) {
    return expectNoSpread(layerNorm(rowsAlong(0, {4, width}), 1, nullptr, nullptr), target);
  };
  for (const int64_t width : {3, 64, 777})
    EXPECT_THAT(explain(width, withSms(2)), HasSubstr("row in registers"));
  for (const int64_t width : {88'000 / sizeOf(GetParam()), 70'001}) explain(width, withSms(2));
  explain(140'001, withSms(32));
  if (currentTarget().hasClusters()) explain(70'008, withSms(16, "sm_90"));
}

TEST_P(ConstantRows, LayerNormWithEveryKindOfCandidate) {
  const NormResult norm = layerNorm(rowsAlong(0, {4, 33'001}), 1, nullptr, nullptr);
  const FusionExecutorCache cache = cacheFor({norm.output, norm.mean});
  const Target target = withSms(16, "sm_90");
  const std::set<std::string> names = namesOffered(*cache.fusion(), arguments, target);
  for (const char* rung :
       {"row in shared memory, across a cluster", "row read again", "across blocks"})
    EXPECT_THAT(names, ::testing::Contains(HasSubstr(rung)));
  for (const std::string& name : names) {
    const ForcedRun run = runAs(name, *cache.fusion(), arguments, target);
    EXPECT_THAT(run.outputs[0].values(), Each(0)) << run.explanation;
    EXPECT_EQ(run.outputs[1].values(), means_) << run.explanation;
  }
}

TEST_P(ConstantRows, BatchAndGroupNorm) {
  for (const Shape& sizes : {Shape{7, 4}, {3001, 4}, {3, 4, 7, 7}, {5, 4, 6007}})
    expectNoSpread(batchNorm(rowsAlong(1, sizes), nullptr, nullptr), withSms(8));
  TensorView* groups = rowsAlong(1, {1, 4, 3, 49});
  expectNoSpread(groupNorm(flatten(groups, 1, 2), 4, nullptr, nullptr), withSms(8));
}

TEST_P(ConstantRows, AKernelEndsAtTheMean) {
  const NormResult norm = layerNorm(rowsAlong(0, {4, 777}), 1, nullptr, nullptr);
  fusion.cutAfter(norm.mean);
  EXPECT_THAT(expectNoSpread(norm, withSms(2)), HasSubstr("kernel 1"));
}

TEST_P(ConstantRows, VarianceAlongRowsAndDownColumns) {
  for (const int64_t length : {3, 777, 70'001}) {
    for (const int64_t axis : {0, 1}) {
      TensorView* x = rowsAlong(1 - axis, axis == 0 ? Shape{length, 4} : Shape{4, length});
      expectNoSpread(var(x, {axis}), Welford(x, {axis}).avg, withSms(16));
    }
  }
}

TEST_P(ConstantRows, ALayerNormScheduledByHand) {
  const NormResult norm = layerNorm(rowsAlong(0, {4, 777}), 1, nullptr, nullptr);
  for (TensorView* output : {norm.output, norm.invstd}) fusion.addOutput(output);
  norm.output->split(1, 96);
  transformAllLike(norm.output);
  for (const Operation* operation : fusion.operations()) {
    if (operation->kind == Operation::Kind::Reduce) operation->outputs[0]->rFactor({1});
  }
  norm.output->axis(0)->parallelize(ParallelType::BIDx);
  norm.output->axis(1)->parallelize(ParallelType::Unroll);
  norm.output->axis(2)->parallelize(ParallelType::TIDx);
  parallelizeAllLike(norm.output);
  inlineMost();
  const std::vector<Tensor> results = testValidate(fusion, arguments);
  EXPECT_THAT(results[0].values(), Each(0));
  EXPECT_THAT(results[1].values(), Each(::testing::DoubleNear(1 / std::sqrt(1e-5), 1e-3)));
}

using LargeRows = AutomaticTest;

TEST_F(LargeRows, AVarianceTooLargeForItsTypeIsInfinite) {
  Values values(300, 1e30);
  values[7] = 2e30;
  expectValues(var(list(values), {0}), {kInf});
}

TEST_F(LargeRows, AMeanIsFiniteWhereTheSumIsNot) {
  Values values(64, 0x1p126);
  std::fill_n(values.begin(), 32, 0x1p127);
  expectNear(Welford(list(values), {0}).avg, {0x1.8p126});
  expectNear(layerNorm(list(values), 1, nullptr, nullptr).mean, {0x1.8p126});
}

TEST_F(LargeRows, ANormsMeanFollowsNanAndInfinities) {
  TensorView* x = input({4, 2}, {1, kNan, kInf, 1, -kInf, -kInf, kInf, -kInf});
  expectValues(layerNorm(x, 1, nullptr, nullptr).mean, {kNan, kInf, -kInf, kNan});
  expectValues(layerNorm(counting({1, 0}), 1, nullptr, nullptr).mean, {kNan});
}

// The bounds of the mean cost two instructions an element, which 16-bit rows have no time for.
TEST_F(LargeRows, BoundsAreLeftOutWhereTheMeanIsExactWithoutThem) {
  const auto hasBounds = [&](DataType dtype, int64_t width) {
    TensorView* x = input(Tensor(nullptr, dtype, {4096, width}, {width, 1}));
    const ExecutionPlan plan = cacheFor({layerNorm(x, 1, nullptr, nullptr).output})
                                   .planFor(arguments, Target::named("h100"));
    // With them, threads exchange their minima and maxima beside the two sums.
    std::set<kir::BufferId> exchanged;
    kir::forEachStmt(plan.steps.at(0).kernel->body, [&](const kir::Stmt& stmt) {
      if (const auto* shuffle = stmt.as<kir::Shuffle>()) exchanged.insert(shuffle->source.buffer);
    });
    return exchanged.size() > 2;
  };
  EXPECT_TRUE(hasBounds(Float, 1024));
  EXPECT_FALSE(hasBounds(Half, 8192));
  EXPECT_TRUE(hasBounds(Half, 8200));
  EXPECT_FALSE(hasBounds(BFloat16, 65536));
  EXPECT_TRUE(hasBounds(BFloat16, 65544));
}

}  // namespace
}  // namespace fusewright::test
