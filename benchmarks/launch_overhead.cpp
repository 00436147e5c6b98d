// Host time of a cached call on tiny tensors, beside that of the bare launch of the same kernel.
// The difference is what Fusewright adds: the cache lookup, the checks and the output's allocation.

#include <benchmark/benchmark.h>
#include <fusewright.h>

#include "runtime/module.h"

namespace fusewright {
namespace {

// Few enough that the driver's queue never fills, which would time the GPU instead.
constexpr int kCallsPerBatch = 256;

struct Workload {
  static std::unique_ptr<Fusion> define() {
    auto fusion = std::make_unique<Fusion>();
    const FusionGuard guard(fusion.get());
    TensorView* x = makeContigTensor(2);
    TensorView* y = makeContigTensor(2);
    fusion->addInput(x);
    fusion->addInput(y);
    fusion->addOutput(add(x, y));
    return fusion;
  }

  FusionExecutorCache cache{define()};
  Arguments arguments = {toDevice(Tensor::random({4, 64})), toDevice(Tensor::random({4, 64}))};
  Tensor output = cache.run(arguments)[0];
  // Current from the start, as it is in a program that uses CUDA itself.
  const runtime::Gpu& gpu = runtime::gpuAt(output.device());
  runtime::GpuScope scope{gpu};
};

template <class Call>
void timeCalls(benchmark::State& state, Call call) {
  while (state.KeepRunningBatch(kCallsPerBatch)) {
    for (int i = 0; i < kCallsPerBatch; ++i) call();
    state.PauseTiming();
    synchronize();
    state.ResumeTiming();
  }
}

void bareLaunch(benchmark::State& state) {
  if (!gpuAvailable()) return state.SkipWithError("it needs a GPU");
  Workload work;
  const auto kernel = work.cache.plan(work.arguments).steps.at(0).kernel;
  const CudaSource source = emitCuda(*kernel);
  const auto module = runtime::Module::get(source, work.gpu, 0);

  // One thread, with every size zero, costs the host just as much as the real launch.
  std::vector<uint64_t> values(source.parameters.size());
  std::vector<void*> parameters;
  for (size_t i = 0; i < values.size(); ++i) {
    if (source.parameters[i].kind == CudaParameter::Kind::Buffer) {
      values[i] = runtime::deviceAddress(work.output.data());
    }
    parameters.push_back(&values[i]);
  }
  timeCalls(state, [&] {
    FW_CUDA(cuLaunchKernel, module->function(), 1, 1, 1, 1, 1, 1, 0, nullptr, parameters.data(),
            nullptr);
  });
}

void cachedCall(benchmark::State& state) {
  if (!gpuAvailable()) return state.SkipWithError("it needs a GPU");
  Workload work;
  timeCalls(state, [&] { benchmark::DoNotOptimize(work.cache.run(work.arguments)); });
}

BENCHMARK(bareLaunch)->Unit(benchmark::kMicrosecond);
BENCHMARK(cachedCall)->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace fusewright
