// What goes wrong outside the compiler is named with its remedy, and a later call works.

#include <fusewright.h>
#include <gmock/gmock.h>

#include "codegen/kernel_builder.h"
#include "mock_driver/with_mock.h"
#include "runtime/driver.h"
#include "runtime/scoped_variable.h"

namespace fusewright::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

template <class Exception = Error>
auto throwsWith(const std::string& cause, const std::string& remedy) {
  return ThrowsMessage<Exception>(AllOf(HasSubstr(cause), HasSubstr(remedy)));
}

std::string code(CUresult result) { return str(static_cast<int>(result)); }

// x[n] and a count give `count` rows of -x.
FusionExecutorCache negatedRows(const LowerOptions& options = {}) {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigTensor(1);
  const Scalar count = makeScalar(DataType::Int64);
  fusion.addInput(x);
  fusion.addInput(count);
  fusion.addOutput(neg(expand(unsqueeze(x, 0), {count, x->size(0)})));
  return FusionExecutorCache(fusion, options);
}

// The mock computes no values.
void expectToRun(FusionExecutorCache& cache) {
  EXPECT_THAT(cache.run({ramp(3), 2})[0].sizes(), ElementsAre(2, 3));
}

// Each way of asking for a GPU says why there is none, and the simulator still serves.
void expectNoGpu(const std::string& cause, const std::string& remedy) {
  FusionExecutorCache cache = negatedRows();
  const Tensor host = ramp(3);
  const Tensor on_gpu(host.data(), DataType::Float, {3}, {1}, 0);
  EXPECT_THAT([&] { toDevice(host); }, throwsWith(cause, remedy));
  EXPECT_THAT([&] { cache.run({on_gpu, 1}); }, throwsWith(cause, remedy));
  {
    const ScopedVariable device("FUSEWRIGHT_DEVICE", "cuda");
    EXPECT_THAT([&] { cache.run({host, 1}); }, throwsWith(cause, remedy));
  }
  EXPECT_THAT(cache.run({host, 1})[0].values(), ElementsAre(0, -1, -2));
}

TEST(Failures, AMissingDriver) {
  if (runtime::SharedLibrary({"libcuda.so.1"}).isOpen()) GTEST_SKIP() << "there is a driver";
  expectNoGpu("driver was not found", "install release 525 or later");
}

TEST(Failures, ADriverThatIsTooOld) {
  withMockDriver([] {
    const ScopedVariable version("MOCK_DRIVER_VERSION", "11040");
    expectNoGpu("libmock_driver.so) is for CUDA 11.4", "update it to release 525 or later");
  });
}

TEST(Failures, ADriverThatDoesNotStart) {
  withMockDriver([] {
    const ScopedVariable result("MOCK_cuInit", code(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH).c_str());
    expectNoGpu("did not start", "reboot");
  });
}

TEST(Failures, ADriverThatIsOlderThanNvrtc) {
  withMockDriver([] {
    FusionExecutorCache cache = negatedRows();
    {
      const ScopedVariable result("MOCK_cuModuleLoadData", code(CUDA_ERROR_INVALID_IMAGE).c_str());
      EXPECT_THAT(
          [&] { cache.run({ramp(3), 2}); },
          throwsWith("is for CUDA 12.4, and the kernel is from NVRTC", "update the driver"));
    }
    expectToRun(cache);
  });
}

TEST(Failures, AGpuThatIsTooOld) {
  withMockDriver([] {
    const ScopedVariable architecture("MOCK_ARCHITECTURE", "75");
    FusionExecutorCache cache = negatedRows();
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_THAT([&] { cache.run({ramp(3), 1}); }, throwsWith("sm_75", "=simulator"));
    }
    const ScopedVariable device("FUSEWRIGHT_DEVICE", "simulator");
    EXPECT_THAT(cache.run({ramp(3), 1})[0].values(), ElementsAre(0, -1, -2));
  });
}

TEST(Failures, AMissingOrOldNvrtc) {
  withMockDriver([] {
    FusionExecutorCache cache = negatedRows();
    const auto run = [&] { cache.run({ramp(3), 2}); };
    {
      const ScopedVariable path("FUSEWRIGHT_NVRTC", "/nonexistent/libnvrtc.so");
      EXPECT_THAT(run, throwsWith("/nonexistent/libnvrtc.so: cannot open", "set FUSEWRIGHT_NVRTC"));
      useMockNvrtc();
      const ScopedVariable version("MOCK_NVRTC_MAJOR", "11");
      EXPECT_THAT(run, throwsWith("NVRTC 11.0", "from CUDA 12 or later"));
    }
    expectToRun(cache);
  });
}

TEST(Failures, AKernelThatDoesNotCompile) {
  withMockDriver([] {
    Fusion fusion;
    const FusionGuard guard(&fusion);
    const Expr keyword = Expr::symbol("if", Expr::Role::Size);  // which is not valid in CUDA
    fusion.addInput(Scalar(keyword));
    fusion.addOutput(iota(keyword));
    for (int attempt = 0; attempt < 2; ++attempt) {
      EXPECT_THAT([&] { KernelExecutor().compile(fusion, Arguments{2}); },
                  AllOf(throwsWith<InternalError>("kernel.cu(", "FUSEWRIGHT_NVRTC"),
                        ThrowsMessage<InternalError>(HasSubstr("int main()"))));
    }
    FusionExecutorCache cache = negatedRows();
    expectToRun(cache);
  });
}

TEST(Failures, NoMemoryForTensors) {
  withMockDriver([] {
    useMockNvrtc();
    const ScopedVariable memory("MOCK_MEMORY_BYTES", "1048576");
    FusionExecutorCache cache = negatedRows();
    const Tensor x = toDevice(ramp(256));
    std::optional<Tensor> hog = emptyOnDevice({200'000});
    EXPECT_THAT([&] { cache.run({x, 512}); },
                throwsWith<ResourceError>("out of memory: GPU 0 cannot spare 512 KB of its 1 MB",
                                          "Release tensors"));
    hog.reset();
    EXPECT_THAT(cache.run({x, 512})[0].sizes(), ElementsAre(512, 256));
  });
}

TEST(Failures, NoMemoryForAContextCodeOrALaunch) {
  withMockDriver([] {
    useMockNvrtc();
    FusionExecutorCache cache = negatedRows();
    for (const char* function :
         {"cuDevicePrimaryCtxRetain", "cuModuleLoadData", "cuLaunchKernel"}) {
      const std::string name = str("MOCK_", function);
      const ScopedVariable result(name.c_str(), code(CUDA_ERROR_OUT_OF_MEMORY).c_str());
      EXPECT_THAT([&] { cache.run({ramp(3), 2}); },
                  throwsWith<ResourceError>(str("out of memory: ", function), "Release tensors"));
    }
    expectToRun(cache);
  });
}

TEST(Failures, NoMemoryOnARealGpu) {
  if (!gpuAvailable()) GTEST_SKIP() << "it needs a GPU";
  FusionExecutorCache cache = negatedRows();
  const auto terabytes = [&] { cache.run({toDevice(ramp(1024)), 1 << 29}); };
  EXPECT_THAT(terabytes, throwsWith<ResourceError>("cannot spare 2048 GB", "Release tensors"));
  EXPECT_THAT(cache.run({ramp(3), 1})[0].values(), ElementsAre(0, -1, -2));
}

}  // namespace
}  // namespace fusewright::test
