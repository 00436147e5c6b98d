// A batched matrix product and a softmax of its rows, in one kernel and in two.
//
// Fusing saves a trip through memory, but a block must then hold whole rows of the product in
// shared memory, which leaves fewer and hungrier blocks.

#include <fusewright.h>

#include <cstdio>

#include "support/gpu_timer.h"

namespace fusewright {
namespace {

constexpr int64_t kRows = 128;

FusionExecutorCache twoStages(bool cut, const LowerOptions& options = {}) {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* queries = makeContigTensor(3, DataType::Half);
  TensorView* keys = makeContigTensor(3, DataType::Half);
  fusion.addInput(queries);
  fusion.addInput(keys);
  TensorView* scores = matmul(queries, transpose(keys));
  if (cut) fusion.cutAfter(scores);
  fusion.addOutput(softmax(mul(scores, 0.0625), 2));
  return FusionExecutorCache(fusion, options);
}

class Sweep {
 public:
  // Gives the time of the segmenter's choice over that of the better one.
  double measure(int64_t batches, int64_t columns, int64_t depth) {
    int64_t offset = 0;
    const auto next = [&](int64_t rows) {
      const int64_t count = batches * rows * depth;
      if (offset + count > storage_.numel()) offset = 0;
      offset += count;
      return storage_.asStrided({batches, rows, depth}, {rows * depth, depth, 1}, offset - count);
    };
    const std::vector<Arguments> sets =
        timing::rotatingInputs([&] { return Arguments{next(kRows), next(columns)}; });
    const double fused = timer_.microseconds(fused_, sets);
    const double split = timer_.microseconds(split_, sets);
    const bool splits = automatic_.plan(sets[0]).steps.size() > 1;
    const double ratio = timer_.microseconds(automatic_, sets) / std::min(fused, split);
    std::printf("%7ld %5ld %7ld %9.1f %9.1f  %-6s %5.2f  %s\n", columns, depth, batches, fused,
                split, splits ? "split" : "fused", ratio,
                fused_.plan(sets[0]).steps[0].scheduler.c_str());
    checkFirstBatch(sets[0]);
    return ratio;
  }

 private:
  // A fast kernel counts only if it is right.
  void checkFirstBatch(const Arguments& arguments) {
    const auto first = [](const Tensor& tensor) {
      return tensor.asStrided({1, tensor.sizes()[1], tensor.sizes()[2]}, tensor.strides(), 0);
    };
    testValidate(automatic_.fusion(), {first(automatic_.run(arguments)[0])},
                 {first(arguments[0].tensor()), first(arguments[1].tensor())});
  }

  timing::GpuTimer& timer_ = timing::GpuTimer::instance();
  Tensor storage_ = timer_.random({int64_t{1} << 29}, DataType::Half);
  FusionExecutorCache fused_ = twoStages(false, {.fuse_always = true});
  FusionExecutorCache split_ = twoStages(true);
  FusionExecutorCache automatic_ = twoStages(false);
};

void runSweep() {
  const Target target = currentTarget();
  const int64_t sms = target.sm_count;
  std::printf("%s, %ld SMs\n%7s %5s %7s %9s %9s  %-6s %5s  %s\n", target.name.c_str(), sms,
              "columns", "depth", "batches", "fused us", "split us", "chosen", "ratio",
              "the fused kernel");
  Sweep sweep;
  double worst = 0;
  for (const int64_t columns : {128, 256}) {
    for (const int64_t depth : {128, 512}) {
      for (const int64_t batches : {sms / 16, sms / 4, sms, 4 * sms, 16 * sms})
        worst = std::max(worst, sweep.measure(batches, columns, depth));
    }
  }
  std::printf("worst ratio to the better one: %.2f\n", worst);
}

}  // namespace
}  // namespace fusewright

int main() {
  if (fusewright::gpuAvailable()) {
    fusewright::runSweep();
  } else {
    std::puts("This benchmark needs a GPU.");
  }
}
