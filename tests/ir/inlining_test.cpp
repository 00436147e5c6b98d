// computeAt, inlining and the propagation of one tensor's schedule to the rest.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using Inlining = ScheduleTest;
using SharedMemoryInlining = ScheduleTest;

TEST_F(Inlining, ComputeAtSchedulesAWholeChain) {
  TensorView* x = symbolicInput({13, 37});
  TensorView* first = add(x, 1);
  TensorView* second = mul(first, 2);
  TensorView* out = output(sub(second, 3));
  out->merge(0)->split(0, 32)->split(0, 4);
  x->computeAt(out, 1);
  bindAxes(out, {BIDx});
  for (TensorView* tensor : {first, second, out}) {
    ASSERT_EQ(tensor->nDims(), 3);
    tensor->axis(1)->parallelize(Unroll);
    tensor->axis(-1)->parallelize(TIDx);
  }
  EXPECT_EQ(first->getComputeAtPosition(), 1);
  EXPECT_EQ(run().buffer(second->name()).bytes, 4 * 4);
}

TEST_F(Inlining, ComputeAtFollowsBothSidesOfADiamond) {
  TensorView* top = exp(symbolicInput({9, 10}));
  TensorView* left = neg(top);
  TensorView* right = mul(top, top);
  top->computeAt(output(add(left, right))->split(1, 4), -1);
  const MemoryPlan plan = run();
  for (TensorView* tensor : {top, left, right}) EXPECT_EQ(plan.buffer(tensor->name()).bytes, 4);
}

TEST_F(Inlining, ComputeAtTakesOtherConsumersAlong) {
  TensorView* common = exp(symbolicInput({9, 10}));
  TensorView* first = output(neg(common))->merge(0)->split(0, 8);
  TensorView* second = output(sin(common));
  common->computeAt(first, -1);
  EXPECT_EQ(second->axis(1)->extent(), 8);
  EXPECT_EQ(run().buffer(common->name()).bytes, 4);
}

TEST_F(Inlining, ComputeAtCanBeDeepenedForPartOfAChain) {
  TensorView* first = neg(input({6, 8}));
  TensorView* second = exp(first);
  TensorView* out = output(sin(second));
  first->computeAt(out, 1);
  second->computeAt(out, 2);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.buffer(first->name()).bytes, 8 * 4);
  EXPECT_EQ(plan.buffer(second->name()).bytes, 4);
}

TEST_F(Inlining, ComputeAtCrossesATranspose) {
  TensorView* first = neg(symbolicInput({5, 7}));
  first->computeAt(output(exp(transpose(first)))->merge(0)->split(0, 4), -1);
  EXPECT_EQ(run().buffer(first->name()).bytes, 4);
}

TEST_F(Inlining, ComputeAtWidensABroadcastOperand) {
  TensorView* bias = exp(symbolicInput({7}));
  TensorView* out = output(add(broadcast(bias, {true, false}), symbolicInput({5, 7})));
  bias->computeAt(out->merge(0)->split(0, 8), -1);
  bindAxes(out, {BIDx, TIDx});
  EXPECT_EQ(run().buffer(bias->name()).bytes, 4);
}

TEST_F(Inlining, BestEffortStopsAtAReducedAxis) {
  TensorView* total = sum(input({4, 5, 6}), {1});
  output(neg(total));
  total->inlineAt(-1, /*best_effort=*/true);
  EXPECT_EQ(total->getComputeAtPosition(), 1);
  EXPECT_EQ(run().buffer(total->name()).bytes, 6 * 4);
}

TEST_F(Inlining, InlineAllAtStopsAtTheReferencesPosition) {
  TensorView* first = neg(input({4, 24}));
  TensorView* out = output(exp(sin(first)))->split(1, 8);
  transformAllLike(out);
  inlineAllAt(out, 2);
  EXPECT_EQ(run().buffer(first->name()).bytes, 8 * 4);
}

TEST_F(Inlining, PropagationCanBeLimitedToSomeTensors) {
  TensorView* first = neg(input({64}));
  TensorView* second = exp(first);
  TensorView* out = output(sin(second))->split(0, 16);
  transformAllLike(out, {second});
  parallelizeAllLike(bindAxes(out, {Serial, TIDx}), {second});
  EXPECT_EQ(first->nDims(), 1);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.buffer(first->name()).bytes, 64 * 4);
  EXPECT_EQ(plan.buffer(second->name()).bytes, 4 * 4);
}

TEST_F(Inlining, PropagationCrossesAReshape) {
  TensorView* first = neg(input({6, 20}));
  TensorView* out = output(exp(reshape(first, {8, 15})))->merge(0)->split(0, 32);
  transformAllLike(out);
  parallelizeAllLike(bindAxes(out, {BIDx, TIDx}));
  inlineMost();
  EXPECT_EQ(run().buffer(first->name()).bytes, 4);
}

TEST_F(Inlining, FoldedMovementsNeedNoBuffer) {
  TensorView* x = symbolicInput({5, 6});
  TensorView* joined = cat({pad(x, {1, 2}, 7)->fold(), reversed(x)}, 1)->fold();
  TensorView* out = output(neg(slice(joined, {{1}, {2, std::nullopt, 3}})->fold()));
  bindAxes(out->merge(0)->split(0, 8), {BIDx, TIDx});
  EXPECT_TRUE(run().buffers.empty());
}

TEST_F(SharedMemoryInlining, ATiledTransposeWithRaggedEdges) {
  TensorView* x = symbolicInput({45, 70});
  TensorView* out = output(transpose(x));
  TensorView* tile = shared(x->cacheAfter(), "tile");
  out->split(1, 32)->split(0, 32)->reorder({{2, 1}});
  transformAllLike(out);
  tile->inlineAt(2)->reorder({{2, 3}});
  for (TensorView* tensor : {tile, out})
    bindAxes(tensor->split(2, 8), {BIDy, BIDx, Serial, TIDy, TIDx});
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, 32 * 32 * 4);
  EXPECT_EQ(plan.barriers, 1);
}

TEST_F(Inlining, ACopiedFusionKeepsItsScheduleToItself) {
  TensorView* first = neg(input({6, 8}));
  TensorView* out = output(exp(first));
  first->computeAt(out, 1);
  const Fusion copy = fusion;
  first->computeAt(out, 2);
  EXPECT_EQ(memoryPlan(lower(copy)).buffer(first->name()).bytes, 8 * 4);
  testValidate(copy, arguments);
  EXPECT_EQ(run().buffer(first->name()).bytes, 4);
}

}  // namespace
}  // namespace fusewright::test
