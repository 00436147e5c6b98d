// What threads share. These are for ThreadSanitizer above all.

#include <fusewright.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <latch>
#include <thread>

#include "codegen/kernel_builder.h"
#include "mock_driver/with_mock.h"
#include "random/campaign.h"
#include "runtime/disk_cache.h"
#include "runtime/driver.h"
#include "soak/soak.h"

namespace fusewright::test {
namespace {

using ::testing::ElementsAre;

constexpr int kThreads = 4;

void onThreads(const std::function<void(int thread)>& work) {
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      work(thread);
    });
  }
}

// The sum of x, the sum of x at `positions`, and so two kernels.
Fusion twoSums() {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigTensor(1);
  TensorView* positions = makeContigTensor(1, DataType::Int64);
  fusion.addInput(x);
  fusion.addInput(positions);
  fusion.addOutput(sum(x, {0}));
  fusion.addOutput(sum(indexSelect(x, 0, positions), {0}));
  return fusion;
}

TEST(Threads, EqualExpressionsAreOneWhileTheyComeAndGo) {
  onThreads([](int /*thread*/) {
    for (int i = 0; i < 2000; ++i) {
      const auto make = [&] {
        return floorDiv(Expr::symbol("shared", Expr::Role::Size) + 100 + i % 3, 1000);
      };
      const Expr held = make();
      ASSERT_EQ(make(), held);
    }
  });
}

TEST(Threads, OneFusionMayBeReadByMany) {
  Fusion fusion = twoSums();
  inlineMost(fusion.allTvs());
  onThreads([&](int thread) {
    const Arguments arguments = {ramp(5 + thread), ramp(3, DataType::Int64)};
    testValidate(fusion, FusionExecutorCache(fusion).run(arguments), arguments);
    EXPECT_EQ(emitCuda(lower(fusion)).text, emitCuda(lower(fusion)).text);
  });
}

TEST(Threads, AKernelExecutorGainsVariantsWhileItRuns) {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigTensor(1);
  fusion.addInput(x);
  TensorView* y = neg(x);
  fusion.addOutput(y);
  y->axis(0)->parallelize(ParallelType::Unroll);
  KernelExecutor executor;
  executor.compile(fusion, {ramp(2)});
  onThreads([&](int thread) {
    for (int i = 0; i < 12; ++i) {
      const int size = 2 + (i + thread) % 6;
      EXPECT_EQ(executor.run({ramp(size)})[0].values().back(), 1 - size);
      EXPECT_THAT(executor.cudaSource(), ::testing::HasSubstr("__global__"));
    }
  });
  EXPECT_EQ(executor.variantCount(), 6);
}

TEST(Threads, ACacheIsInspectedAndRefusesArgumentsWhileItRuns) {
  FusionExecutorCache cache(twoSums());
  onThreads([&](int thread) {
    for (int64_t size = 3 + thread; size < 200; size += 23) {
      const Arguments arguments = {ramp(size), ramp(3, DataType::Int64)};
      EXPECT_THAT(cache.run(arguments)[1].values(), ElementsAre(3));
      EXPECT_EQ(cache.plan(arguments).outputs.size(), 2);
      EXPECT_GT(cache.compiledKernelCount(), 0);
      EXPECT_THROW(cache.run({ramp(size)}), Error);
    }
  });
}

TEST(Threads, RandomProgramsAreCompiledSideBySide) {
  for (const fuzz::Mode mode : {fuzz::Mode::Hand, fuzz::Mode::Automatic}) {
    const fuzz::Tally tally = fuzz::run({.mode = mode, .legal_programs = 16, .jobs = kThreads});
    EXPECT_TRUE(tally.failures.empty()) << toString(tally);
  }
}

TEST(Threads, ADiskCacheIsTrimmedWhileItIsUsed) {
  std::string folder = ::testing::TempDir() + "fusewright_threads_XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  runtime::DiskCache cache(folder, 8000);
  onThreads([&](int thread) {
    for (int i = 0; i < 50; ++i) {
      const std::string key = str((i + thread) % 20);
      const std::string value = key + std::string(1000, 'v');
      cache.store(key, value);
      EXPECT_EQ(cache.find(key).value_or(value), value);
    }
  });
  std::filesystem::remove_all(folder);
}

// The pool, the modules, the words and the real NVRTC, from their first use.
TEST(Threads, StreamsShareTheGpusTables) {
  withMockDriver([] {
    FusionExecutorCache shared(twoSums());
    onThreads([&](int thread) {
      const runtime::GpuScope scope(runtime::gpuAt(0));
      RunOptions options{.defer_faults = thread % 2 == 0};
      FW_CUDA(cuStreamCreate, &options.stream, CU_STREAM_NON_BLOCKING);
      FusionExecutorCache own(twoSums());
      for (const int64_t size : {5, 6, 1 << 18, 5}) {
        const Arguments arguments = {emptyOnDevice({size}), toDevice(ramp(3, DataType::Int64))};
        EXPECT_EQ(shared.run(arguments, options).size(), 2);
        EXPECT_EQ(own.run(arguments, options).size(), 2);
      }
      synchronize();
    });
  });
}

TEST(Threads, ModulesAreUnloadedWhileOthersLoadAndLaunch) {
  withMockDriver([] {
    useMockNvrtc();
    constexpr int kCycles = 500;
    const soak::Report report = soak::run({.workload = soak::Workload::Kernels,
                                           .cycles = kCycles,
                                           .jobs = kThreads,
                                           .checks_values = false});
    const int64_t first_quarter = report.early.gpu;
    EXPECT_LT(report.late.gpu, 3 * first_quarter);
  });
}

}  // namespace
}  // namespace fusewright::test
