// Choosing the device, and what launches do with memory, streams and contexts.

#include "runtime/device.h"

#include <gmock/gmock.h>

#include <thread>

#include "codegen/kernel_builder.h"
#include "runtime/driver.h"
#include "runtime/kernel_executor.h"
#include "runtime/scoped_variable.h"

namespace fusewright::test {
namespace {

using namespace kir;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// x[n], y[n], a real r and an integer i give x * r + y + i.
KernelExecutor multiplyAdd() {
  const Expr n = Expr::symbol("n", Expr::Role::Size);
  KernelBuilder k(maxOf(n, 1));
  const Value x = k.read(k.input(n), k.thread);
  const Value y = k.read(k.input(n), k.thread);
  const Value r = cast(k.realInput(), DataType::Float);
  const Value i = cast(indexValue(k.integerInput()), DataType::Float);
  const Value result = apply(Opcode::Add, {apply(Opcode::Fma, {x, r, y}), i});
  k.add(guarded({lessThan(k.thread, n)}, assign({k.output(n), k.thread}, result)));
  KernelExecutor executor;
  executor.compile(k.kernel);
  return executor;
}

TEST(Device, TheVariableForcesTheChoice) {
  {
    const ScopedVariable device("FUSEWRIGHT_DEVICE", "simulator");
    EXPECT_FALSE(gpuAvailable());
    EXPECT_EQ(currentTarget(), Target{});
  }
  {
    const ScopedVariable device("FUSEWRIGHT_DEVICE", "gpu");
    EXPECT_THAT([] { multiplyAdd().run({ramp(1), ramp(1), 1.0, 1}); },
                ThrowsMessage<Error>(HasSubstr("'gpu'; valid values are cuda and simulator")));
  }
  const ScopedVariable device("FUSEWRIGHT_DEVICE", "cuda");
  if (runtime::whyNoGpu().empty()) {
    EXPECT_TRUE(gpuAvailable());
  } else {
    EXPECT_THAT(gpuAvailable, ThrowsMessage<Error>(HasSubstr("there is no GPU")));
    EXPECT_THAT([] { toDevice(ramp(1)); }, ThrowsMessage<Error>(HasSubstr("there is no GPU")));
  }
}

TEST(Device, ScalarsAndSizesMayChangeBetweenCalls) {
  KernelExecutor executor = multiplyAdd();
  EXPECT_THAT(executor.run({ramp(2), ramp(2), 2.0, 10})[0].values(), ElementsAre(10, 13));
  EXPECT_THAT(executor.run({ramp(2), ramp(2), 0.5, 10})[0].values(), ElementsAre(10, 11.5));
  EXPECT_THAT(executor.run({ramp(3), ramp(3), 1, -1})[0].values(), ElementsAre(-1, 1, 3));
  EXPECT_THAT(executor.run({ramp(0), ramp(0), 1.0, 0})[0].sizes(), ElementsAre(0));
}

TEST(Device, TensorsInTheWrongPlaceAreNamed) {
  KernelExecutor executor = multiplyAdd();
  const Tensor host = ramp(2);
  const Tensor foreign(host.data(), DataType::Float, {2}, {1}, 999);
  EXPECT_THAT([&] { executor.run({host, foreign, 1.0, 1}); },
              ThrowsMessage<Error>(AllOf(HasSubstr("argument 1 (T1) is on GPU 999"),
                                         HasSubstr("argument 0 (T0) is on the host"))));
  EXPECT_THAT([&] { executor.run({foreign, foreign, 1.0, 1}); },
              ThrowsMessage<Error>(HasSubstr("argument 0 (T0) is on GPU 999, but")));
  EXPECT_THAT([&] { executor.run({host, host, 1.0, 1}, {.device = 0}); },
              ThrowsMessage<Error>(HasSubstr("RunOptions::device is GPU 0")));
}

TEST(Device, ALaunchBeyondTheLimitsIsRefused) {
  EXPECT_THAT([] { multiplyAdd().run({ramp(1025), ramp(1025), 1.0, 1}); },
              ThrowsMessage<ResourceError>(HasSubstr("1025")));
}

TEST(Device, ALargeBlockOfUnknownSizeGetsFewerRegisters) {
  constexpr int64_t kHeld = 100;
  const Expr n = Expr::symbol("n", Expr::Role::Size);
  KernelBuilder k(n);
  k.input(n);
  const BufferId x = k.input(n * kHeld);
  const BufferId y = k.output(n * kHeld);
  const BufferId held = k.local(kHeld);
  const Expr i = loopIndex("i");
  k.add(loop(i, kHeld, {k.copy(held, i, x, i * n + k.thread)}, ParallelType::Unroll));
  k.add({Sync{}});
  k.add(loop(i, kHeld, {k.copy(y, i * n + k.thread, held, i)}, ParallelType::Unroll));
  const Tensor input = ramp(1024 * kHeld);
  EXPECT_EQ(k.run({ramp(1024), input})[0].values(), input.values());
}

class OnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!gpuAvailable()) GTEST_SKIP() << "it needs a GPU";
  }
};

TEST_F(OnGpu, ACopyKeepsStridesAndAlignment) {
  const Tensor view = ramp(20).asStrided({2, 3}, {1, 4}, 1);
  const Tensor there = toDevice(view);
  EXPECT_FALSE(there.onHost());
  EXPECT_EQ(there.strides(), view.strides());
  EXPECT_EQ(runtime::deviceAddress(there.data()) % 16, 4);
  EXPECT_EQ(toHost(there).values(), view.values());
  EXPECT_EQ(toHost(toDevice(ramp(0))).numel(), 0);
}

TEST_F(OnGpu, RunningOutOfMemoryIsRecoverable) {
  EXPECT_THAT([] { emptyOnDevice({int64_t{1} << 38}); },
              ThrowsMessage<ResourceError>(HasSubstr("out of memory")));
  EXPECT_THAT(toHost(emptyOnDevice({2, 3})).sizes(), ElementsAre(2, 3));
}

TEST_F(OnGpu, TheCallersContextIsLeftAsItWas) {
  std::thread([] {
    EXPECT_THAT(multiplyAdd().run({ramp(1), ramp(1), 1.0, 4})[0].values(), ElementsAre(4));
    CUcontext context = nullptr;
    FW_CUDA(cuCtxGetCurrent, &context);
    EXPECT_EQ(context, nullptr);
  }).join();
}

TEST_F(OnGpu, ThreadsRunOnTheirOwnStreamsWhichOutputsOutlive) {
  KernelExecutor executor = multiplyAdd();
  const Tensor x = toDevice(ramp(64));
  std::vector<Tensor> totals(4, x);
  std::vector<std::thread> threads;
  threads.reserve(totals.size());
  for (int t = 0; t < std::ssize(totals); ++t) {
    threads.emplace_back([&, t] {
      const runtime::GpuScope scope(runtime::gpuAt(x.device()));
      Stream stream = nullptr;
      FW_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
      for (int i = 0; i < 200; ++i) {
        totals[t] = executor.run({totals[t], x, 1.0, t}, {.stream = stream})[0];
      }
      FW_CUDA(cuStreamDestroy, stream);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (int t = 0; t < std::ssize(totals); ++t) {
    EXPECT_EQ(toHost(totals[t]).values()[63], 201 * 63 + 200 * t);
  }
}

}  // namespace
}  // namespace fusewright::test
