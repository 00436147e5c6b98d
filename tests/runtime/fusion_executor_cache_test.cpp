#include <fusewright.h>
#include <gmock/gmock.h>

#include <thread>

#include "codegen/kernel_builder.h"

namespace fusewright::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class ExecutorCache : public ::testing::Test {
 protected:
  TensorView* input(size_t rank) {
    TensorView* tensor = makeContigTensor(rank);
    fusion.addInput(tensor);
    return tensor;
  }
  Scalar integerInput() {
    Scalar scalar = makeScalar(DataType::Int64);
    fusion.addInput(scalar);
    return scalar;
  }

  Fusion fusion;
  FusionGuard guard{&fusion};
};

TEST_F(ExecutorCache, ManyRowCountsShareAFewKernels) {
  fusion.addOutput(softmax(input(2), 1));
  FusionExecutorCache cache(std::make_unique<Fusion>(fusion));
  for (int64_t rows = 1; rows <= 200; ++rows) {
    const Arguments inputs = {Tensor::random({rows, 64})};
    testValidate(cache.fusion(), cache.runFusionWithInputs(inputs), inputs);
  }
  EXPECT_LE(cache.compiledKernelCount(), 3);
}

TEST_F(ExecutorCache, EqualKernelsAreCompiledOnce) {
  TensorView* x = input(1);
  for (int i = 0; i < 6; ++i) {
    x = sin(x);
    if (i < 5) fusion.cutAfter(x);
  }
  fusion.addOutput(x);
  FusionExecutorCache cache(fusion);
  const Arguments inputs = {Tensor::random({1000})};
  EXPECT_EQ(cache.plan(inputs).steps.size(), 6);
  EXPECT_EQ(cache.compiledKernelCount(), 0);
  testValidate(fusion, cache.run(inputs), inputs);
  EXPECT_LE(cache.compiledKernelCount(), 3);
}

TEST_F(ExecutorCache, AnIntegerThatIsOnlyAValueMayGrowPastThirtyTwoBits) {
  const Scalar start = integerInput();
  fusion.addOutput(iota(2, start));
  FusionExecutorCache cache(fusion);
  EXPECT_THAT(cache.run({5})[0].values(), ElementsAre(5, 6));
  EXPECT_THAT(cache.run({int64_t{1} << 40})[0].values(), ElementsAre(0x1p40, 0x1p40 + 1));
}

TEST_F(ExecutorCache, AnIntegerThatIsAnExtentJoinsTheKey) {
  fusion.addOutput(iota(integerInput()));
  FusionExecutorCache cache(fusion);
  // More than the cache holds, and then the first again.
  for (int64_t i = 0; i < 1100; ++i) {
    const int64_t length = i % 1050;
    ASSERT_EQ(cache.run({length})[0].values(), ramp(length).values());
  }
}

TEST_F(ExecutorCache, ALaterKernelsBadArgumentStopsAnEarlierUpdate) {
  TensorView* state = input(1);
  TensorView* next = add(state, 1);
  fusion.aliasOutputToInput(next, state);
  fusion.cutAfter(next);
  fusion.addOutput(mul(next, input(1)));
  FusionExecutorCache cache(fusion);
  const Tensor counter = ramp(2);
  EXPECT_THAT([&] { cache.run({counter, ramp(3)}); }, ThrowsMessage<Error>(HasSubstr("3")));
  EXPECT_THAT(counter.values(), ElementsAre(0, 1));
  EXPECT_THAT(cache.run({counter, ramp(2)})[1].values(), ElementsAre(0, 2));
  EXPECT_THAT(counter.values(), ElementsAre(1, 2));
}

TEST_F(ExecutorCache, ThreadsMayShareIt) {
  fusion.addOutput(sum(input(1), {0}));
  FusionExecutorCache cache(fusion);
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int64_t i = 0; i < 20; ++i) {
        const int64_t size = 1 + (i + t) % 7 * 40;
        EXPECT_THAT(cache.run({ramp(size)})[0].values(), ElementsAre(size * (size - 1) / 2));
      }
    });
  }
}

}  // namespace
}  // namespace fusewright::test
