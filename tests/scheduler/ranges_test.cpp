// A plan serves nearby sizes, and is made anew where one of its guards fails.

#include "kernel_ir/launch.h"
#include "ops/automatic_fixture.h"
#include "runtime/step_bindings.h"
#include "scheduler/shaped_programs.h"

namespace fusewright::test {
namespace {

bool isReused(const ExecutionPlan& plan) {
  return plan.explanation.starts_with("These are the steps and the figures of nearby sizes");
}

class NearbySizes : public ::testing::TestWithParam<int> {};

// A GPU this slow makes the planner search, as it does for large tensors.
TEST_P(NearbySizes, GiveTheReferencesValues) {
  LowerOptions options{.target = Target::named("h100")};
  options.target.sm_count = 2;
  const char* asked = std::getenv("FUSEWRIGHT_TEST_SEEDS");
  int reused = 0;
  for (int seed = 0; seed < (asked != nullptr ? std::stoi(asked) : 2); ++seed) {
    ShapedProgram program(GetParam(), seed, 8000, /*is_symbolic=*/true);
    FusionExecutorCache cache(program.fusion, options);
    const Shape first = program.shape;
    fuzz::Dice dice(seed);
    for (int call = 0; call < 8; ++call) {
      SCOPED_TRACE(program.describe());
      const Arguments arguments = program.randomArguments();
      reused += isReused(cache.plan(arguments, {.simulate = true})) ? 1 : 0;
      testValidate(program.fusion, cache.run(arguments, {.simulate = true}),
                   program.randomArguments());
      program.shape = first;
      int64_t& size = program.shape[dice.below(std::ssize(first))];
      size = std::max<int64_t>(
          dice.pick({size + 1, size - 1, size + 8, size - 8, size * 2, size / 2}), 1);
    }
  }
  EXPECT_GT(reused, 0);
}

INSTANTIATE_TEST_SUITE_P(Kinds, NearbySizes, ::testing::Range(0, ShapedProgram::kAllKinds));

class Ranges : public AutomaticTest {
 protected:
  static ExecutionPlan planFor(FusionExecutorCache& cache, const Shape& sizes) {
    return cache.planFor({Tensor(nullptr, DataType::Float, sizes, contiguousStrides(sizes))},
                         Target::named("h100"));
  }
};

TEST_F(Ranges, APlanReachesFourTimesAsFarEachWay) {
  FusionExecutorCache cache = cacheFor({softmax(randomInput({4, 256}), 1)});
  const ExecutionPlan first = planFor(cache, {1000, 256});
  EXPECT_FALSE(isReused(first));
  EXPECT_EQ(planFor(cache, {1000, 256}).explanation, first.explanation);
  for (const int64_t rows : {250, 999, 4000}) {
    const ExecutionPlan plan = planFor(cache, {rows, 256});
    EXPECT_TRUE(isReused(plan)) << rows;
    EXPECT_EQ(plan.steps[0].kernel, first.steps[0].kernel);
    EXPECT_EQ(plan.outputs[0].view.value_or(ExecutionPlan::View{}).sizes, (Shape{rows, 256}));
  }
  for (const int64_t rows : {249, 4001, 0})
    EXPECT_FALSE(isReused(planFor(cache, {rows, 256}))) << rows;
  EXPECT_FALSE(isReused(planFor(cache, {1000, 255})));
}

TEST_F(Ranges, AnotherAlignmentIsPlannedAnew) {
  FusionExecutorCache cache = cacheFor({neg(randomInput({1024}))});
  validate(cache, arguments);
  const Arguments shifted = {randomTensor({1025}).asStrided({1024}, {1}, 1)};
  EXPECT_FALSE(isReused(cache.plan(shifted, {.simulate = true})));
  validate(cache, shifted);
}

TEST_F(Ranges, IndicesThatOutgrow32BitsGetAnotherKernel) {
  FusionExecutorCache cache = cacheFor({neg(randomInput({1024}))});
  EXPECT_EQ(planFor(cache, {int64_t{1} << 30}).steps[0].kernel->index_type, DataType::Int32);
  EXPECT_EQ(planFor(cache, {int64_t{3} << 30}).steps[0].kernel->index_type, DataType::Int64);
}

TEST_F(Ranges, AGridBarrierNeverGetsMoreBlocksThanSms) {
  const Target target = Target::named("a100");  // it has no clusters
  FusionExecutorCache cache = cacheFor({softmax(randomInput({4, 256}), 1)});
  int cooperative = 0;
  for (int64_t rows = 3; rows <= 12; ++rows) {
    const Arguments sizes = {Tensor(nullptr, DataType::Float, {rows, 1 << 20}, {1 << 20, 1})};
    const ExecutionPlan plan = cache.planFor(sizes, target);
    const kir::Kernel& kernel = *plan.steps[0].kernel;
    if (!kernel.isCooperative()) continue;
    ++cooperative;
    EXPECT_LE(kir::launchConfig(kernel, bindSteps(plan, sizes)[0], target).blocks(),
              target.sm_count);
  }
  EXPECT_GT(cooperative, 1);
}

TEST_F(Ranges, TheArenaGrowsWithTheSizes) {
  TensorView* x = randomInput({64, 64});
  for (int i = 0; i < 4; ++i) fusion.cutAfter(x = sin(i == 2 ? cat({x, x}, 0) : x));
  FusionExecutorCache cache = cacheFor({sum(x, {0})});
  const ExecutionPlan first = planFor(cache, {64, 64});
  const ExecutionPlan twice = planFor(cache, {128, 64});
  ASSERT_TRUE(isReused(twice));
  EXPECT_EQ(twice.arena.bytes, 2 * first.arena.bytes);
  EXPECT_EQ(twice.arena.lower_bound_bytes, 2 * first.arena.lower_bound_bytes);
  for (const int64_t rows : {64, 128, 32}) validate(cache, {randomTensor({rows, 64})});
}

}  // namespace
}  // namespace fusewright::test
