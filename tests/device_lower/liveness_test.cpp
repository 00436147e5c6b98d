// Which loops keep a buffer alive, and which buffers may alias.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using SharedMemoryLiveness = ScheduleTest;
using RegisterAliases = ScheduleTest;

TEST_F(SharedMemoryLiveness, ABlockBoundLoopDoesNotKeepBuffersAlive) {
  TensorView* a = shared(set(input({4, 63})), "A");
  TensorView* out = output(neg(shared(pad(neg(a), {0, 1}), "B")));
  for (TensorView* tensor : fusion.allTvs()) bindAxes(tensor, {Serial, TIDx})->inlineAt(1);
  a->promoteReuse();
  EXPECT_EQ(run(kStack).shared_bytes, 256 + 252);

  out->axis(0)->parallelize(BIDx);
  const MemoryPlan plan = run(kStack);
  EXPECT_EQ(plan.shared_bytes, 256);
  EXPECT_EQ(barriersBetween(plan, "A", "B"), 1);
}

TEST_F(SharedMemoryLiveness, AVectorizedLoopDoesNotKeepBuffersAlive) {
  for (const ParallelType type : {Vectorize, Unroll, Serial}) {
    SCOPED_TRACE(toString(type));
    KernelBuilder b(64);
    const kir::BufferId x = b.input(256);
    const kir::BufferId y = b.output(256);
    const kir::BufferId first = b.shared(256);
    const kir::BufferId between = b.local(4);
    const kir::BufferId second = b.shared(260);  // of another size, to rule out an alias
    b.kernel.buffers[first].promote_reuse = true;
    const Expr i = loopIndex("i");
    const int width = type == Vectorize ? 4 : 1;
    const Expr lane = type == Vectorize ? 0 : i;
    const Expr at = b.thread * 4 + lane;
    b.add(loop(i, 4,
               {b.copy(first, at, x, at, width), b.copy(between, lane, first, at, width),
                b.copy(second, at, between, lane, width), b.copy(y, at, second, at, width)},
               type));
    EXPECT_EQ(lowerBuilt(b, kStack).shared_bytes, type == Vectorize ? 1040 : 1040 + 1024);
    EXPECT_EQ(runBuilt({ramp(256)}), ramp(256).values());
  }
}

TEST_F(SharedMemoryLiveness, ABarrierInALoopThatMayNotRunFreesNothing) {
  TensorView* a = shared(set(input({64})), "A");
  TensorView* first = output(neg(a));
  TensorView* row = shared(set(symbolicInput({2, 64})), "row");
  TensorView* second = output(set(reversed(row)));
  TensorView* b = shared(set(input({128})), "B");
  TensorView* third = output(neg(b));
  for (TensorView* tensor : {a, first, row, second, b, third}) tensor->axis(-1)->parallelize(TIDx);
  row->inlineAt(1);
  kernel = lower(fusion, kStack);
  EXPECT_FALSE(shareBytes(rerun(arguments), "A", "B"));
  rerun({arguments[0], Tensor::random({0, 64}), arguments[2]});
}

TEST_F(SharedMemoryLiveness, BuffersOfOneStatementAreBothLiveInIt) {
  KernelBuilder b(128);
  const kir::BufferId from = b.shared(128);
  const kir::BufferId to = b.shared(128);
  b.add(b.copy(to, b.thread, from, b.thread));
  b.kernel.buffers[from].promote_reuse = true;
  for (const LowerOptions& options : {kStack, kPacked}) {
    EXPECT_FALSE(shareBytes(lowerBuilt(b, options), "T0", "T1"));
    // Nothing fills the source, so this kernel can only be planned.
    EXPECT_THROW(simulate(kernel, {}), SimulatorError);
  }
}

TEST_F(SharedMemoryLiveness, ACopyNeverLandsOnItsSource) {
  for (const DataType dtype : {DataType::Float, DataType::Half}) {
    for (const bool backwards : {false, true}) {
      KernelBuilder b(128);
      const kir::BufferId from = b.shared(128, dtype);
      const kir::BufferId to = b.shared(128);
      b.kernel.buffers[from].promote_reuse = true;
      b.add(b.copy(from, b.thread, b.input(128), b.thread));
      b.add(b.copy(to, b.thread, from, backwards ? 127 - b.thread : b.thread));
      b.add(b.copy(b.output(128), b.thread, to, b.thread));
      std::vector<double> expected(128);
      for (int i = 0; i < 128; ++i) expected[i] = backwards ? 127 - i : i;
      for (const LowerOptions& options : {kStack, kPacked}) {
        EXPECT_FALSE(shareBytes(lowerBuilt(b, options), "T0", "T1"));
        EXPECT_EQ(runBuilt({ramp(128)}), expected);
      }
    }
  }
}

TEST_F(SharedMemoryLiveness, BuffersThatTakeTurnsInOneLoopAlias) {
  TensorView* a = shared(add(input({5, 64}), 1), "A");
  TensorView* b = shared(add(a, 1), "B");
  TensorView* out = output(add(shared(add(b, 1), "C"), 1));
  parallelizeAllLike(bindAxes(out, {Serial, TIDx}));
  inlineMost();
  const MemoryPlan plan = run(kStack);
  EXPECT_EQ(plan.buffer("C").alias, a->name());
  EXPECT_EQ(plan.buffer("B").alias, "");
  EXPECT_EQ(plan.shared_bytes, 512);
  EXPECT_EQ(plan.barriers, 0);
}

TEST_F(RegisterAliases, AGuestNeverHosts) {
  std::vector<TensorView*> chain = {neg(input({8}))};
  while (chain.size() < 5) chain.push_back(add(chain.back(), 1));
  output(neg(chain.back()));
  const MemoryPlan plan = run();
  for (size_t i = 0; i < chain.size(); ++i)
    EXPECT_EQ(plan.buffer(chain[i]->name()).alias, i < 2 ? "" : chain[i % 2]->name()) << i;
}

TEST_F(RegisterAliases, NeedEqualWidthsButNotEqualTypes) {
  TensorView* host = neg(input({8}));
  TensorView* wide = castOp(DataType::Double, neg(host));
  TensorView* integer = castOp(DataType::Int32, wide);
  output(neg(integer));
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.buffer(wide->name()).alias, "");
  EXPECT_EQ(plan.buffer(integer->name()).alias, host->name());
}

// A column's four rows are loaded outside the row loop. The result's four columns are written
// inside it, and on the column's storage they would overwrite the rows still to come.
class SharedMemoryColumnOutsideLoop : public ScheduleTest {
 protected:
  SharedMemoryColumnOutsideLoop() {
    TensorView* a = input({2048, 1});
    TensorView* b = input({2048, 32});
    TensorView* out = output(add(mul(a, a), b));
    column = a->cacheAfter()->setLabel("column");
    TensorView* row = b->cacheAfter();
    result = out->cacheBefore()->setLabel("result");
    transformAllLike(out->split(1, 4)->split(1, 128)->split(0, 4));
    parallelizeAllLike(bindAxes(out, {BIDy, Serial, Serial, TIDx, Vectorize}));
    column->axis(1)->parallelize(Vectorize);
    row->axis(-1)->parallelize(Vectorize);
    inlineMost();
  }

  TensorView* column;
  TensorView* result;
};

TEST_F(SharedMemoryColumnOutsideLoop, LivesThroughTheLoopInRegisters) {
  const MemoryPlan plan = run();
  ASSERT_EQ(plan.buffer("column").bytes, 16);
  ASSERT_EQ(plan.buffer("result").bytes, 16);
  for (const MemoryPlan::Buffer& buffer : plan.buffers) EXPECT_NE(buffer.alias, column->name());
}

TEST_F(SharedMemoryColumnOutsideLoop, LivesThroughTheLoopInSharedMemory) {
  result->setMemoryType(MemoryType::Shared);
  column->setMemoryType(MemoryType::Shared)->promoteReuse();
  EXPECT_FALSE(shareBytes(run(kStack), "column", "result"));
  EXPECT_FALSE(shareBytes(run(kPacked), "column", "result"));
}

}  // namespace
}  // namespace fusewright::test
