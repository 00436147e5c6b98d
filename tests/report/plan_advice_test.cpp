// The plan says why buffers share no bytes, and the changes that it advises do what it says.
#include <fusewright_gtest.h>
#include <gtest/gtest-spi.h>

#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;
using Cause = WhyNot::Cause;

// Two tiles in turn, each read backwards, with registers between them.
class TwoTiles : public ScheduleTest {
 protected:
  TwoTiles() {
    for (TensorView* tensor : {start, first, held, second, out}) bindAxes(tensor, {Serial, TIDx});
  }

  TensorView* start = exp(input({4, 64}))->setLabel("start");
  TensorView* first = shared(neg(start), "first");
  TensorView* held = set(reversed(first))->setLabel("held");
  TensorView* second = shared(neg(held), "second");
  TensorView* out = output(neg(reversed(second)));
};

TEST_F(TwoTiles, WhyNotNamesTheElementThatChangesThreads) {
  const MemoryPlan plan = run();
  const WhyNot answer = whyNot(plan, "second", "first");
  EXPECT_EQ(answer.cause, Cause::NeedsBarrier);
  EXPECT_EQ(answer.position, plan.buffer("second").lifetime.inner.first);
  EXPECT_THAT(answer.reason, mentions({"thread (63, 0, 0) reads element 0 of T2 'first'",
                                       "thread (0, 0, 0) writes element 0 of T5 'second'"}));
  EXPECT_THAT(toString(plan), HasSubstr(answer.reason));
  EXPECT_THAT(toHtml(plan, emitCuda(kernel)), HasSubstr("writes element 0 of T5"));
  EXPECT_EQ(whyNot(plan, "first", "held").cause, Cause::OtherMemory);
  EXPECT_EQ(whyNot(plan, "start", "held").cause, Cause::None);

  first->promoteReuse();
  const MemoryPlan after = run();
  EXPECT_THAT(after, SharesBytes("first", "second"));
  EXPECT_THAT(after, AllOf(SharedBytesAtMost(1024), HasBarriers(3)));
  EXPECT_THAT(idlePromotions(after), IsEmpty());
  EXPECT_THAT(sideBySide(plan, after), mentions({"*  shared bytes    2048", "1024 shared at 0"}));
}

TEST_F(TwoTiles, APromotionThatDidNothingSaysWhy) {
  held->inlineAt(2);
  first->promoteReuse();
  second->promoteReuse();
  const MemoryPlan plan = run();
  const WhyNot answer = whyNot(plan, "first", "second");
  EXPECT_EQ(answer.cause, Cause::BothLive);
  EXPECT_EQ(answer.position, plan.buffer("second").lifetime.inner.first);
  EXPECT_THAT(idlePromotions(plan),
              ElementsAre("promoteReuse on T2 'first' did nothing: " + answer.reason,
                          HasSubstr("no shared buffer is written after it")));
  EXPECT_THAT(toString(plan), HasSubstr("did nothing"));
}

TEST_F(TwoTiles, EachChangeForThePeakGivesWhatItSays) {
  const MemoryPlan plan = run();
  EXPECT_THAT(plan.peak, ::testing::UnorderedElementsAre(first->name(), second->name()));
  const std::vector<ScheduleChange> changes = changesForPeak(plan);
  ASSERT_GE(changes.size(), 2);
  EXPECT_TRUE(std::ranges::is_sorted(changes, {}, &ScheduleChange::shared_bytes));
  for (const ScheduleChange& change : changes) {
    Fusion changed = fusion;
    change.applyTo(changed);
    testValidate(changed, arguments);
    const MemoryPlan after = memoryPlan(lower(changed));
    EXPECT_LT(after.shared_bytes, plan.shared_bytes);
    EXPECT_THAT(after, AllOf(SharedBytesAtMost(change.shared_bytes), HasBarriers(change.barriers)));
  }
}

TEST_F(TwoTiles, AFailedMatcherPrintsThePlan) {
  const MemoryPlan plan = run();
  EXPECT_THAT(plan, Not(SharesBytes("first", "second")));
  EXPECT_NONFATAL_FAILURE(EXPECT_THAT(plan, SharesBytes("first", "second")),
                          "would need a barrier");
  EXPECT_NONFATAL_FAILURE(EXPECT_THAT(plan, SharedBytesAtMost(2047)), "Memory plan of kernel");
  EXPECT_NONFATAL_FAILURE(EXPECT_THAT(plan, HasBarriers(0)), "T2 'first' is written before");
}

TEST_F(TwoTiles, StacksDecisionsNameBarriersByPosition) {
  first->promoteReuse();
  const MemoryPlan plan = run(kStack);
  EXPECT_THAT(
      kernel.decisions,
      ::testing::Contains(str("at the barrier at ", plan.barrier_list[1].position, ": pop T2")));
}

using Advice = ScheduleTest;

TEST_F(Advice, AKernelThatDoesNotFitIsToldWhatWould) {
  TensorView* tile = shared(exp(neg(input({64, 1024}))), "tile");
  TensorView* out = output(neg(reversed(tile)));
  parallelizeAllLike(bindAxes(out, {Serial, TIDx}));
  inlineMost({tile->definition()->operands[0].tensor});
  EXPECT_THAT([&] { run(); }, ::testing::ThrowsMessage<ResourceError>(
                                  mentions({"inlineAt(1) on T2 'tile' gives 4096", "which fits"})));
  tile->inlineAt(1);
  EXPECT_EQ(run().shared_bytes, 4096);
}

class Conflicts : public ScheduleTest,
                  public ::testing::WithParamInterface<std::pair<int, DataType>> {};

TEST_P(Conflicts, ComeWithTheLayoutThatRemovesThem) {
  const auto [width, dtype] = GetParam();
  TensorView* tile = bindAxes(shared(set(input({32, width}, dtype)), "tile"), {Serial, TIDx});
  bindAxes(output(set(tile)), {TIDx});
  const MemoryPlan before = run();
  const std::vector<ScheduleChange> changes = changesForConflicts(before);
  ASSERT_EQ(changes.size(), 1);
  EXPECT_THAT(toString(before), HasSubstr("'tile' removes its conflicts"));
  changes[0].applyTo(fusion);
  const MemoryPlan after = run();
  for (const MemoryPlan::SharedAccess& access : after.shared_accesses)
    EXPECT_EQ(access.bank_conflict_ways, 1);
  EXPECT_EQ(after.shared_bytes, changes[0].shared_bytes);
}

INSTANTIATE_TEST_SUITE_P(Widths, Conflicts,
                         ::testing::Values(std::pair(32, DataType::Float),
                                           std::pair(48, DataType::Float),
                                           std::pair(64, DataType::Half),
                                           std::pair(32, DataType::Double)));

}  // namespace
}  // namespace fusewright::test
