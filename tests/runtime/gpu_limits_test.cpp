// What a GPU offers is asked for, and a GPU that offers less, or is newer than NVRTC, is still
// used.

#include <gmock/gmock.h>

#include "codegen/kernel_builder.h"
#include "mock_driver/with_mock.h"
#include "runtime/launcher.h"
#include "runtime/row_fusions.h"
#include "runtime/scoped_variable.h"

namespace fusewright::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::string variableFor(CUdevice_attribute attribute) {
  return str("MOCK_ATTRIBUTE_", static_cast<int>(attribute));
}

void lacking(CUdevice_attribute attribute, const std::function<void()>& body) {
  withMockDriver([&] {
    useMockNvrtc();
    const ScopedVariable absent(variableFor(attribute).c_str(), "0");
    body();
  });
}

void compileSum(int64_t blocks, bool as_cluster, const LowerOptions& options = {}) {
  KernelExecutor().compile(sumAcrossBlocks(blocks, as_cluster), {Tensor::empty({blocks, 32})},
                           options);
}

int64_t clusterOfSoftmax() {
  return FusionExecutorCache(rowSoftmax())
      .plan({Tensor::empty(kWideRows)})
      .steps[0]
      .kernel->blocksPerCluster();
}

TEST(GpuLimits, AWholeGpuHasClustersOfEight) {
  withMockDriver([] { EXPECT_EQ(clusterOfSoftmax(), 8); });
}

TEST(GpuLimits, ClustersMayBeSmaller) {
  withMockDriver([] {
    useMockNvrtc();
    const ScopedVariable blocks("MOCK_CLUSTER_BLOCKS", "2");
    EXPECT_LE(clusterOfSoftmax(), 2);
    compileSum(2, true);
    EXPECT_THAT([] { compileSum(4, true); },
                ThrowsMessage<ScheduleError>(HasSubstr("at most 2 on mock")));
    EXPECT_THAT(
        [] { compileSum(4, true, {.target = Target::named("h100")}); },
        ThrowsMessage<ResourceError>(HasSubstr("a cluster of 4 blocks, but mock allows 2")));
  });
}

TEST(GpuLimits, ThereMayBeNoClusters) {
  lacking(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, [] {
    EXPECT_EQ(clusterOfSoftmax(), 1);
    EXPECT_THAT([] { compileSum(2, true); },
                ThrowsMessage<ScheduleError>(HasSubstr("has no clusters")));
  });
}

TEST(GpuLimits, ThereMayBeNoCooperativeLaunch) {
  lacking(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, [] {
    FusionExecutorCache(rowSums()).run({emptyOnDevice(kLongRow)});
    EXPECT_LE(MockDriver().mockRecord()->launch.blocks, kMaxClusterBlocks);
    EXPECT_FALSE(MockDriver().mockRecord()->launch.is_cooperative);
    EXPECT_THAT([] { compileSum(2, false); },
                ThrowsMessage<ResourceError>(HasSubstr("has no cooperative launch")));
  });
}

TEST(GpuLimits, SumsOfRowsAndColumnsAreRightWithoutCooperativeLaunch) {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigTensor(2);
  fusion.addInput(x);
  fusion.addOutput(sum(x, {0}));
  fusion.addOutput(sub(x, unsqueeze(sum(x, {1}), 1)));
  FusionExecutorCache cache(fusion,
                            {.fuse_always = true, .target = {.has_cooperative_launch = false}});
  const Arguments arguments = {Tensor::random({300, 256})};
  testValidate(fusion, cache.run(arguments, {.simulate = true}), arguments);
}

TEST(GpuLimits, ThereMayBeNoMemoryPools) {
  lacking(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, [] {
    const ScopedVariable no_pool("MOCK_cuMemPoolCreate", "801");
    const ScopedVariable no_free("MOCK_cuMemFreeAsync", "801");
    const ScopedVariable memory("MOCK_MEMORY_BYTES", "1048576");
    EXPECT_THAT(toHost(toDevice(ramp(3))).values(), ElementsAre(0, 1, 2));
    // Each fits only once the one before has been freed.
    for (const int64_t size : {150'000, 160'000, 170'000})
      EXPECT_EQ(emptyOnDevice({size}).numel(), size);
    EXPECT_THAT([] { emptyOnDevice({300'000}); },
                ThrowsMessage<ResourceError>(HasSubstr("cannot spare")));
  });
}

// Copies the last of its inputs, and so has 8 bytes of parameters for each and 8 more.
std::vector<double> runWithInputs(int count) {
  KernelBuilder k(1);
  kir::BufferId last = 0;
  for (int i = 0; i < count; ++i) last = k.input(1);
  k.add(k.copy(k.output(1), 0, last, 0));
  const Tensor seven = tensorOf({7.0}, DataType::Float);
  return toHost(k.run(Arguments(count, toDevice(seven)))[0]).values();
}

TEST(GpuLimits, ParametersHaveALimit) {
  withMockDriver([] {
    useMockNvrtc();
    runWithInputs(4094);
    EXPECT_THAT([] { runWithInputs(4095); },
                ThrowsMessage<ResourceError>(
                    HasSubstr("32768 bytes of parameters, but CUDA allows 32764")));
    const ScopedVariable version("MOCK_DRIVER_VERSION", "12000");
    runWithInputs(511);
    EXPECT_THAT([] { runWithInputs(512); },
                ThrowsMessage<ResourceError>(HasSubstr("of CUDA 12.0 allows 4096")));
  });
}

TEST(GpuLimits, AnH100IsPlannedForWhereItIsAskedFor) {
  withMockDriver([] {
    const ScopedVariable architecture("MOCK_ARCHITECTURE", "80");
    const auto targetWith = [](const LowerOptions& options) {
      return FusionExecutorCache(rowSums(), options)
          .plan({Tensor::empty({4, 64})})
          .steps[0]
          .kernel->target.name;
    };
    EXPECT_EQ(targetWith({}), "mock");
    EXPECT_EQ(targetWith({.target = Target{}}), "mock");
    EXPECT_EQ(targetWith({.target = Target::named("h100")}), "h100");
    EXPECT_EQ(targetWith({.target = Target::named("sm_90")}), "h100");
  });
}

Fusion halfProduct() {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigConcreteTensor({128, 128}, DataType::Half);
  fusion.addInput(x);
  fusion.addOutput(matmul(x, x));
  return fusion;
}

TEST(GpuLimits, EveryLaterArchitectureCompilesTheOlderInstructions) {
  const Tensor x = Tensor::empty({128, 128}, DataType::Half);
  for (const char* name : {"sm_100", "sm_103", "sm_120", "sm_121", "sm_990"}) {
    const Target target = Target::named(name);
    const ExecutionPlan plan = FusionExecutorCache(halfProduct()).planFor({x}, target);
    EXPECT_THAT(plan.steps[0].scheduler, HasSubstr("by mma.sync"));
    const CudaBinary binary =
        compileCuda(emitCuda(*plan.steps[0].kernel).text, target.architecture);
    EXPECT_NE(binary.cubin.empty(), binary.ptx.empty()) << name;
  }
}

TEST(GpuLimits, AGpuNewerThanNvrtcLoadsPtx) {
  withMockDriver([] {
    const ScopedVariable architecture("MOCK_ARCHITECTURE", "990");
    const ScopedVariable threads("MOCK_MAX_THREADS", "512");
    const ScopedVariable shared_bytes(
        variableFor(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN).c_str(), "232448");
    const MockRecord& record = *MockDriver().mockRecord();
    const Tensor x = emptyOnDevice({128, 128}, DataType::Half);
    FusionExecutorCache(halfProduct()).run({x});
    EXPECT_EQ(record.ptx_loads, 1);
    // The mock launches so large a block only if the limit on registers reaches it.
    KernelBuilder k(1024);
    k.add(kir::assign({k.output(1024), k.thread}, kir::constant(1.0, DataType::Float)));
    k.run({});
    EXPECT_EQ(record.ptx_loads, 3);

    const Target hopper = Target::named("h100");
    EXPECT_THAT(
        [&] { FusionExecutorCache(halfProduct(), {.target = hopper}).run({x}); },
        ThrowsMessage<ResourceError>(AllOf(HasSubstr("GroupMma"), HasSubstr("mock is sm_990"))));
  });
}

class LimitsOnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!gpuAvailable()) GTEST_SKIP() << "it needs a GPU";
  }
};

TEST_F(LimitsOnGpu, TheDriverAnswersAboutClusters) {
  const runtime::Gpu& gpu = runtime::gpuAt(runtime::currentGpu());
  if (gpu.target.architecture != 90 || gpu.target.sm_count < 100)
    GTEST_SKIP() << "it needs a whole H100";
  EXPECT_TRUE(gpu.target.has_cooperative_launch);
  EXPECT_EQ(gpu.target.largestCluster(), 8);
  // With no answer, the result would be the bound that it is given.
  runtime::Gpu unbounded = gpu;
  unbounded.target.blocks_per_cluster = 64;
  const runtime::GpuScope scope(gpu);
  EXPECT_EQ(runtime::queryBlocksPerCluster(unbounded), 8);
}

TEST_F(LimitsOnGpu, ParametersMayPassFourKilobytes) {
  if (std::min(runtime::driverVersion(), nvrtcRelease()) < 12010)
    GTEST_SKIP() << "it needs CUDA 12.1";
  EXPECT_THAT(runWithInputs(4094), ElementsAre(7));
}

TEST_F(LimitsOnGpu, PortablePtxRunsWithinItsLimitOfRegisters) {
  if (currentTarget().architecture < 90) GTEST_SKIP() << "it needs sm_90 or later";
  static auto* const future =
      new runtime::Gpu(runtime::gpuAt(runtime::currentGpu()));  // modules refer to it
  future->target.architecture = 990;
  constexpr int64_t kHeld = 101;
  const Expr n = Expr::symbol("n", Expr::Role::Size);
  KernelBuilder k(n);
  k.input(n);
  const kir::BufferId x = k.input(n * kHeld);
  const kir::BufferId y = k.output(n * kHeld);
  const kir::BufferId held = k.local(kHeld);
  const Expr i = loopIndex("i");
  k.add(loop(i, kHeld, {k.copy(held, i, x, i * n + k.thread)}, ParallelType::Unroll));
  k.add({kir::Sync{}});
  k.add(loop(i, kHeld, {k.copy(y, i * n + k.thread, held, i)}, ParallelType::Unroll));

  const CudaSource source = emitCuda(k.kernel);
  const auto module = runtime::Module::get(source, *future, 64);
  ASSERT_EQ(module->maxThreads(), 1024);
  const Arguments arguments = {toDevice(ramp(1024)), toDevice(ramp(1024 * kHeld))};
  const Tensor result = emptyOnDevice({1024 * kHeld});
  const Bindings bindings = bindArguments(k.kernel.signature, arguments);
  const runtime::GpuScope scope(*future);
  runtime::Launcher(k.kernel, source, *module, *future, bindings,
                    kir::launchConfig(k.kernel, bindings, future->target))
      .launch(std::array{&arguments.front(), &arguments.back()}, std::array{result.data()}, {});
  EXPECT_EQ(toHost(result).values(), ramp(1024 * kHeld).values());
}

}  // namespace
}  // namespace fusewright::test
