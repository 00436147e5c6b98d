// Reductions over threads and blocks, in one stage and through rFactor.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using SharedMemoryReduction = ScheduleTest;

TEST_F(SharedMemoryReduction, RFactorThenComputeAt) {
  TensorView* x = symbolicInput({5, 700});
  TensorView* squares = mul(x, x);
  TensorView* total = output(sum(squares, {1}));
  TensorView* partial = total->split(1, 128)->rFactor({1});
  x->computeAt(total, 1);
  squares->computeAt(partial, -1);
  bindAxes(total, {BIDx, TIDx});
  partial->axis(-1)->parallelize(TIDx);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.buffer(partial->name()).bytes, 4);
  EXPECT_EQ(plan.barriers, 1);
}

TEST_F(SharedMemoryReduction, RFactorTwice) {
  TensorView* total = output(sum(symbolicInput({3, 1000}), {1}));
  total->split(1, 64)->split(1, 4);
  TensorView* first = total->rFactor({1});
  TensorView* second = total->rFactor({1});
  EXPECT_EQ(first->rank(), 3);
  EXPECT_EQ(second->rank(), 2);
  parallelizeAllLike(bindAxes(total, {BIDx, TIDx}));
  inlineMost();
  EXPECT_EQ(run().threads, 64);
}

TEST_F(SharedMemoryReduction, RFactorOfMergedAxesKeepsTheIdentityOutOfAMaximum) {
  TensorView* x = symbolicInput({7, 3, 11});
  TensorView* highest = output(max(sub(neg(abs(x)), 1), {0, 2}));  // of negative values only
  TensorView* partial = highest->reorder({{1, 0}})->merge(1)->split(1, 48)->rFactor({1});
  transformAllLike(partial);
  parallelizeAllLike(bindAxes(partial, {BIDx, Serial, TIDx}));
  inlineMost();
  EXPECT_EQ(run().threads, 64);  // padded to whole warps
}

TEST_F(SharedMemoryReduction, WelfordRFactor) {
  const auto [avg, var_sum, n] = Welford(symbolicInput({4, 333}), {1});
  for (TensorView* result : {avg, var_sum, n}) output(result);
  const std::vector<TensorView*> partials = avg->split(1, 64)->rFactor({1}, {avg, var_sum, n});
  ASSERT_EQ(partials.size(), 3);
  parallelizeAllLike(bindAxes(avg, {BIDx, TIDx}));
  partials[0]->computeAt(avg, 1);
  EXPECT_EQ(partials[2]->axis(-1)->getParallelType(), TIDx);
  EXPECT_EQ(run().barriers, 1);
  // Most threads then have no element, and must not divide by their count.
  rerun({Tensor::random({2, 3})});
}

TEST_F(SharedMemoryReduction, ArgmaxKeepsTheFirstOfEqualsAcrossThreads) {
  TensorView* position = output(argmax(input({3, 300}, DataType::Int32), {1}));
  position->split(1, 64)->rFactor({1});
  parallelizeAllLike(bindAxes(position, {BIDx, TIDx}));
  EXPECT_EQ(run().threads, 64);
}

TEST_F(SharedMemoryReduction, OverARunTimeNumberOfThreads) {
  TensorView* total = output(sum(symbolicInput({3, 500}), {1}));
  total->split(1, integerInput(96))->rFactor({1});
  parallelizeAllLike(bindAxes(total, {BIDx, TIDx}));
  kernel = lower(fusion);
  for (const int threads : {1, 33, 96, 1024})
    EXPECT_GE(rerun({arguments[0], threads}).threads, threads);
}

TEST_F(SharedMemoryReduction, DownColumnsOverThreadRows) {
  TensorView* total = output(sum(symbolicInput({50, 70}, DataType::BFloat16), {0}));
  total->split(1, 32)->split(0, 6)->reorder({{2, 0}})->rFactor({1});
  parallelizeAllLike(bindAxes(total, {BIDx, TIDy, TIDx}));
  inlineMost();
  EXPECT_EQ(run().threads, 6 * 32);
}

TEST_F(SharedMemoryReduction, OverThreeThreadDimensions) {
  bindAxes(output(sum(input({3, 5, 7}), {0, 1, 2})), {TIDz, TIDy, TIDx});
  EXPECT_EQ(run().barriers, 1);
}

TEST_F(SharedMemoryReduction, WithinAWarpNeedsNoSharedMemory) {
  bindAxes(output(sum(input({8, 16}), {1})), {TIDy, TIDx});
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, 0);
  EXPECT_EQ(plan.barriers, 0);
}

TEST_F(SharedMemoryReduction, AReducedAxisBoundToBlocks) {
  TensorView* total = output(sum(symbolicInput({3, 2000}), {1}));
  total->split(1, 64)->split(1, 5, /*inner_split=*/false)->rFactor({2});
  parallelizeAllLike(bindAxes(total, {BIDy, BIDx, TIDx}));
  run();
  EXPECT_TRUE(kernel.isCooperative());
}

TEST_F(SharedMemoryReduction, AcrossBlocksInASerialLoopAndReadByAll) {
  TensorView* x = input({3, 256});
  TensorView* out = output(sub(x, sum(x, {1}, /*keep_dim=*/true)))->split(1, 64);
  transformAllLike(out);
  parallelizeAllLike(bindAxes(out, {Serial, BIDx, TIDx}));
  inlineMost();
  run();
  EXPECT_TRUE(kernel.isCooperative());
}

TEST_F(SharedMemoryReduction, CacheBeforeAccumulatesOffTheOutput) {
  TensorView* total = output(sum(symbolicInput({40, 9}), {1}));
  TensorView* cache = total->cacheBefore();
  EXPECT_EQ(total->nDims(), 1);
  cache->computeAt(total->split(0, 32), -1);
  bindAxes(total, {BIDx, TIDx});
  EXPECT_EQ(run().buffer(cache->name()).bytes, 4);
}

TEST_F(SharedMemoryReduction, ASoftmaxKeepsItsRowInSharedMemory) {
  TensorView* x = symbolicInput({3, 300});
  TensorView* out = output(softmax(x, 1));
  x->cacheAfter();
  transformAllLike(out->split(1, 64));
  for (TensorView* tensor : fusion.allTvs()) {
    if (tensor->axis(-1)->isReduction()) tensor->rFactor({1});
  }
  parallelizeAllLike(bindAxes(out, {BIDx, Serial, TIDx}));
  inlineMost();
  for (TensorView* tensor : fusion.allTvs()) {
    const bool holds_row = tensor->getMemoryType() == MemoryType::Local && tensor->nDims() == 3 &&
                           tensor->getComputeAtPosition() == 1 && tensor->size(-1) == x->size(1);
    if (holds_row) tensor->setMemoryType(MemoryType::Shared);
  }
  EXPECT_EQ(run().barriers, 2);
}

}  // namespace
}  // namespace fusewright::test
