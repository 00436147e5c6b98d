// Schedules that race or hang when a barrier is missing or misplaced.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using SharedMemoryBarriers = ScheduleTest;

TEST_F(SharedMemoryBarriers, ATileIsNotRefilledWhileItIsRead) {
  TensorView* a = shared(unsqueeze(input({64, 45}), 2), "A");
  TensorView* b = shared(unsqueeze(input({45, 96}), 0), "B");
  TensorView* out = output(mul(a, b));
  out->split(2, 32)->split(1, integerInput(8))->split(0, 32)->reorder({{4, 1}, {2, 2}});
  transformAllLike(out);
  bindAxes(out, {BIDx, BIDy, Serial, TIDy, Serial, TIDx});
  a->inlineAt(3)->axis(3)->parallelize(TIDx);
  b->inlineAt(3)->axis(4)->parallelize(TIDy);
  b->axis(5)->parallelize(TIDx);
  for (const LowerOptions& options : {kStack, kPacked}) {
    const MemoryPlan plan = run(options);
    EXPECT_EQ(plan.shared_bytes, 2 * 32 * 8 * 4);
    EXPECT_EQ(plan.barriers, 2);
    EXPECT_EQ(needlessBarriers(), 0);
  }
  EXPECT_EQ(rerun({arguments[0], arguments[1], 7}).shared_bytes, 2 * 32 * 7 * 4);
}

class SharedMemoryBarriersOfAnAlias : public ScheduleTest {
 protected:
  SharedMemoryBarriersOfAnAlias() {
    for (const auto& [tensor, type] : {std::pair{a, TIDx}, {b, TIDy}, {c, TIDz}, {out, TIDx}})
      bindAxes(tensor->split(0, 4), {Serial, type})->inlineAt(1);
  }

  void expectFourWithCForcedOntoA(int needless) {
    for (LowerOptions options : {kStack, kPacked}) {
      options.after_pass = [&](std::string_view pass, kir::Kernel& lowered) {
        if (pass == "outer_aliases")
          lowered.buffers[lowered.findBuffer(c->name())].alias = lowered.findBuffer(a->name());
      };
      const MemoryPlan plan = run(options);
      EXPECT_EQ(plan.buffer("C").alias, a->name());
      EXPECT_EQ(plan.shared_bytes, 32);
      EXPECT_EQ(plan.barriers, 4);
      EXPECT_EQ(needlessBarriers(), needless);
    }
  }

  TensorView* a = shared(add(input({17}), 1), "A");
  TensorView* b = shared(add(a, 1), "B");
  TensorView* c = shared(add(b, 1), "C");
  TensorView* out = output(add(c, 1));
};

TEST_F(SharedMemoryBarriersOfAnAlias, OtherThreadsRuleTheAliasOut) {
  const MemoryPlan plan = run(kStack);
  EXPECT_EQ(plan.buffer("C").alias, "");
  EXPECT_EQ(plan.shared_bytes, 48);
  EXPECT_EQ(plan.barriers, 3);
  EXPECT_EQ(run(kPacked).barriers, 3);
}

TEST_F(SharedMemoryBarriersOfAnAlias, AForcedAliasGetsOneOnTheBackEdge) {
  out->axis(1)->parallelize(TIDy);
  expectFourWithCForcedOntoA(0);
}

// Only thread (x, 0, 0) reads C[x] and then writes A[x], but the alias as a whole changes owners.
TEST_F(SharedMemoryBarriersOfAnAlias, EvenWhereTheReaderIsTheNextWriter) {
  expectFourWithCForcedOntoA(1);
}

// s[i - 1] + s[i] + s[i + 1] along the last axis, with zeros outside.
TensorView* stencil(TensorView* s) {
  TensorView* left = pad(s, {1, -1})->fold();
  std::vector<Slice> from_one(s->rank());
  from_one.back().start = 1;
  TensorView* right = slice(pad(s, {0, 1})->fold(), from_one)->fold();
  return add(add(left, s)->fold(), right);
}

TEST_F(SharedMemoryBarriers, EqualBindingsDoNotExcuseAShiftedRead) {
  TensorView* s = shared(set(input({32, 1024})), "s");
  for (TensorView* tensor : {s, output(stencil(s))}) bindAxes(tensor->split(1, 2), {BIDx, TIDx});
  s->inlineAt(1);
  EXPECT_EQ(run().barriers, 1);
  EXPECT_EQ(needlessBarriers(), 0);
}

TEST_F(SharedMemoryBarriers, AStencilAcrossTilesIsRefused) {
  TensorView* s = shared(set(input({4096})), "s");
  for (TensorView* tensor : {s, output(stencil(s))})
    bindAxes(tensor->split(0, 1024)->split(1, 2), {BIDx, TIDx});
  EXPECT_THAT(refusal(), mentions({"'s'", "axis 0", "across blocks", "MemoryType::Global"}));
  s->inlineAt(1);
  EXPECT_THAT(refusal(), mentions({"'s'", "axis 0", "inline it at 0"}));
}

TEST_F(SharedMemoryBarriers, NoneWhereTheReaderIsTheWriter) {
  TensorView* s = shared(set(input({32, 1024})), "s");
  for (TensorView* tensor : {s, output(neg(s))}) bindAxes(tensor->split(1, 2), {BIDx, TIDx});
  s->inlineAt(1);
  EXPECT_EQ(run().barriers, 0);
}

TEST_F(SharedMemoryBarriers, AnExchangeThroughGlobalMemoryNeedsOneToo) {
  TensorView* first = output(neg(input({3, 128})));
  for (TensorView* tensor : {first, output(set(reversed(first)))}) bindAxes(tensor, {BIDx, TIDx});
  const MemoryPlan plan = run();
  ASSERT_EQ(plan.barriers, 1);
  EXPECT_EQ(plan.barrier_list[0].scope, kir::SyncScope::Block);
  EXPECT_EQ(needlessBarriers(), 0);
}

TEST_F(SharedMemoryBarriers, ScratchThatIsUsedTwiceObeysTheSameRules) {
  TensorView* x = input({64, 256});
  TensorView* y = input({64, 256});
  TensorView* p = sum(x, {1}, /*keep_dim=*/true);
  TensorView* q = sum(y, {1}, /*keep_dim=*/true);
  TensorView* out = output(add(mul(x, p), mul(y, q)));
  transformAllLike(out->split(0, 2));
  parallelizeAllLike(bindAxes(out, {BIDx, TIDy, TIDx}));
  inlineMost();
  run(kStack);
  const MemoryPlan apart = run(kPacked);
  EXPECT_EQ(apart.barriers, 2);

  const auto shareScratch = [](std::string_view pass, kir::Kernel& lowered) {
    std::optional<kir::BufferId> host;
    for (kir::BufferId id = 0; id < lowered.buffers.size() && pass == "outer_aliases"; ++id) {
      if (lowered.buffers[id].memory != MemoryType::Shared) continue;
      lowered.buffers[id].alias = host;
      host = host.value_or(id);
    }
  };
  const MemoryPlan together = run({.after_pass = shareScratch});
  EXPECT_EQ(together.shared_bytes, apart.shared_bytes / 2);
  EXPECT_EQ(together.barriers, 3);
  EXPECT_EQ(needlessBarriers(), 0);
}

TEST_F(SharedMemoryBarriers, ThreadsPastTheLastRowStillEnterACollective) {
  TensorView* total = sum(input({10, 64}), {1});
  TensorView* out = output(add(unsqueeze(total, 1), input({10, 64})));
  transformAllLike(out->split(0, 4));
  parallelizeAllLike(bindAxes(out, {Serial, TIDy, TIDx}));
  total->axis(-1)->parallelize(TIDx);
  inlineMost();
  EXPECT_EQ(run().barriers, 2);
  EXPECT_FALSE(synchronizesInBranch(kernel));
  EXPECT_EQ(needlessBarriers(), 0);
}

class SharedMemoryBranch : public ScheduleTest, public ::testing::WithParamInterface<int64_t> {
 protected:
  // Even threads read s[t], then write s[destination]. Returns s.
  std::vector<double> moveEvenElementsTo(const Expr& destination) {
    KernelBuilder b(threads);
    const kir::BufferId s = b.shared(threads);
    const kir::BufferId held = b.local(1);
    b.add(b.copy(s, t, b.input(threads), t));
    b.add({kir::If{{multipleOf(t, 2)}, {b.copy(held, 0, s, t), b.copy(s, destination, held, 0)}}});
    b.add(b.copy(b.output(threads), t, s, t));
    lowerBuilt(b);
    EXPECT_FALSE(synchronizesInBranch(kernel));
    return runBuilt({ramp(threads)});
  }

  const int64_t threads = GetParam();
  const Expr t = kir::launchIndex(TIDx);
};

TEST_P(SharedMemoryBranch, HoldsNoBarrierForAFalseHazard) {
  const std::vector<double> s = moveEvenElementsTo(t + 1 - 2 * floorMod(t, 2));  // t xor 1
  for (int64_t i = 0; i < threads; ++i) EXPECT_EQ(s[i], i - i % 2) << i;
}

TEST_P(SharedMemoryBranch, IsClosedAndReopenedForARealHazard) {
  const std::vector<double> s = moveEvenElementsTo(floorMod(t + 2, threads));
  for (int64_t i = 0; i < threads; ++i)
    EXPECT_EQ(s[i], i % 2 == 1 ? i : (i + threads - 2) % threads) << i;
}

INSTANTIATE_TEST_SUITE_P(, SharedMemoryBranch, ::testing::Values(32, 128));

using NeedlessBarriers = ScheduleTest;

TEST_F(NeedlessBarriers, NoneWhereTheElementsThatAreReadKeepTheirThread) {
  TensorView* tile = shared(neg(input({8})), "tile");
  bindAxes(tile->split(0, 4), {TIDx});
  bindAxes(output(slice(tile, {{0, 4, 2}}))->split(0, 4), {TIDx});
  EXPECT_EQ(run().barriers, 0);
}

TEST_F(NeedlessBarriers, ARowThatOneThreadHoldsNeedsNoneAndOtherSizesGetTheFallback) {
  TensorView* tile = shared(neg(symbolicInput({3})), "tile");
  for (TensorView* tensor : {tile, output(flip(tile, {0}))}) bindAxes(tensor->split(0, 8), {TIDx});
  EXPECT_EQ(run().barriers, 0);
  KernelExecutor from_fusion;
  KernelExecutor from_kernel;
  from_fusion.compile(fusion, arguments);
  from_kernel.compile(kernel);
  for (const int64_t size : {5, 21, 3, 9}) {
    const Arguments others = {Tensor::random({size})};
    EXPECT_EQ(rerun(others).barriers, size == 3 ? 0 : 1);
    for (KernelExecutor* executor : {&from_fusion, &from_kernel})
      testValidate(fusion, executor->run(others), others);
  }
  EXPECT_EQ(from_fusion.variantCount(), 2);
}

TEST_F(NeedlessBarriers, OneStaysBetweenAGuestAndTheNextOwnerOfItsHostsBytes) {
  TensorView* x = input({2, 2});
  TensorView* wide = shared(castOp(DataType::Double, x), "wide");
  TensorView* held = castOp(DataType::Float, wide);
  TensorView* host = shared(neg(held), "host");
  TensorView* middle = neg(host);
  TensorView* guest = shared(neg(middle), "guest");
  TensorView* out = output(neg(guest));
  for (TensorView* tensor : {host, middle, guest, out}) bindAxes(tensor, {Serial, TIDx});
  inlineAllAt(out, 1);
  wide->promoteReuse();
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.buffer("guest").alias, host->name());
  EXPECT_TRUE(shareBytes(plan, "wide", "guest"));
  EXPECT_EQ(needlessBarriers(), 0);
}

TEST_F(NeedlessBarriers, WritesToEachBlockOfAClusterDoNotWaitForEachOther) {
  bindAxes(output(sum(input({3, 5}), {0})), {BIDx, TIDx});
  fusion.setCluster(BIDx);
  EXPECT_EQ(run().barriers, 1);
}

}  // namespace
}  // namespace fusewright::test
