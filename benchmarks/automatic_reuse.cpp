// What automatic promotion is worth, on a kernel that transposes attention's keys and values.
//
// Each goes through its own tile of 128 x 128 floats. With both tiles allocated, an SM holds one
// block, too few threads to hide the latency of memory. For one more barrier the tiles share their
// bytes, and it holds three.
#include <benchmark/benchmark.h>
#include <fusewright.h>

#include "support/gpu_timer.h"

namespace fusewright {
namespace {

constexpr int64_t kTile = 128;
const Shape kSizes = {8192, 4096};

void addTranspose(Fusion& fusion, const Shape& sizes, const char* label) {
  using enum ParallelType;
  TensorView* x = makeContigConcreteTensor(sizes);
  fusion.addInput(x);
  TensorView* tile = set(x)->setLabel(label)->setMemoryType(MemoryType::Shared);
  TensorView* y = transpose(tile);
  fusion.addOutput(y);
  tile->padStorage(kTile, 1);
  tile->split(1, kTile)->split(0, kTile)->reorder({{2, 1}});
  y->split(1, kTile)->split(0, kTile)->reorder({{2, 0}});
  for (TensorView* tensor : {tile, y}) {
    tensor->split(2, 2)->split(2, 16);
    int64_t axis = 0;
    for (const ParallelType type : {BIDy, BIDx, Serial, Unroll, TIDy, TIDx})
      tensor->axis(axis++)->parallelize(type);
  }
  tile->inlineAt(2);
}

KernelExecutor compileFor(const Shape& sizes, bool promote, Fusion& fusion) {
  const FusionGuard guard(&fusion);
  for (const char* label : {"keys", "values"}) addTranspose(fusion, sizes, label);
  KernelExecutor executor;
  executor.compile(fusion, LowerOptions{.automatic_promotion = promote});
  return executor;
}

void validateOnFewTiles(bool promote) {
  const Shape sizes = {2 * kTile, 3 * kTile};
  const Arguments arguments = {Tensor::random(sizes), Tensor::random(sizes)};
  Fusion fusion;
  testValidate(fusion, compileFor(sizes, promote, fusion).run(arguments), arguments);
}

void transposeKeysAndValues(benchmark::State& state, bool promote) {
  validateOnFewTiles(promote);
  Fusion fusion;
  KernelExecutor executor = compileFor(kSizes, promote, fusion);
  const MemoryPlan plan = memoryPlan(executor.kernel());
  state.counters["shared_bytes"] = static_cast<double>(plan.shared_bytes);
  state.counters["barriers"] = static_cast<double>(plan.barriers);
  state.counters["blocks_per_sm"] = static_cast<double>(plan.occupancy.blocks_per_sm);
  if (!gpuAvailable()) {
    const std::string reason = str("timing needs a GPU; the plan has ", plan.shared_bytes,
                                   " bytes and ", plan.occupancy.blocks_per_sm, " blocks an SM");
    state.SkipWithError(reason.c_str());
    return;
  }
  timing::GpuTimer& timer = timing::GpuTimer::instance();
  const std::vector<Arguments> inputs =
      timing::rotatingInputs([&] { return Arguments{timer.random(kSizes), timer.random(kSizes)}; });
  double microseconds = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    microseconds = timer.microseconds(executor, inputs);
    state.SetIterationTime(microseconds * 1e-6);
  }
  const double bytes = 2.0 * static_cast<double>(timing::bytesOf(inputs[0]));
  state.counters["of_copy_rate"] = bytes / microseconds / timer.copyRate();
}

void timedOnTheDevice(benchmark::internal::Benchmark* registered) {
  registered->UseManualTime()->Iterations(3)->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(transposeKeysAndValues, promotion_off, false)->Apply(timedOnTheDevice);
BENCHMARK_CAPTURE(transposeKeysAndValues, promotion_on, true)->Apply(timedOnTheDevice);

}  // namespace
}  // namespace fusewright
