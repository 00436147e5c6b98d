// Bytes, addresses and barriers of small graphs, under both allocators.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

TensorView* pad1(TensorView* x) { return pad(x, {0, 1}); }

class SharedMemoryFigures : public ScheduleTest {
 protected:
  using Offsets = std::vector<std::pair<std::string, int64_t>>;

  MemoryPlan expectStack(int64_t bytes, int64_t barriers, const Offsets& offsets) {
    MemoryPlan plan = run(kStack);
    EXPECT_EQ(plan.shared_bytes, bytes);
    EXPECT_EQ(plan.barriers, barriers);
    for (const auto& [label, offset] : offsets) {
      EXPECT_EQ(plan.buffer(label).offset, offset) << label;
      EXPECT_EQ(plan.buffer(label).alias, "") << label;
    }
    return plan;
  }

  void expectPacked(int64_t most_bytes, int64_t barriers) {
    const MemoryPlan plan = run(kPacked);
    EXPECT_LE(plan.shared_bytes, most_bytes);
    EXPECT_EQ(plan.barriers, barriers);
  }

  // These two return A.
  TensorView* defineReorderedPush(int64_t size) {
    TensorView* a = shared(ones({size}), "A");
    TensorView* b = shared(pad1(a), "B");
    TensorView* c = shared(mul(broadcast(sum(mul(b, b), {0}), {true}), b), "C");
    output(add(b, b));
    output(neg(c));
    return a;
  }

  TensorView* defineLoopEnd() {
    TensorView* a = shared(ones({5, 6, 7}), "A");
    output(set(shared(pad1(neg(a)), "B")));
    for (TensorView* tensor : fusion.allTvs()) bindAxes(tensor, {TIDx});
    return a->inlineAt(-1);
  }

  void bindAllToThreads() {
    for (TensorView* tensor : fusion.allTvs()) {
      if (tensor->nDims() > 0) bindAxes(tensor, {TIDx});
    }
  }
};

TEST_F(SharedMemoryFigures, TheIntroductoryExample) {
  Fusion fusion;
  FusionGuard guard(&fusion);
  TensorView* x = makeContigConcreteTensor({7});
  fusion.addInput(x);
  TensorView* a = set(x);
  TensorView* b = pad(neg(a), {0, 1});
  fusion.addOutput(neg(b));
  a->setMemoryType(MemoryType::Shared);
  b->setMemoryType(MemoryType::Shared);
  a->promoteReuse();

  kir::Kernel kernel = lower(fusion, {.shared_allocator = SharedAllocator::Stack});
  MemoryPlan plan = memoryPlan(kernel);

  EXPECT_EQ(plan.shared_bytes, 32);
  EXPECT_EQ(plan.barriers, 1);
  EXPECT_EQ(plan.buffer(a->name()).bytes, 28);
  EXPECT_EQ(plan.buffer(b->name()).offset, 0);
  EXPECT_EQ(barriersBetween(plan, a->name(), b->name()), 1);
  testValidate(fusion, {Tensor::random({7})}, kStack);
}

TEST_F(SharedMemoryFigures, Simple) {
  TensorView* t = output(set(shared(set(ones({5})), "A")));
  TensorView* s = output(sum(t, {0}));
  output(set(shared(mul(s, ones({6})), "B")));
  expectStack(52, 0, {{"B", 0}, {"A", 32}});
  expectPacked(24, 0);
}

TEST_F(SharedMemoryFigures, ReorderedPush) {
  defineReorderedPush(5);
  expectStack(84, 0, {{"C", 0}, {"B", 32}, {"A", 64}});
  expectPacked(56, 0);
}

TEST_F(SharedMemoryFigures, ReorderedPushPromoted) {
  defineReorderedPush(5)->promoteReuse();
  const MemoryPlan plan = expectStack(56, 1, {{"B", 0}, {"A", 32}, {"C", 32}});
  EXPECT_EQ(barriersBetween(plan, "A", "C"), 1);
  expectPacked(56, 0);
}

TEST_F(SharedMemoryFigures, Downstream) {
  TensorView* a = shared(ones({7}), "A");
  TensorView* b = shared(pad1(neg(a)), "B");
  output(neg(shared(pad1(neg(b)), "C")));
  expectStack(108, 0, {{"C", 0}, {"B", 48}, {"A", 80}});
  expectPacked(36, 0);

  a->promoteReuse();
  const MemoryPlan plan = expectStack(80, 1, {{"A", 0}, {"C", 0}, {"B", 48}});
  EXPECT_EQ(barriersBetween(plan, "A", "B"), 1);
  EXPECT_TRUE(plan.buffer("A").promoted);
  expectPacked(36, 0);

  a->promoteReuse(false);
  expectStack(108, 0, {});
}

TEST_F(SharedMemoryFigures, Several) {
  TensorView* a = shared(ones({7}), "A");
  TensorView* b = shared(pad1(neg(neg(a))), "B");
  TensorView* c = shared(pad1(neg(neg(b))), "C");
  output(neg(shared(pad1(neg(neg(c))), "D")));
  expectStack(156, 0, {{"D", 0}, {"C", 48}, {"B", 96}, {"A", 128}});
  expectPacked(40, 0);

  a->promoteReuse();
  c->promoteReuse();
  const MemoryPlan plan = expectStack(80, 2, {{"A", 0}, {"C", 0}, {"B", 48}, {"D", 0}});
  EXPECT_EQ(barriersBetween(plan, "A", "B"), 1);
  EXPECT_EQ(barriersBetween(plan, "C", "D"), 1);
  expectPacked(40, 0);
}

TEST_F(SharedMemoryFigures, LoopEnd) {
  defineLoopEnd();
  expectStack(980, 0, {{"B", 0}, {"A", 960}});
  expectPacked(980, 0);
}

TEST_F(SharedMemoryFigures, ALifetimeThatEndsWithALoopGetsItsBarrier) {
  defineLoopEnd()->promoteReuse();
  const MemoryPlan plan = expectStack(960, 1, {{"A", 0}, {"B", 0}});
  EXPECT_EQ(barriersBetween(plan, "A", "B"), 1);
  expectPacked(960, 1);
  EXPECT_EQ(needlessBarriers(), 0);
}

TEST_F(SharedMemoryFigures, ABlockReductionFreesAInSimple) {
  TensorView* s = sum(output(set(shared(set(ones({160})), "A"))), {0});
  // Read back from global memory, the sum would need a barrier of its own.
  output(set(s));
  output(set(shared(mul(s, ones({192})), "B")));
  bindAllToThreads();
  const MemoryPlan plan = run(kStack);
  EXPECT_EQ(plan.barriers, 1);
  EXPECT_EQ(plan.buffer("A").offset, plan.buffer("B").offset);
  EXPECT_EQ(plan.shared_bytes, 32 + 192 * 4);  // six warps' partial sums, aligned, and B
  expectPacked(plan.shared_bytes, 1);
}

TEST_F(SharedMemoryFigures, ABlockReductionFreesAInReorderedPush) {
  defineReorderedPush(159);
  bindAllToThreads();
  const MemoryPlan plan = run(kStack);
  EXPECT_EQ(plan.barriers, 1);
  EXPECT_EQ(plan.buffer("B").offset, 0);
  EXPECT_EQ(plan.buffer("A").offset, plan.buffer("C").offset);
  EXPECT_EQ(plan.shared_bytes, 640 + 32 + 640);  // B, five warps' partial sums, and C
  expectPacked(plan.shared_bytes, 1);
}

TEST_F(SharedMemoryFigures, OneBarrierServesEveryPromotionThatIsOpen) {
  TensorView* a = shared(set(input({8})), "A");
  TensorView* b = shared(set(input({8})), "B");
  output(neg(shared(pad1(add(a, b)), "C")));
  a->promoteReuse();
  b->promoteReuse();
  expectStack(64, 1, {{"B", 0}, {"A", 32}, {"C", 0}});
}

TEST_F(SharedMemoryFigures, PromotingTheLastBufferCostsNothing) {
  TensorView* a = shared(set(input({8})), "A");
  output(neg(a));
  a->promoteReuse();
  expectStack(32, 0, {{"A", 0}});
  expectPacked(32, 0);
}

}  // namespace
}  // namespace fusewright::test
