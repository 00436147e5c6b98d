// Splits, unrolling, unswitching, vectors and outputs that overwrite an input.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using Loops = ScheduleTest;
using SharedMemoryLoops = ScheduleTest;

TEST_F(Loops, SplitMergeAndReorderGiveTheExpectedExtents) {
  TensorView* out = output(neg(input({10, 7})));
  const auto extents = [&] {
    return join(out->domain().loop(), " ", [](IterDomain* axis) { return str(axis->extent()); });
  };
  out->split(0, 4);
  EXPECT_EQ(extents(), "3 4 7");
  out->split(-1, 2, /*inner_split=*/false);
  EXPECT_EQ(extents(), "3 4 2 4");
  out->reorder({{2, 0}});
  EXPECT_EQ(extents(), "2 3 4 4");
  out->merge(1, 3);
  EXPECT_EQ(extents(), "2 12 4");
  run();
}

TEST_F(Loops, AnOuterSplitFixesTheGridForAnySize) {
  TensorView* out = output(neg(symbolicInput({1000})));
  bindAxes(out->split(0, 6, /*inner_split=*/false)->split(1, 32), {BIDx, Serial, TIDx});
  kernel = lower(fusion);
  EXPECT_EQ(kernel.launch[BIDx], 6);
  for (const int64_t size : {0, 1, 5, 192, 1000}) rerun({Tensor::random({size})});
}

TEST_F(Loops, ARunTimeFactorSetsTheBlockSize) {
  TensorView* out = output(neg(symbolicInput({100})));
  bindAxes(out->split(0, integerInput(32)), {BIDx, TIDx});
  kernel = lower(fusion);
  for (const int threads : {1, 7, 100, 256})
    EXPECT_EQ(rerun({arguments[0], threads}).threads, threads);
  EXPECT_THROW(rerun({arguments[0], 0}), Error);
  EXPECT_THROW(rerun({arguments[0], -4}), Error);
}

TEST_F(Loops, UnswitchGivesFullTilesACopyWithNoGuard) {
  TensorView* x = symbolicInput({1000});
  TensorView* out = output(exp(x));
  x->cacheAfter();
  transformAllLike(out->split(0, 32)->split(0, 4)->split(0, 1));
  parallelizeAllLike(bindAxes(out, {BIDx, Unswitch, Unroll, TIDx}));
  inlineMost();
  run();
  int unswitched = 0;
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    const auto* branch = stmt.as<kir::If>();
    if (branch == nullptr || branch->otherwise.empty()) return;
    ++unswitched;
    kir::forEachStmt(branch->body,
                     [](const kir::Stmt& inner) { EXPECT_EQ(inner.as<kir::If>(), nullptr); });
  });
  EXPECT_EQ(unswitched, 1);
  for (const int64_t size : {2, 127, 129}) rerun({Tensor::random({size})});
}

TEST_F(SharedMemoryLoops, UnswitchDoesNotSplitABlockAroundABarrier) {
  TensorView* tile = shared(set(symbolicInput({7, 50})), "tile");
  TensorView* out = output(neg(reversed(tile)));
  for (TensorView* tensor : {tile, out})
    bindAxes(tensor->split(1, 64)->split(0, 4), {BIDx, Unswitch, Serial, TIDx});
  tile->inlineAt(2);
  run();
  EXPECT_FALSE(synchronizesInBranch(kernel));
}

class Vectors : public ScheduleTest {
 protected:
  void schedule(ParallelType type) {
    TensorView* load = x->cacheAfter()->setLabel("load");
    out->cacheBefore();
    transformAllLike(out->split(1, 4)->split(1, 32));
    parallelizeAllLike(bindAxes(out, {BIDx, Serial, TIDx, type}));
    load->axis(-1)->parallelize(type);
    inlineMost();
  }

  // A view of five rows.
  void pass(int64_t width, const Shape& strides, int64_t offset = 0) {
    arguments = {Tensor::random({4096}).asStrided({5, width}, strides, offset)};
  }

  int widthOfLoads() {
    run();
    return widestAccess(kernel, x);
  }

  TensorView* x = symbolicInput({5, 200});
  TensorView* out = output(exp(x));
};

TEST_F(Vectors, MoveSixteenBytesAtOnce) {
  schedule(Vectorize);
  EXPECT_EQ(widthOfLoads(), 4);
  EXPECT_EQ(widestAccess(kernel, out), 4);
  pass(200, {208, 1}, 4);
  EXPECT_EQ(widthOfLoads(), 4);
}

TEST_F(Vectors, AreRefusedForAnInputThatDoesNotAllowThem) {
  schedule(Vectorize);
  pass(200, {200, 1}, 1);
  EXPECT_THAT(refusal(), mentions({"'load'", "innermost axis", "not aligned", "TryVectorize"}));
  pass(200, {400, 2});
  EXPECT_THAT(refusal(), mentions({"'load'", "innermost axis", "not consecutive"}));
  pass(200, {202, 1});
  EXPECT_THAT(refusal(), mentions({"'load'", "innermost axis", "multiple of 4"}));
  pass(198, {200, 1});
  EXPECT_THAT(refusal(), mentions({"'load'", "innermost axis", "partly out of range"}));
}

TEST_F(Vectors, OfAGeneralKernelAreCheckedAtLaunch) {
  schedule(Vectorize);
  KernelExecutor executor;
  executor.compile(lower(fusion));
  testValidate(fusion, executor.run(arguments), arguments);
  pass(200, {200, 1}, 1);
  EXPECT_THAT([&] { executor.run(arguments); },
              ::testing::ThrowsMessage<Error>(HasSubstr("vectorize")));
  pass(200, {400, 2});
  EXPECT_THROW(executor.run(arguments), Error);
}

TEST_F(Vectors, NarrowToWhatTheInputAllowsIfAskedToTry) {
  schedule(TryVectorize);
  EXPECT_EQ(widthOfLoads(), 4);
  pass(200, {200, 1}, 2);
  EXPECT_EQ(widthOfLoads(), 2);
  pass(199, {199, 1});  // realigned, and in part at the ends
  EXPECT_EQ(widthOfLoads(), 4);
  pass(200, {1, 5});
  EXPECT_EQ(widthOfLoads(), 1);
  EXPECT_EQ(widestAccess(kernel, out), 4);
}

TEST_F(Loops, AnOutputOverwritesItsInput) {
  TensorView* x = input({300});
  TensorView* updated = add(mul(x, 2), 1);
  fusion.aliasOutputToInput(updated, x);
  transformAllLike(updated->split(0, 128));
  parallelizeAllLike(bindAxes(updated, {BIDx, TIDx}));
  inlineMost();
  const Tensor& data = arguments[0].tensor();
  const std::vector<double> before = data.values();
  EXPECT_EQ(testValidate(fusion, arguments)[0].data(), data.data());
  EXPECT_FLOAT_EQ(data.values()[299], 2 * before[299] + 1);
}

TEST_F(Loops, ThreadsThatAnUpdateDoesNotBindDoNotRepeatIt) {
  TensorView* counter = input({4});
  fusion.aliasOutputToInput(add(counter, 1), counter);
  bindAxes(output(neg(input({3, 64}))), {BIDx, TIDx});
  const double before = arguments[0].tensor().values()[0];
  testValidate(fusion, arguments);
  EXPECT_FLOAT_EQ(arguments[0].tensor().values()[0], before + 1);
}

TEST_F(Loops, AnOutputTakesTheStridesThatItIsGiven) {
  TensorView* out = neg(input({5, 7}));
  fusion.addOutput(out, {1, 8});
  bindAxes(out, {BIDx, TIDx});
  EXPECT_EQ(testValidate(fusion, arguments)[0].strides(), (Shape{1, 8}));
}

}  // namespace
}  // namespace fusewright::test
