// Clusters, asynchronous copies, circular buffers and aligned splits in hand schedules.

#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using Kind = SimulatorError::Kind;

class Primitives : public ScheduleTest {
 protected:
  template <class Node>
  std::optional<Kind> reportWithout() const {
    kir::Kernel broken = kernel;
    kir::forEachBody(broken.body, [](kir::Body& body) {
      std::erase_if(body, [](const kir::Stmt& stmt) { return stmt.as<Node>() != nullptr; });
    });
    try {
      simulate(broken, arguments);
    } catch (const SimulatorError& error) {
      return error.kind();
    }
    return std::nullopt;
  }

  void sumAcrossCluster(int64_t blocks) {
    TensorView* x = input({3, 200});
    TensorView* total = sum(x, {1});
    TensorView* y = output(sub(x, unsqueeze(total, 1)->fold()));
    for (TensorView* tensor : {total, y})
      bindAxes(tensor->split(1, blocks, false), {BIDx, BIDy, TIDx});
    fusion.setCluster(BIDy);
  }

  // Rows of 128 pass through shared memory, and come out `backwards` or as they were.
  TensorView* pipeline(int64_t stages, bool backwards) {
    TensorView* tile = shared(set(symbolicInput({7, 128})), "tile");
    TensorView* y = output(neg(backwards ? reversed(tile) : tile));
    bindAxes(tile->split(1, 4), {Serial, TIDx, Vectorize})->inlineAt(1)->circularBuffer(stages);
    bindAxes(y->split(1, 4), {Serial, TIDx, Unroll});
    return tile;
  }
};

TEST_F(Primitives, AClusterReducesBehindOneBarrierOfItsOwn) {
  if (!currentTarget().hasClusters()) GTEST_SKIP() << "this GPU has no clusters";
  sumAcrossCluster(4);
  const MemoryPlan plan = run();
  EXPECT_FALSE(kernel.isCooperative());
  ASSERT_EQ(plan.barriers, 1);
  EXPECT_EQ(plan.barrier_list[0].scope, kir::SyncScope::Cluster);
  EXPECT_NE(reportWithout<kir::Sync>(), std::nullopt);
  EXPECT_EQ(reportWithout<kir::ClusterStart>(), Kind::EarlyAccess);
}

TEST_F(Primitives, ABlockBarrierDoesNotOrderACluster) {
  sumAcrossCluster(2);
  kernel = lower(fusion);
  kir::forEachBody(kernel.body, [](kir::Body& body) {
    for (kir::Stmt& stmt : body) {
      if (auto* sync = stmt.as<kir::Sync>()) sync->scope = kir::SyncScope::Block;
    }
  });
  EXPECT_THROW(simulate(kernel, arguments), SimulatorError);
}

TEST_F(Primitives, AClusterMustBeSmallAndTheTargetMustHaveThem) {
  sumAcrossCluster(10);
  EXPECT_THAT(refusalOf([&] { lower(fusion); }), HasSubstr("at most 8"));
  EXPECT_THAT(refusalOf([&] { lower(fusion, {.target = Target::named("a100")}); }),
              HasSubstr("has no clusters"));
}

TEST_F(Primitives, ACircularBufferHoldsItsStagesAndServesShortLoops) {
  pipeline(3, /*backwards=*/false);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, 3 * 128 * 4);
  EXPECT_EQ(plan.barriers, 0);
  EXPECT_THAT(emitCuda(kernel).text, HasSubstr("cp.async"));
  EXPECT_EQ(reportWithout<kir::AwaitCopies>(), Kind::EarlyAccess);
  for (const int64_t count : {1, 2, 3}) rerun({Tensor::random({count, 128})});
}

TEST_F(Primitives, AThreadKeepsItsElementsInStagesThatAreRoundedUp) {
  TensorView* tile = shared(set(input({7, 5})), "tile");
  bindAxes(output(neg(tile)), {Serial, TIDx});
  bindAxes(tile, {Serial, TIDx})->inlineAt(1)->circularBuffer(2);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, 2 * 8 * 4);
  EXPECT_EQ(plan.barriers, 0);
}

TEST_F(Primitives, OtherThreadsReadACopyOnlyAfterItsWaitAndABarrier) {
  pipeline(2, /*backwards=*/true);
  EXPECT_EQ(run().barriers, 2);
  EXPECT_EQ(needlessBarriers(), 0);
}

TEST_F(Primitives, CopiesFromAheadOfALoopAreOrderedAfterItsWait) {
  // With more stages than iterations, the loop itself copies nothing.
  TensorView* tile = shared(set(input({3})), "tile");
  output(neg(tile))->split(0, 2);
  bindAxes(tile->split(0, 2), {Serial, TIDx})->inlineAt(1)->circularBuffer(4);
  EXPECT_EQ(run().barriers, 1);
  EXPECT_EQ(needlessBarriers(), 0);
}

TEST_F(Primitives, ACopyInFlightKeepsItsBufferAlive) {
  TensorView* x = input({7, 32});
  TensorView* ahead = shared(set(x), "ahead");
  TensorView* later = shared(neg(reversed(ahead)), "later");
  TensorView* y = output(set(reversed(later)));
  TensorView* last = shared(abs(reversed(later)), "last");
  TensorView* z = output(set(reversed(last)));
  for (TensorView* tensor : {ahead, later, y, last, z}) bindAxes(tensor, {Serial, TIDx});
  for (TensorView* tensor : {last, later, ahead}) tensor->inlineAt(1)->promoteReuse();
  EXPECT_TRUE(shareBytes(run(), "ahead", "last"));
  ahead->circularBuffer(2);
  EXPECT_FALSE(shareBytes(run(), "ahead", "last"));
}

TEST_F(Primitives, OnlyACopyOfAnInputInALoopIsFetchedAhead) {
  TensorView* tile = pipeline(3, /*backwards=*/false);
  EXPECT_THAT(refusalOf([&] { tile->circularBuffer(0); }), HasSubstr("stages"));
  tile->setMemoryType(MemoryType::Local);
  run();
  tile->copyAsync();
  EXPECT_THAT(refusal(), HasSubstr("needs shared memory"));
  tile->circularBuffer(2);
  run();
  tile->inlineAt(0)->setMemoryType(MemoryType::Shared);
  EXPECT_THAT(refusal(), HasSubstr("no serial loop"));
}

TEST_F(Primitives, AnAlignedSplitGivesOddRowsVectors) {
  TensorView* x = symbolicInput({5, 101});
  TensorView* y = output(neg(x));
  TensorView* loaded = x->cacheAfter();
  y->cacheBefore();
  y->splitAligned(1, 4, rowStart(y));
  transformAllLike(y);
  parallelizeAllLike(bindAxes(y, {BIDx, TIDx}));
  for (TensorView* tensor : {loaded, y}) tensor->axis(2)->parallelize(TryVectorize);
  run();
  EXPECT_EQ(widestAccess(kernel, x), 4);
  EXPECT_EQ(widestAccess(kernel, y), 4);
}

TEST_F(Primitives, AnAlignedSplitCannotFollowItselfOrAReducedAxis) {
  TensorView* total = output(sum(input({5, 101}), {0}));
  for (const size_t axis : {0, 1})
    EXPECT_THAT(refusalOf([&] { total->splitAligned(1, 4, coordinate(axis)); }),
                HasSubstr("other axes that are not reduced"));
}

}  // namespace
}  // namespace fusewright::test
