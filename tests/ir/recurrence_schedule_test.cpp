// Recurrences that are scheduled by hand.

#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using Tensors = std::vector<TensorView*>;

class RecurrenceSchedule : public ScheduleTest {
 protected:
  // h = sin(h backwards) + x[t]
  void defineFlipping(const Shape& sizes) {
    TensorView* x = symbolicInput(sizes);
    const Recurrence all =
        recurrence({input({sizes[1]})}, {x}, [&](const Tensors& states, const Tensors& inputs) {
          state = states[0];
          step = inputs[0];
          next = add(sin(reversed(state))->fold(), step);
          return Recurrence{{next}, {next}};
        });
    stacked = output(all.outputs[0]);
    last = all.states[0];
    fusion.addOutput(last);
  }

  TensorView* state = nullptr;
  TensorView* step = nullptr;
  TensorView* next = nullptr;
  TensorView* stacked = nullptr;
  TensorView* last = nullptr;
};

TEST_F(RecurrenceSchedule, OneThreadNeedsNoSchedule) {
  defineFlipping({5, 6});
  EXPECT_EQ(run().barriers, 0);
  inlineMost();
  run();
}

TEST_F(RecurrenceSchedule, AStateInSharedMemoryLivesAcrossTheBackEdge) {
  defineFlipping({5, 50});
  for (TensorView* tensor : fusion.allTvs()) tensor->split(-1, 32)->axis(-1)->parallelize(TIDx);
  inlineMost();
  inferMemoryTypes(fusion);
  EXPECT_EQ(last->getMemoryType(), MemoryType::Shared);
  EXPECT_EQ(run().shared_bytes, 64 * 4);
  EXPECT_EQ(needlessBarriers(), 0);
}

TEST_F(RecurrenceSchedule, AStateInGlobalMemoryTakesOneGridBarrierAStep) {
  defineFlipping({5, 50});
  for (TensorView* tensor : fusion.allTvs()) {
    tensor->split(-1, 16)->axis(-1)->parallelize(TIDx);
    tensor->axis(-2)->parallelize(BIDx);
  }
  step->circularBuffer(2);
  inferMemoryTypes(fusion);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.barriers, 1);
  EXPECT_EQ(needlessBarriers(), 0);
  EXPECT_TRUE(kernel.isCooperative());
  for (const int64_t length : {0, 1, 4}) rerun({Tensor::random({length, 50}), arguments[1]});
}

TEST_F(RecurrenceSchedule, AWeightIsLoadedOnceAndTemporariesShareBytes) {
  TensorView* weight = shared(set(input({64})), "weight");
  TensorView* x = symbolicInput({4, 64});
  const Recurrence all =
      recurrence({input({64})}, {x}, [&](const Tensors& states, const Tensors& inputs) {
        TensorView* a = shared(mul(states[0], reversed(weight)), "a");
        TensorView* b = shared(add(reversed(a), inputs[0]), "b");
        TensorView* c = shared(sin(reversed(b)), "c");
        TensorView* d = shared(cos(reversed(c)), "d");
        return Recurrence{{neg(reversed(d))}, {}};
      });
  fusion.addOutput(all.states[0]);
  for (TensorView* tensor : fusion.allTvs()) tensor->axis(-1)->parallelize(TIDx);
  const MemoryPlan plan = run();
  EXPECT_TRUE(shareBytes(plan, "a", "c"));
  EXPECT_EQ(plan.shared_bytes, 3 * 64 * 4);
  EXPECT_LT(plan.buffer("weight").lifetime.outer.first, plan.buffer("a").lifetime.outer.first);
  EXPECT_GT(plan.buffer("weight").lifetime.outer.last, plan.buffer("d").lifetime.outer.last);
  run(kStack);
}

TEST_F(RecurrenceSchedule, TransformsPropagateAroundTheTimeAxis) {
  defineFlipping({5, 50});
  next->split(0, 16)->axis(1)->parallelize(TIDx);
  transformAllLike(next);
  parallelizeAllLike(next);
  inferMemoryTypes(fusion);
  EXPECT_EQ(stacked->axis(2)->getParallelType(), TIDx);
  EXPECT_EQ(run().threads, 16);
}

TEST_F(RecurrenceSchedule, AStateFollowsItsLastValue) {
  defineFlipping({5, 6});
  stacked->split(1, 4);
  step->computeAt(stacked, -1);
  EXPECT_EQ(state->nDims(), 2);
  run();
}

TEST_F(RecurrenceSchedule, AStateAndItsLastValueAreScheduledAlike) {
  defineFlipping({5, 6});
  last->split(0, 2);
  EXPECT_THAT(refusal(), HasSubstr("give both the same memory type, splits, order and bindings"));
}

TEST_F(RecurrenceSchedule, NothingIsInlinedWhereAStateIsOverwritten) {
  defineFlipping({5, 6});
  next->inlineAt(1);
  EXPECT_THAT(refusal(), HasSubstr("must wait for the whole step"));
  next->fold();
  EXPECT_THAT(refusal(), HasSubstr("while states are overwritten"));
  EXPECT_THAT(refusalOf([&] { state->fold(); }), HasSubstr("outlives a step"));
}

TEST_F(RecurrenceSchedule, InlinedStatesTakeAllStepsForOneRowAtATime) {
  const Tensors initial = {input({3, 32}), zeros({3, 32})->fold()};
  Tensors edges;
  const auto body = [&](const Tensors& states, const Tensors& inputs) {
    edges = states;
    return Recurrence{{add(states[0], inputs[0]), add(sin(reversed(states[1])), states[0])}};
  };
  const Tensors lasts = recurrence(initial, {input({5, 32})}, body).states;
  output(neg(lasts[1]));  // and nothing reads the other
  for (TensorView* tensor : fusion.allTvs()) tensor->axis(-1)->parallelize(TIDx);
  for (TensorView* tensor : {edges[0], edges[1], lasts[0], lasts[1]}) tensor->inlineAt(1);
  inlineMost();
  inferMemoryTypes(fusion);
  EXPECT_EQ(run().buffer(edges[1]->name()).bytes, 32 * 4);

  edges[1]->inlineAt(0);
  EXPECT_THAT(refusal(), HasSubstr("inline all its states and last states alike"));
  edges[1]->inlineAt(1)->setMemoryType(MemoryType::Global);
  lasts[1]->setMemoryType(MemoryType::Global);
  EXPECT_THAT(refusal(), HasSubstr("is in global memory"));
}

TEST_F(RecurrenceSchedule, AStateIsNotInlinedAlongAnAxisThatAStepMixes) {
  const auto body = [&](const Tensors& states, const Tensors& /*inputs*/) {
    state = states[0];
    next = sin(reversed(state));
    return Recurrence{{next}};
  };
  last = recurrence({input({6})}, {}, body, 5).states[0];
  output(neg(last));
  for (TensorView* tensor : {state, next, last}) tensor->inlineAt(1);
  EXPECT_THAT(refusal(), mentions({state->name(), "does not walk in step"}));
}

TEST_F(RecurrenceSchedule, TimeStaysSerial) {
  defineFlipping({5, 6});
  stacked->axis(0)->parallelize(BIDx);
  EXPECT_THAT(refusal(), HasSubstr("counts the steps of a recurrence"));
}

}  // namespace
}  // namespace fusewright::test
