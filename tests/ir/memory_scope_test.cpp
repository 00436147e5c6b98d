// inferMemoryTypes moves a tensor only as far as its readers need.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

class SharedMemoryInference : public ScheduleTest {
 protected:
  // `kept` is read by the thread that wrote it, and `moved` is read backwards.
  void define(const Shape& sizes, const std::vector<ParallelType>& types) {
    kept = neg(input(sizes));
    moved = exp(kept)->setLabel("moved");
    out = output(set(reversed(moved)));
    for (TensorView* tensor : {kept, moved, out}) bindAxes(tensor, types);
  }

  TensorView* kept = nullptr;
  TensorView* moved = nullptr;
  TensorView* out = nullptr;
};

TEST_F(SharedMemoryInference, AReadAcrossThreadsGoesThroughSharedMemory) {
  define({3, 96}, {BIDx, TIDx});
  EXPECT_THAT(refusal(), mentions({"'moved'", "axis 1", "across threads", "inferMemoryTypes"}));
  inferMemoryTypes(fusion);
  EXPECT_EQ(kept->getMemoryType(), MemoryType::Local);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.buffer("moved").memory, MemoryType::Shared);
  EXPECT_THAT(plan.buffer("moved").note, mentions({out->name(), "axis 1", "across threads"}));
  EXPECT_THAT(toString(plan), HasSubstr(plan.buffer("moved").note));
  EXPECT_EQ(plan.barriers, 1);
}

TEST_F(SharedMemoryInference, AReadAcrossBlocksGoesBehindAGridBarrier) {
  define({64, 6}, {TIDx, BIDx});
  EXPECT_THAT(refusal(), mentions({"'moved'", "axis 1", "across blocks", "inferMemoryTypes"}));
  inferMemoryTypes(fusion);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.buffer("moved").memory, MemoryType::Global);
  EXPECT_THAT(plan.buffer("moved").note, HasSubstr("across blocks"));
  ASSERT_EQ(plan.barriers, 1);
  EXPECT_EQ(plan.barrier_list[0].scope, kir::SyncScope::Grid);
  EXPECT_EQ(needlessBarriers(), 0);
}

TEST_F(SharedMemoryInference, AGridThatCannotBeResidentIsRefused) {
  define({2, 50000}, {TIDx, BIDx});
  inferMemoryTypes(fusion);
  EXPECT_THAT([&] { run(); }, ::testing::ThrowsMessage<ResourceError>(
                                  mentions({"50000 blocks", "resident", "use fewer blocks"})));
}

TEST_F(SharedMemoryInference, AWiderMemoryThatTheUserChoseStays) {
  define({3, 96}, {BIDx, TIDx});
  moved->setMemoryType(MemoryType::Global);
  inferMemoryTypes(fusion);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.buffer("moved").memory, MemoryType::Global);
  EXPECT_FALSE(kernel.isCooperative());
}

TEST_F(SharedMemoryInference, ABlockReductionLeavesItsResultInEveryThread) {
  TensorView* x = input({3, 96});
  TensorView* total = sum(x, {1}, /*keep_dim=*/true);
  parallelizeAllLike(bindAxes(output(sub(x, total)), {BIDx, TIDx}));
  inferMemoryTypes(fusion);
  EXPECT_EQ(run().buffer(total->name()).memory, MemoryType::Local);
}

}  // namespace
}  // namespace fusewright::test
