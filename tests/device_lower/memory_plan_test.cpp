// What a memory plan tells its reader: bounds, occupancy, advice and bank conflicts.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class SharedMemoryPlan : public ScheduleTest {
 protected:
  TensorView* reverseThroughTile(TensorView* x) {
    TensorView* tile = shared(set(x), "");
    for (TensorView* tensor : {tile, output(set(reversed(tile)))})
      bindAxes(tensor->split(0, 128), {Serial, TIDx});
    return tile;
  }

  TensorView* transposeThroughTile(int64_t width) {
    TensorView* tile = bindAxes(shared(set(input({32, width})), "tile"), {Serial, TIDx});
    bindAxes(output(set(transpose(tile)->fold())), {Serial, TIDx});
    return tile;
  }

  // Of the write, then of the read.
  std::vector<int> conflictWays() {
    std::vector<int> ways;
    for (const MemoryPlan::SharedAccess& access : run().shared_accesses)
      ways.push_back(access.bank_conflict_ways);
    return ways;
  }
};

TEST_F(SharedMemoryPlan, GivesAdviceThatHoldsWhenFollowed) {
  TensorView* first = reverseThroughTile(input({4096}));
  reverseThroughTile(input({16384}));
  for (LowerOptions options : {kStack, kPacked}) {
    options.automatic_promotion = false;
    first->promoteReuse(false);
    const MemoryPlan before = run(options);
    EXPECT_EQ(before.lower_bound_bytes, 64 * 1024);
    EXPECT_EQ(before.occupancy.limited_by, "shared memory");
    EXPECT_THAT(before.advice,
                ElementsAre(str("promoting ", first->name(),
                                " saves 16 KB for one barrier: 2 → 3 blocks an SM")));
    first->promoteReuse();
    const MemoryPlan after = run(options);
    EXPECT_EQ(after.shared_bytes, before.shared_bytes - int64_t{16} * 1024);
    EXPECT_EQ(after.barriers, before.barriers + 1);
    EXPECT_EQ(after.occupancy.blocks_per_sm, 3);
    EXPECT_THAT(after.advice, IsEmpty());
  }
}

TEST_F(SharedMemoryPlan, SaysWhenASavingGainsNoBlock) {
  reverseThroughTile(input({256}));
  reverseThroughTile(input({256}));
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.occupancy.blocks_per_sm, 16);
  EXPECT_EQ(plan.occupancy.limited_by, "threads");
  EXPECT_THAT(plan.advice, ElementsAre(mentions({"saves 1 KB", "still 16 blocks"})));
}

TEST_F(SharedMemoryPlan, CountsBlocksForTheTarget) {
  reverseThroughTile(input({10240}));
  EXPECT_EQ(run().occupancy.blocks_per_sm, 5);
  EXPECT_EQ(memoryPlan(lower(fusion, {.target = Target::named("l4")})).occupancy.blocks_per_sm, 2);
}

TEST_F(SharedMemoryPlan, AsksForSizesWhereTheyAreSymbolic) {
  reverseThroughTile(symbolicInput({200}));
  EXPECT_EQ(run().shared_bytes, 1024);
  kernel = lower(fusion);
  EXPECT_THAT([&] { memoryPlan(kernel); },
              ::testing::ThrowsMessage<Error>(HasSubstr("give memoryPlan the arguments' sizes")));
  EXPECT_EQ(memoryPlan(kernel, {{1000}}).shared_bytes, 4096);
}

TEST_F(SharedMemoryPlan, AColumnOfASquareTileLiesInOneBankUntilItIsPadded) {
  TensorView* tile = transposeThroughTile(32);
  EXPECT_THAT(conflictWays(), ElementsAre(1, 32));
  tile->padStorage(32, 1);
  EXPECT_THAT(conflictWays(), ElementsAre(1, 1));
}

TEST_F(SharedMemoryPlan, AColumnOfAnOddTileSpreadsOverAllBanks) {
  transposeThroughTile(33);
  EXPECT_THAT(conflictWays(), ElementsAre(1, 1));
}

TEST_F(SharedMemoryPlan, VectorsAndBroadcastsDoNotConflict) {
  TensorView* tile = bindAxes(shared(set(input({128})), "tile")->split(0, 4), {TIDx, Vectorize});
  bindAxes(output(add(unsqueeze(tile, 1)->fold(), input({128, 32}))), {Serial, TIDx});
  EXPECT_THAT(conflictWays(), ElementsAre(1, 1));
}

}  // namespace
}  // namespace fusewright::test
