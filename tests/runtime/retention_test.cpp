// Code is unloaded once nothing can run it, and no sooner. The mock aborts at an early unload.

#include <fusewright.h>
#include <gmock/gmock.h>

#include <thread>

#include "codegen/kernel_builder.h"
#include "mock_driver/with_mock.h"
#include "runtime/driver.h"
#include "runtime/kernel_store.h"
#include "runtime/launch_words.h"
#include "soak/soak.h"

namespace fusewright::test {
namespace {

using ::testing::ElementsAre;

// More than stay loaded when nothing holds them.
constexpr int kMany = 400;

Stream newStream() {
  Stream stream = nullptr;
  FW_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

kir::Kernel kernelThatWrites(int value) {
  KernelBuilder k(1);
  k.add(kir::assign({k.output(1), 0}, kir::constant(int64_t{value}, DataType::Float)));
  return k.kernel;
}

// Queues a kernel of its own that writes `value` to `result`, and drops its executor.
void queueKernel(int value, const Tensor& result, Stream stream) {
  KernelExecutor executor;
  executor.compile(kernelThatWrites(value));
  executor.run({}, {.stream = stream, .device = result.device(), .allocator = [&](const Tensor&) {
                      return result;
                    }});
}

struct Graphs {
  runtime::SharedLibrary library = runtime::driver().library;
  FW_IMPORT(cuStreamBeginCapture);
  FW_IMPORT(cuStreamEndCapture);
};

// Captures a kernel that writes -1, while another thread loads and unloads many.
CUgraph captureAmidUnloading(const Tensor& result, Stream stream) {
  const Tensor other = emptyOnDevice({1});
  Stream busy = newStream();
  CUgraph graph = nullptr;
  EXPECT_EQ(Graphs().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  queueKernel(-1, result, stream);
  std::thread([&] {
    const runtime::GpuScope scope(runtime::gpuAt(other.device()));
    for (int i = 0; i < kMany; ++i) {
      queueKernel(i, other, busy);
      if (i % 50 != 0) continue;
      const runtime::SetupScope may_wait;
      FW_CUDA(cuStreamSynchronize, busy);
    }
  }).join();
  EXPECT_EQ(Graphs().cuStreamEndCapture(stream, &graph), CUDA_SUCCESS);
  EXPECT_THAT(toHost(other).sizes(), ElementsAre(1));
  return graph;
}

int64_t gpuBytes() { return soak::currentUsage().gpu; }

TEST(Retention, QueuedKernelsStayAndEndedOnesGo) {
  withMockDriver([] {
    useMockNvrtc();
    const Tensor result = emptyOnDevice({1});
    Stream stream = newStream();
    for (int i = 0; i < kMany; ++i) queueKernel(i, result, stream);
    const int64_t all_queued = gpuBytes();
    FW_CUDA(cuStreamSynchronize, stream);
    for (int i = 0; i < kMany / 2; ++i) queueKernel(kMany + i, result, stream);
    EXPECT_LT(gpuBytes(), all_queued);
  });
}

TEST(Retention, KernelsOfStreamsThatAreGoneGoAfterAWait) {
  withMockDriver([] {
    useMockNvrtc();
    const Tensor result = emptyOnDevice({1});
    for (int i = 0; i < kMany; ++i) queueKernel(i, result, newStream());
    const int64_t all_queued = gpuBytes();
    synchronize();
    queueKernel(kMany, result, nullptr);
    EXPECT_LT(gpuBytes(), all_queued);
  });
}

TEST(Retention, ACapturedKernelStays) {
  withMockDriver([] {
    useMockNvrtc();
    const Tensor result = emptyOnDevice({1});
    captureAmidUnloading(result, newStream());
    const int64_t before = gpuBytes();
    for (int i = 0; i < kMany; ++i) {
      queueKernel(kMany + i, result, nullptr);
      synchronize();
    }
    EXPECT_LE(gpuBytes(), before);
  });
}

TEST(Retention, UnloadingOnARealGpuSparesACaptureAndItsGraph) {
  if (!gpuAvailable()) GTEST_SKIP() << "it needs a GPU";
  const Tensor result = toDevice(ramp(1));
  const runtime::GpuScope scope(runtime::gpuAt(result.device()));
  Stream stream = newStream();
  CUgraph graph = captureAmidUnloading(result, stream);
  const runtime::SharedLibrary& library = runtime::driver().library;
  const FW_IMPORT(cuGraphInstantiateWithFlags);
  const FW_IMPORT(cuGraphLaunch);
  CUgraphExec runnable = nullptr;
  ASSERT_EQ(cuGraphInstantiateWithFlags(&runnable, graph, 0), CUDA_SUCCESS);
  ASSERT_EQ(cuGraphLaunch(runnable, stream), CUDA_SUCCESS);
  EXPECT_THAT(toHost(result).values(), ElementsAre(-1));
}

TEST(Retention, AnExecutorsStoreForgetsKernelsOnceItHasMany) {
  runtime::KernelStore store;
  std::weak_ptr<const kir::Kernel> first;
  for (int value = 0; value < 1100; ++value) {
    const auto kernel = std::make_shared<const kir::Kernel>(kernelThatWrites(value));
    if (value == 0) first = kernel;
    store.trim();
    store.add(kernel, {});
    ASSERT_EQ(first.expired(), value >= 1024);
  }
  EXPECT_EQ(store.distinctKernels(), 1100);
}

TEST(Retention, IdleMemoryOfStreamsThatAreGoneIsFreed) {
  withMockDriver([] {
    for (int i = 0; i < 3000; ++i) runtime::allocate({runtime::gpuAt(0), newStream()}, 1024);
    EXPECT_LE(gpuBytes(), 1024 * 1024);
  });
}

TEST(Retention, AFaultWordIsReusedOnlyOnceItIsFreeAndReported) {
  withMockDriver([] {
    const auto word = [](const char* message) {
      return runtime::faultWordFor(runtime::gpuAt(0), {message});
    };
    std::shared_ptr<const uint32_t> held = word("first");
    const uint32_t* address = held.get();
    const std::shared_ptr<const uint32_t> second = word("second");
    EXPECT_NE(second.get(), address);
    *const_cast<uint32_t*>(address) = 1;  // as a kernel would
    held.reset();
    const std::shared_ptr<const uint32_t> third = word("third");
    EXPECT_NE(third.get(), address);
    EXPECT_THAT(throwDeferredFault,
                ::testing::ThrowsMessage<Error>(::testing::StartsWith("first")));
    EXPECT_EQ(word("fourth").get(), address);
  });
}

}  // namespace
}  // namespace fusewright::test
