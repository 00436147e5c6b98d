// Shapes, layouts and sequences of calls on which fusion compilers have gone wrong.

#include "ops/automatic_fixture.h"
#include "scheduler/plan_writer.h"

namespace fusewright::test {
namespace {

using enum DataType;
using Pitfalls = AutomaticTest;

TEST_F(Pitfalls, PermuteWithTinyOddInnerAxes) {
  TensorView* x = randomInput({2, 7, 64, 4, 5});
  validate({add(permute(x, {3, 4, 2, 0, 1}), 1)}, {{randomTensor({2, 7, 71, 4, 5})}});
}

TEST_F(Pitfalls, AReshapeRegroupsAnExpandedAxisWithARealOne) {
  TensorView* tripled = expand(unsqueeze(randomInput({1024, 2}), 1), {-1, 3, -1});
  validate({add(flatten(permute(reshape(tripled, {-1, 2, 3}), {1, 0, 2}), 0, 1), 1)});
}

// Eight halves fit in a vector, but their float copies do not.
TEST_F(Pitfalls, AKeptRowIsWiderThanItsInput) {
  TensorView* wide = castOp(Float, input(compute(castOp(Half, randomInput({8, 4096}, Int8)))));
  validate({castOp(Half, add(wide, sum(wide, {1}, true))), castOp(Half, sum(wide, {0}))});
}

TEST_F(Pitfalls, MoreSmallMatricesThanAGridIsHigh) {
  TensorView* x = randomInput({70001, 3, 2});
  validate({transpose(x), sum(x, {2})});
}

// Each thread folds 64 Welford tuples for each of its 8 columns. NVRTC never ended if it unrolled
// all.
TEST_F(Pitfalls, ALongFoldInAnUnrolledLoopCompiles) {
  TensorView* x = makeContigConcreteTensor({4096, 127}, Half);
  fusion.addInput(x);
  fusion.addOutput(var(x, {0}));
  const ExecutionPlan plan = planWith(fusion, bindSizes(fusion.signature(), {{4096, 127}}), {},
                                      [](Candidates candidates) { return candidates[0]; });
  const std::string cuda = emitCuda(*plan.steps.at(0).kernel).text;
  ASSERT_THAT(cuda, ::testing::HasSubstr("#pragma unroll 4"));
  EXPECT_GT(compileCuda(cuda, 90).registers, 0);
}

TEST_F(Pitfalls, APlansGuardsHoldForOtherSizesButNotForOtherLayouts) {
  TensorView* x = randomInput({6, 8});
  FusionExecutorCache cache = cacheFor({sum(x, {1})});
  const std::vector<Assumption> guards = cache.plan(arguments).guards;
  const auto holdsFor = [&](const Tensor& other) {
    return sameAnswers(guards, bindArguments(cache.fusion()->signature(), {other}));
  };
  EXPECT_TRUE(holdsFor(randomTensor({10, 12})));
  EXPECT_FALSE(holdsFor(randomTensor({10, 12}).asStrided({12, 10}, {1, 12})));
  EXPECT_FALSE(holdsFor(randomTensor({10, 1})));
}

TEST_F(Pitfalls, TallAndWideTransposes) {
  validate({transpose(randomInput({1027, 33}, Half))}, {{randomTensor({33, 1027}, Half)}});
}

TEST_F(Pitfalls, RowsThatOverlapInMemory) {
  validate({sum(input(randomTensor({700}, Int32).asStrided({300, 400}, {1, 1})), {1})});
}

TEST_F(Pitfalls, AStrideThatIsAnInputIsCheckedInEveryCall) {
  const Scalar stride = scalarInput(int64_t{8});
  TensorView* x = fusion.defineInput({3, 2}, Float, std::vector<Expr>{stride, 1});
  fusion.addInput(x);
  const Tensor rows = randomTensor({24}).asStrided({3, 2}, {8, 1});
  FusionExecutorCache cache = cacheFor({neg(x)});
  validate(cache, {8, rows});
  EXPECT_THAT(errorOf([&] { cache.run({4, rows}); }), ::testing::HasSubstr("must have strides"));
}

TEST_F(Pitfalls, AFullReductionOverAnExpandedMask) {
  TensorView* x = counting({5, 3, 1, 2});
  TensorView* fill = input({}, {kInf});
  for (const int kept : {0, 7, 14}) {
    Values flags(15);
    flags[kept] = 1;
    TensorView* mask =
        input(Tensor::fromValues({15}, flags, Bool).asStrided({5, 3, 1, 2}, {3, 1, 1, 0}));
    expectTensor(min(where(mask, x, fill), {0, 1, 2, 3}), {}, {2.0 * kept});
  }
}

TEST_F(Pitfalls, AnExpandedAxisSlicedDownToOne) {
  TensorView* first = slice(expand(counting({1, 3}), {4, -1}), {{0, 1}});
  expectTensor(mul(first, 2), {1, 3}, {0, 2, 4});
  expectTensor(add(first, counting({1, 3})), {1, 3}, {0, 2, 4});
}

TEST_F(Pitfalls, CatWithAPieceOfNoWidth) {
  TensorView* x = randomInput({1, 4, 33, 16});
  TensorView* nothing = input(argumentOf(x).asStrided({1, 4, 33, 0}, {2112, 528, 16, 1}));
  validate({cat({mul(x, 3), nothing}, -1), mul(cat({nothing, add(x, 1)}, -1), 2)});
}

TEST_F(Pitfalls, PaddingAnEmptyExpandedTensor) {
  TensorView* x = input(Tensor::empty({1}).asStrided({4, 0, 5}, {0, 1, 0}));
  expectTensor(pad(x, {0, 0, 1, 2, 1, 0}, 2.5), {5, 3, 5}, Values(75, 2.5));
}

// One kernel finds the maximum and another subtracts it, so both must round the product alike.
TEST_F(Pitfalls, AHugelyScaledSoftmaxAcrossKernels) {
  TensorView* scaled = mul(exp(randomInput({16, 100}, BFloat16)), list({3.3e13}));
  TensorView* highest = max(scaled, {1}, true);
  fusion.cutAfter(highest);
  expectValues(max(castOp(BFloat16, exp(sub(scaled, highest))), {1}), Values(16, 1));
}

TEST_F(Pitfalls, OnlyThePointersAlignmentChanges) {
  const Tensor storage = randomTensor({4096 + 8});
  const auto from = [&](int64_t start) { return storage.asStrided({4096}, {1}, start); };
  validate({add(mul(input(from(0)), 2), 1)}, {{from(1)}, {from(2)}, {from(4)}, {from(3)}});
}

TEST_F(Pitfalls, OnlyTheLayoutChanges) {
  const Tensor storage = randomTensor({8192});
  std::vector<Arguments> calls;
  for (const Shape& strides : {Shape{1, 32}, {65, 1}, {128, 2}, {0, 1}, {1, 0}, {64, 1}}) {
    calls.push_back({storage.asStrided({32, 64}, strides)});
  }
  TensorView* x = randomInput({32, 64});
  validate({sub(x, max(x, {1}, true))}, calls);
}

TEST_F(Pitfalls, SymbolicExtentsBecomeOneAndZero) {
  TensorView* x = randomInput({8, 8});
  std::vector<Arguments> calls;
  for (const Shape& sizes : {Shape{1, 8}, {8, 1}, {1, 1}, {0, 8}, {8, 0}, {8, 8}}) {
    calls.push_back({randomTensor(sizes)});
  }
  validate({sub(x, sum(x, {1}, true)), sum(x, {0})}, calls);
}

TEST_F(Pitfalls, ARealArgumentNeverGoesStale) {
  TensorView* x = list({-8, 0.5, 8});
  const Scalar bound = scalarInput(0.5);
  FusionExecutorCache cache = cacheFor({clamp(mul(x, bound), neg(bound), bound)});
  for (const double value : {0.5, 1.5, 2.5, 0.25, 0.5}) {
    EXPECT_EQ(cache.run({arguments[0], value})[0].values(), (Values{-value, value / 2, value}));
  }
  EXPECT_EQ(cache.compiledKernelCount(), 1);
}

TEST_F(Pitfalls, TypesOfEqualWidthDoNotShareAKernel) {
  for (const DataType dtype : {Half, BFloat16, Int16, Float, Int32}) {
    expectValues(add(mul(list({-20, 0, 7, 20}, dtype), 3), 1), {-59, 1, 22, 61});
  }
}

TEST_F(Pitfalls, ALayerNormRowNearTheSharedMemoryLimit) {
  const auto call = [&](int64_t width) {
    return Arguments{randomTensor({2, width}, Half), randomTensor({width}, Half),
                     randomTensor({width}, Half)};
  };
  TensorView* x = randomInput({2, 81928}, Half);
  TensorView* weight = randomInput({81928}, Half);
  validate({layerNorm(x, 1, weight, randomInput({81928}, Half)).output}, {call(116216)});
}

// Each value is used twice, so a walk that forgets where it has been takes 2^48 steps.
TEST_F(Pitfalls, AChainOfSquares) {
  TensorView* x = list({1, -1, 0.5, 0, 2});
  for (int i = 0; i < 48; ++i) x = mul(x, x);
  expectValues(x, {1, 1, 0, 0, kInf});
}

TEST_F(Pitfalls, NestedSlicesAndCats) {
  TensorView* x = randomInput({2, 16, 64});
  for (const int cut : {32, 5, 17, 32, 9, 40, 3, 32, 21, 11}) {
    TensorView* turned = cat({neg(slice(x, {{}, {}, {cut}})), slice(x, {{}, {}, {0, cut}})}, -1);
    x = add(mul(turned, 0.5), x);
  }
  validate({x}, {{randomTensor({2, 24, 64})}});
}

TEST_F(Pitfalls, ASumAcrossBlocksGivesTheSameBitsEachTime) {
  FusionExecutorCache cache = cacheFor({sum(randomInput({200'003}), {0})});
  EXPECT_THAT(cache.plan(arguments).steps.at(0).scheduler, ::testing::HasSubstr("across blocks"));
  const Values first = validate(cache, arguments)[0].values();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(cache.run(arguments)[0].values(), first);
}

}  // namespace
}  // namespace fusewright::test
