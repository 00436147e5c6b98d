// An illegal schedule is refused with the tensor, the axis and a remedy, and the remedy works.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

class Refusal : public ScheduleTest {
 protected:
  TensorView* x = input({6, 8});
  TensorView* t = neg(x)->setLabel("t");
};
using SharedMemoryRefusal = Refusal;

TEST_F(Refusal, InliningInsideAReducedAxis) {
  TensorView* total = sum(t, {1})->setLabel("total");
  output(neg(total));
  total->inlineAt(2);
  EXPECT_THAT(refusal(), mentions({"'total'", "axis 1", "is reduced", "inline it at 1"}));
  total->inlineAt(1);
  run();
}

TEST_F(Refusal, InliningIntoLoopsThatAreSplitOtherwise) {
  TensorView* out = output(exp(t))->split(1, 4);
  t->split(1, 2)->inlineAt(2);
  EXPECT_THAT(refusal(), mentions({"'t'", "axis 1", out->name(), "computeAt"}));
  t->inlineAt(0)->computeAt(out, 2);
  run();
}

TEST_F(Refusal, InliningIntoATranspose) {
  output(transpose(t));
  t->inlineAt(1);
  EXPECT_THAT(refusal(), mentions({"'t'", "axis 0", "inline it at 0"}));
}

TEST_F(Refusal, InliningWhereAConsumerNeedsAnothersWholeResult) {
  output(sub(t, sum(t, {1}, /*keep_dim=*/true)));
  t->inlineAt(2);
  EXPECT_THAT(refusal(), mentions({"'t'", "axis", "no valid order", "inline it less deeply"}));
  t->inlineAt(0);
  inlineMost();
  EXPECT_EQ(run().buffer("t").bytes, 8 * 4);
}

TEST_F(Refusal, InliningIntoConsumersThatAreBoundDifferently) {
  bindAxes(output(exp(t)), {BIDx});
  bindAxes(output(sin(t)), {TIDx});
  t->inlineAt(1);
  EXPECT_THAT(refusal(), mentions({"'t'", "axis 0", "schedule them alike"}));
}

TEST_F(Refusal, BindingOneTypeTwice) {
  bindAxes(output(t), {TIDx, TIDx});
  EXPECT_THAT(refusal(), mentions({"'t'", "axis 0", "axis 1", "TIDx", "merge the two"}));
}

TEST_F(Refusal, BindingOneTypeTwiceThroughInlining) {
  bindAxes(output(exp(t)), {TIDx});
  bindAxes(t, {Serial, TIDx})->inlineAt(1);
  EXPECT_THAT(refusal(), mentions({"'t'", "axis 0", "axis 1", "through inlining", "bind one"}));
}

TEST_F(SharedMemoryRefusal, ReadingAnotherThreadsRegisters) {
  bindAxes(output(exp(t)), {TIDx, TIDy});
  bindAxes(t, {TIDy, TIDx});
  EXPECT_THAT(refusal(), mentions({"'t'", "axis 1", "across threads", "MemoryType::Shared"}));
  t->setMemoryType(MemoryType::Shared);
  run();
}

TEST_F(SharedMemoryRefusal, ReadingAnotherBlocksSharedMemory) {
  bindAxes(output(exp(t)), {Serial, BIDx});
  bindAxes(t, {BIDx})->setMemoryType(MemoryType::Shared);
  EXPECT_THAT(refusal(), mentions({"'t'", "axis 0", "across blocks", "MemoryType::Global"}));
  t->setMemoryType(MemoryType::Global);
  run();
}

TEST_F(Refusal, RegistersOfUnknownCount) {
  TensorView* held = neg(symbolicInput({5}))->setLabel("held");
  output(exp(held));
  EXPECT_THAT(refusal(), mentions({"'held'", "axis 0", "inline it", "Unroll"}));
  bindAxes(held, {Unroll});
  EXPECT_EQ(run().buffer("held").bytes, 5 * 4);
  EXPECT_THAT(refusalOf([&] { lower(fusion); }), mentions({"'held'", "axis 0", "example"}));
}

TEST_F(Refusal, VectorizingArithmetic) {
  bindAxes(output(t)->split(1, 4), {Serial, Serial, Vectorize});
  EXPECT_THAT(refusal(), mentions({"'t'", "axis 2", "not a copy", "cacheBefore"}));
}

TEST_F(Refusal, VectorizingAnOuterAxis) {
  bindAxes(output(set(x))->setLabel("copy")->split(0, 2), {Serial, Vectorize});
  EXPECT_THAT(refusal(), mentions({"'copy'", "axis 1", "innermost", "reorder"}));
}

TEST_F(Refusal, VectorsOfMoreThanSixteenBytes) {
  bindAxes(output(set(x))->setLabel("copy"), {Serial, Vectorize});
  EXPECT_THAT(refusal(), mentions({"'copy'", "innermost axis", "32 bytes", "TryVectorize"}));
}

TEST_F(Refusal, InliningAVectorizedAxis) {
  TensorView* copy = x->cacheAfter()->setLabel("copy");
  transformAllLike(output(t)->split(1, 4));
  copy->inlineAt(3)->axis(2)->parallelize(Vectorize);
  EXPECT_THAT(refusal(), mentions({"'copy'", "axis 2", "vectorized", "inline it at 2"}));
}

TEST_F(Refusal, OverwritingAnInputThatIsReadElsewhere) {
  fusion.aliasOutputToInput(add(reversed(x), 1)->setLabel("update"), x->setLabel("x"));
  EXPECT_THAT(refusal(), mentions({"'update'", "'x'", "FusionExecutorCache"}));
}

TEST_F(Refusal, TooManyThreads) {
  bindAxes(output(neg(input({64, 32})))->setLabel("wide"), {TIDy, TIDx});
  EXPECT_THAT([&] { run(); }, ::testing::ThrowsMessage<ResourceError>(
                                  mentions({"2048 threads", "1024", "bind shorter axes"})));
}

TEST_F(Refusal, TransformsThatAreWrongOnTheirFace) {
  TensorView* total = sum(t, {1})->setLabel("total");
  EXPECT_THAT(refusalOf([&] { t->split(2, 4); }), mentions({"'t'", "axis 2", "2 loop axes"}));
  EXPECT_THAT(refusalOf([&] { t->split(1, 0); }), mentions({"'t'", "axis 1", "at least 1"}));
  EXPECT_THAT(refusalOf([&] { t->merge(1, 1); }), mentions({"'t'", "axis 1", "name two axes"}));
  EXPECT_THAT(refusalOf([&] { t->reorder({{0, 1}, {1, 1}}); }),
              mentions({"'t'", "position 1", "name each once"}));
  EXPECT_THAT(refusalOf([&] { t->inlineAt(3); }), mentions({"'t'", "position 3", "use 0 to 2"}));
  EXPECT_THAT(refusalOf([&] { total->merge(0); }),
              mentions({"'total'", "axes 0 and 1", "rFactor first"}));
  EXPECT_THAT(refusalOf([&] { total->rFactor({0}); }),
              mentions({"'total'", "axis 0", "only reduced axes"}));
  EXPECT_THAT(refusalOf([&] { total->rFactor({1}); }),
              mentions({"'total'", "split the reduced axis first"}));
  EXPECT_THAT(refusalOf([&] { total->fold(); }), mentions({"'total'", "inline it instead"}));
  // A refused primitive leaves the schedule as it was.
  output(total);
  run();
}

TEST_F(Refusal, TransformsThatComeTooLate) {
  output(exp(t));
  bindAxes(t, {Serial, TIDx})->inlineAt(1);
  EXPECT_THAT(refusalOf([&] { t->split(0, 2); }), mentions({"'t'", "axis 0", "inline afterwards"}));
  EXPECT_THAT(refusalOf([&] { t->split(1, 2); }), mentions({"'t'", "axis 1", "bind afterwards"}));
  EXPECT_THAT(refusalOf([&] { t->reorder({{0, 1}}); }),
              mentions({"'t'", "axis 0", "inline afterwards"}));
}

TEST_F(Refusal, MemoryThatATensorCannotHave) {
  TensorView* out = output(exp(t));
  EXPECT_THAT(refusalOf([&] { t->promoteReuse(); }),
              mentions({"'t'", "shared memory", "setMemoryType(MemoryType::Shared)"}));
  EXPECT_THAT(refusalOf([&] { x->setMemoryType(MemoryType::Shared); }),
              mentions({x->name(), "cacheAfter"}));
  EXPECT_THAT(refusalOf([&] { out->setMemoryType(MemoryType::Shared); }),
              mentions({out->name(), "cacheBefore"}));
  EXPECT_THAT(refusalOf([&] { out->computeAt(t, 1); }), mentions({"'t'", "one of its consumers"}));
}

using RefusalText = ScheduleTest;

TEST_F(RefusalText, ShowsWhatAHiddenTensorIs) {
  output(softmax(symbolicInput({4, 6}), 1));
  EXPECT_THAT(refusal(), mentions({"T1 needs registers", "FusionExecutorCache",
                                   "\n  T1 = max: float, local"}));
}

TEST_F(RefusalText, SaysWhereTheReductionOfAMeanIs) {
  TensorView* average = mean(input({4, 6}), {1});
  EXPECT_THAT(refusalOf([&] { average->rFactor({1}); }), HasSubstr("an earlier tensor"));
}

}  // namespace
}  // namespace fusewright::test
