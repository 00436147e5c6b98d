#include <fusewright.h>
#include <gmock/gmock.h>

#include "codegen/kernel_builder.h"
#include "runtime/scoped_variable.h"

namespace fusewright::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

class Executor : public ::testing::Test {
 protected:
  Executor() { fusion.addInput(x); }

  // A copy that takes vectors where the arguments allow them.
  void addVectorCopy() {
    TensorView* y = set(x);
    fusion.addOutput(y);
    y->split(0, 4);
    y->axis(0)->parallelize(ParallelType::TIDx);
    y->axis(1)->parallelize(ParallelType::TryVectorize);
  }

  Fusion fusion;
  FusionGuard guard{&fusion};
  TensorView* x = makeContigTensor(1);
  KernelExecutor executor;
};

TEST_F(Executor, MustBeCompiledFirst) {
  EXPECT_THAT([&] { executor.run({ramp(1)}); }, ThrowsMessage<Error>(HasSubstr("compile first")));
}

TEST_F(Executor, KeepsItsOwnCopyOfTheFusion) {
  fusion.addOutput(neg(x));
  executor.compile(&fusion);
  fusion.addOutput(exp(x));
  const std::vector<Tensor> outputs = executor.run({ramp(3)});
  ASSERT_EQ(outputs.size(), 1);
  EXPECT_THAT(outputs[0].values(), ElementsAre(0, -1, -2));
}

TEST_F(Executor, LowersAgainOnlyWhenAnAssumptionBreaks) {
  addVectorCopy();
  executor.compile(fusion, {ramp(16)});
  EXPECT_EQ(executor.run({ramp(64)})[0].values(), ramp(64).values());
  EXPECT_EQ(executor.variantCount(), 1);
  EXPECT_THAT(executor.cudaSource(), HasSubstr("loadInput<4>"));

  const Tensor misaligned = ramp(17).asStrided({16}, {1}, 1);
  EXPECT_EQ(executor.run({misaligned})[0].values(), misaligned.values());
  EXPECT_EQ(executor.variantCount(), 2);
  EXPECT_THAT(executor.cudaSource(), Not(HasSubstr("loadInput<4>")));

  executor.run({ramp(64)});
  EXPECT_EQ(executor.variantCount(), 2);
  EXPECT_THAT(executor.cudaSource(), HasSubstr("loadInput<4>"));
}

TEST_F(Executor, ChecksArgumentsAfterACachedCallToo) {
  TensorView* y = makeContigTensor(1);
  fusion.addInput(y);
  fusion.aliasOutputToInput(add(x, y), x);
  const Tensor memory = ramp(8);
  const Tensor front = memory.asStrided({4}, {1});
  executor.compile(fusion);
  EXPECT_EQ(executor.run({front, memory.asStrided({4}, {1}, 4)})[0].data(), front.data());

  EXPECT_THAT([&] { executor.run({front, front}); }, ThrowsMessage<Error>(HasSubstr("overlaps")));
  EXPECT_THAT([&] { executor.run({front}); }, ThrowsMessage<Error>(HasSubstr("2 arguments")));
  EXPECT_THAT([&] { executor.run({front, ramp(4, DataType::Int32)}); },
              ThrowsMessage<Error>(HasSubstr("argument 1")));
  EXPECT_THAT(memory.values(), ElementsAre(4, 6, 8, 10, 4, 5, 6, 7));
}

TEST_F(Executor, UpdatesAViewAndLeavesItsGapsAlone) {
  TensorView* y = makeSymbolicTensor(1);
  fusion.addInput(y);
  fusion.aliasOutputToInput(add(x, y), y);
  const Tensor memory = ramp(5);
  testValidate(fusion, {ramp(3), memory.asStrided({3}, {2})});
  EXPECT_THAT(memory.values(), ElementsAre(0, 1, 3, 3, 6));
}

TEST_F(Executor, HoldsAKernelToTheTargetThatWasAskedFor) {
  TensorView* staged = set(x)->setMemoryType(MemoryType::Shared);
  fusion.addOutput(neg(staged));
  EXPECT_THAT([&] { executor.compile(fusion, {ramp(30'000)}, {.target = Target::named("l4")}); },
              ThrowsMessage<ResourceError>(AllOf(HasSubstr("120000"), HasSubstr("l4"))));
}

TEST_F(Executor, DumpsCodeOnceAndEachLaunch) {
  addVectorCopy();
  const ScopedVariable dumps("FUSEWRIGHT_DUMP", "cuda_kernel,ptx,launch");
  const auto printedBy = [&](int64_t size) {
    ::testing::internal::CaptureStdout();
    executor.run({ramp(size)});
    return ::testing::internal::GetCapturedStdout();
  };
  executor.compile(fusion);
  EXPECT_THAT(printedBy(16),
              AllOf(HasSubstr("__global__"), HasSubstr(".entry"), HasSubstr("block (4, 1, 1)")));
  EXPECT_THAT(printedBy(32), AllOf(Not(HasSubstr("__global__")), HasSubstr("block (8, 1, 1)")));
}

}  // namespace
}  // namespace fusewright::test
