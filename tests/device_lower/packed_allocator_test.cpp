// What the packed allocator reuses, and when it pays a barrier for that.
#include <algorithm>

#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

class SharedMemoryOwners : public ScheduleTest {
 protected:
  // Two loops pass a vector through a shared buffer each. Thread t takes slot t of the first.
  MemoryPlan passThrough(const Expr& second_slot, bool promote,
                         DataType second_type = DataType::Float) {
    KernelBuilder b(64);
    const kir::BufferId first = b.shared(256);
    const kir::BufferId second = b.shared(256, second_type);
    const kir::BufferId held = b.local(4);
    b.kernel.buffers[first].promote_reuse = promote;
    const Expr i = loopIndex("i");
    const Expr j = loopIndex("j");
    b.add(loop(
        i, 4,
        {b.copy(first, t + 64 * i, b.input(256), t + 64 * i), b.copy(held, i, first, t + 64 * i)}));
    b.add(loop(j, 4,
               {b.copy(second, second_slot + 64 * j, held, j),
                b.copy(b.output(256), t + 64 * j, second, second_slot + 64 * j)}));
    MemoryPlan plan = lowerBuilt(b);
    EXPECT_EQ(runBuilt({ramp(256)}), ramp(256).values());
    return plan;
  }

  const Expr t = kir::launchIndex(TIDx);
};

TEST_F(SharedMemoryOwners, BytesThatKeepTheirThreadNeedNoBarrier) {
  for (const bool promote : {false, true}) {
    const MemoryPlan plan = passThrough(t, promote);
    EXPECT_EQ(plan.shared_bytes, 1024);
    EXPECT_EQ(plan.barriers, 0);
  }
}

TEST_F(SharedMemoryOwners, AReversedIndexCostsExactlyOneBarrier) {
  const MemoryPlan plan = passThrough(63 - t, /*promote=*/true);
  EXPECT_EQ(plan.shared_bytes, 1024);
  ASSERT_EQ(plan.barriers, 1);
  EXPECT_EQ(plan.barrier_list[0].cause, kir::SyncCause::Promotion);
}

TEST_F(SharedMemoryOwners, WithoutPromotionAReversedIndexCostsBytes) {
  const MemoryPlan plan = passThrough(63 - t, /*promote=*/false);
  EXPECT_EQ(plan.shared_bytes, 2048);
  EXPECT_EQ(plan.barriers, 0);
}

TEST_F(SharedMemoryOwners, AreProvenForAnyNumberOfThreads) {
  TensorView* x = symbolicInput({1000});
  const Scalar threads = integerInput(64);
  for (const char* label : {"A", "B"}) {
    TensorView* tile = shared(neg(x), label);
    for (TensorView* tensor : {tile, output(exp(tile))})
      bindAxes(tensor->split(0, threads), {Serial, TIDx});
  }
  kernel = lower(fusion);
  for (const int count : {64, 100}) {
    const MemoryPlan plan = rerun({arguments[0], count});
    EXPECT_EQ(plan.shared_bytes, plan.buffer("A").bytes);
    EXPECT_EQ(plan.barriers, 0);
  }
}

TEST_F(SharedMemoryOwners, AreToldApartInEitherDirection) {
  const std::vector<Expr> slots = {t, 63 - t, 64 - t, t + 1, 126 - 2 * t, 127 - 2 * t, 127 - t};
  for (const Expr& written : slots) {
    for (const Expr& read : slots) {
      SCOPED_TRACE(str(written, " then ", read));
      KernelBuilder b(64);
      const kir::BufferId x = b.input(128);
      const kir::BufferId s = b.shared(128);
      b.add(b.copy(s, t, x, t));
      b.add(b.copy(s, t + 64, x, t + 64));
      b.add({kir::Sync{}});
      b.add(b.copy(s, written, x, t));
      b.add(b.copy(b.output(64), t, s, read));
      const int64_t barriers = lowerBuilt(b).barriers;
      EXPECT_NO_THROW(simulate(kernel, {ramp(128)}));
      if (written == read) {
        EXPECT_EQ(barriers, 1);
      }
    }
  }
}

TEST_F(SharedMemoryOwners, DependOnTheWidthOfAnElementAndNotOnItsType) {
  EXPECT_EQ(passThrough(t, /*promote=*/true, DataType::Int32).barriers, 0);
  EXPECT_EQ(passThrough(t, /*promote=*/true, DataType::Half).barriers, 1);
}

constexpr int64_t kKB = 1024;

class SharedMemoryPacking : public ScheduleTest {
 protected:
  // Reverses x into an output, through a tile. No barrier follows the tile's last read.
  TensorView* reverseThrough(const std::string& label, TensorView* x) {
    TensorView* tile = shared(set(x), label);
    for (TensorView* tensor : {tile, output(set(reversed(tile)))})
      bindAxes(tensor->split(0, 256), {Serial, TIDx});
    return tile;
  }

  TensorView* reverseThrough(const std::string& label, int64_t bytes) {
    return reverseThrough(label, input({bytes / 4}));
  }

  // Reverses each row of 64 once for each tile, by way of a register, in one serial loop.
  std::vector<TensorView*> reverseRowsThrough(const std::vector<std::string>& labels) {
    TensorView* value = input({5, 64});
    std::vector<TensorView*> tiles;
    for (const std::string& label : labels) {
      tiles.push_back(shared(set(value), label));
      value = add(reversed(tiles.back()), 1);
    }
    output(value);
    for (TensorView* tensor : fusion.allTvs()) bindAxes(tensor, {Serial, TIDx})->inlineAt(1);
    return tiles;
  }
};

TEST_F(SharedMemoryPacking, PromotesSoThatTheKernelFits) {
  reverseThrough("A", 128 * kKB);
  reverseThrough("B", 128 * kKB);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, 128 * kKB);
  ASSERT_EQ(plan.barriers, 3);
  EXPECT_THAT(plan.barrier_list[1].reason, HasSubstr("so that the kernel fits"));
  EXPECT_EQ(needlessBarriers(), 0);
  EXPECT_THROW(run({.automatic_promotion = false}), ResourceError);
  EXPECT_THROW(run(kStack), ResourceError);
}

TEST_F(SharedMemoryPacking, PromotesForOccupancyUnlessSwitchedOff) {
  TensorView* a = reverseThrough("A", 64 * kKB);
  reverseThrough("B", 64 * kKB);
  const MemoryPlan on = run();
  EXPECT_EQ(on.shared_bytes, 64 * kKB);
  EXPECT_EQ(on.occupancy.blocks_per_sm, 3);
  ASSERT_EQ(on.barriers, 3);
  EXPECT_THAT(on.barrier_list[1].reason, HasSubstr("3 blocks an SM instead of 1"));

  const MemoryPlan off = run({.automatic_promotion = false});
  EXPECT_EQ(off.shared_bytes, 128 * kKB);
  EXPECT_EQ(off.occupancy.blocks_per_sm, 1);
  EXPECT_EQ(off.barriers, 2);

  a->promoteReuse();
  EXPECT_EQ(run({.automatic_promotion = false}).shared_bytes, 64 * kKB);
}

TEST_F(SharedMemoryPacking, DoesNotPromoteWhereThreadsLimitOccupancy) {
  reverseThrough("A", 4 * kKB);
  reverseThrough("B", 4 * kKB);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, 8 * kKB);
  EXPECT_EQ(plan.barriers, 2);
}

TEST_F(SharedMemoryPacking, DoesNotPromoteWhereTheSavingAdmitsNoBlock) {
  reverseThrough("A", 80 * kKB);
  reverseThrough("B", 8 * kKB);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.occupancy.blocks_per_sm, 2);
  EXPECT_EQ(plan.barriers, 2);
}

TEST_F(SharedMemoryPacking, BuysOnlyTheBarriersThatGainBlocks) {
  reverseThrough("A", 64 * kKB);
  reverseThrough("B", 64 * kKB);
  reverseThrough("C", 1 * kKB);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.occupancy.blocks_per_sm, 3);
  EXPECT_EQ(plan.barriers, 4);
}

TEST_F(SharedMemoryPacking, IgnoresAPromotionThatSavesNoBytes) {
  reverseThrough("A", 1 * kKB)->promoteReuse();
  reverseThrough("B", 1 * kKB);
  reverseThrough("C", 4 * kKB);  // whatever happens to A, B and C take 5 KB
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, 5 * kKB);
  EXPECT_EQ(plan.barriers, 3);
}

TEST_F(SharedMemoryPacking, OnePlanIsSafeForEverySize) {
  for (const char* label : {"A", "B", "C", "D"}) reverseThrough(label, symbolicInput({300}));
  for (const LowerOptions& options : {kStack, kPacked}) {
    kernel = lower(fusion, options);
    for (const Shape& sizes : {Shape{300, 300, 300, 300}, {2000, 1, 7, 900}, {3, 1500, 2049, 0}}) {
      Arguments others;
      for (const int64_t size : sizes) others.emplace_back(Tensor::random({size}));
      const MemoryPlan plan = rerun(others);
      EXPECT_EQ(plan.barriers, 4);
      EXPECT_FALSE(shareBytes(plan, "B", "C"));
    }
  }
  EXPECT_EQ(rerun(arguments).shared_bytes, 2 * 512 * 4);
}

TEST_F(SharedMemoryPacking, PlansAgainWhenLargerArgumentsWouldNotFit) {
  reverseThrough("A", symbolicInput({256}));
  reverseThrough("B", symbolicInput({256}));
  KernelExecutor executor;
  executor.compile(fusion, arguments);
  EXPECT_EQ(memoryPlan(executor.kernel(), {{256}, {256}}).barriers, 2);
  const Arguments large = {Tensor::random({32768}), Tensor::random({32768})};
  testValidate(fusion, executor.run(large), large);
  EXPECT_EQ(memoryPlan(executor.kernel(), {{32768}, {32768}}).shared_bytes, 128 * kKB);
}

TEST_F(SharedMemoryPacking, ReusesInsideASerialLoop) {
  reverseRowsThrough({"A", "B", "C", "D"});
  EXPECT_EQ(run(kStack).shared_bytes, 4 * 256);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, 2 * 256);
  EXPECT_EQ(plan.barriers, 4);
}

TEST_F(SharedMemoryPacking, MakesTheBackEdgeSafe) {
  for (TensorView* tile : reverseRowsThrough({"A", "B"})) tile->promoteReuse();
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, 256);
  EXPECT_EQ(plan.barriers, 4);
  EXPECT_EQ(needlessBarriers(), 0);
}

TEST_F(SharedMemoryPacking, FillsAHoleUnderALiveBuffer) {
  TensorView* value = input({64});
  for (const char* label : {"A", "B", "C", "D"})
    value = reversed(bindAxes(shared(neg(value), label), {TIDx}));
  bindAxes(output(neg(value)), {TIDx});
  EXPECT_EQ(run(kStack).shared_bytes, 3 * 256);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, 2 * 256);
  EXPECT_EQ(plan.lower_bound_bytes, 2 * 256);
  EXPECT_EQ(plan.barriers, 4);
}

TEST_F(SharedMemoryPacking, PlansScratchWithTheRest) {
  reverseThrough("A", 1 * kKB);
  reverseThrough("B", 1 * kKB);
  bindAxes(output(sum(input({256}), {0})), {TIDx});
  const MemoryPlan plan = run();
  const auto scratch =
      std::ranges::find(plan.buffers, "reduction scratch", &MemoryPlan::Buffer::note);
  ASSERT_NE(scratch, plan.buffers.end());
  EXPECT_TRUE(shareBytes(plan, "A", scratch->name));
  EXPECT_EQ(plan.shared_bytes, 2 * kKB);
  EXPECT_EQ(plan.barriers, 3);
}

}  // namespace
}  // namespace fusewright::test
