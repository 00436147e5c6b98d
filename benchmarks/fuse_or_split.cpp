// When do two kernels beat one, and does the cost model know?
//
// The first stage is pointwise arithmetic, which can spread over the whole GPU. The second is a
// softmax, which wants a block for each row and that row on chip. Fusing saves a trip through
// memory, but confines the arithmetic to the softmax's few and hungry blocks.

#include <fusewright.h>

#include <cstdio>

#include "support/gpu_timer.h"

namespace fusewright {
namespace {

using timing::GpuTimer;

FusionExecutorCache twoStages(bool cut, const LowerOptions& options = {}) {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigTensor(2);
  fusion.addInput(x);
  TensorView* scores = x;
  for (int i = 0; i < 2; ++i) scores = add(erf(scores), tanh(mul(scores, x)));
  if (cut) fusion.cutAfter(scores);
  fusion.addOutput(softmax(scores, 1));
  return FusionExecutorCache(fusion, options);
}

// A fast kernel counts only if it is right.
void checkLastRow(FusionExecutorCache& cache, const Arguments& arguments) {
  const auto lastRow = [](const Tensor& tensor) {
    const int64_t width = tensor.sizes()[1];
    return tensor.asStrided({1, width}, {width, 1}, tensor.numel() - width);
  };
  testValidate(cache.fusion(), {lastRow(cache.run(arguments)[0])},
               {lastRow(arguments[0].tensor())});
}

class Sweep {
 public:
  explicit Sweep(int64_t most_elements) : storage_(timer_.random({most_elements})) {}

  void measure(int64_t rows, int64_t width) {
    int64_t offset = 0;
    const std::vector<Arguments> sets = timing::rotatingInputs([&] {
      if (offset + rows * width > storage_.numel()) offset = 0;
      offset += rows * width;
      return Arguments{storage_.asStrided({rows, width}, {width, 1}, offset - rows * width)};
    });
    const double fused = timer_.microseconds(fused_, sets);
    const double split = timer_.microseconds(split_, sets);
    const double chosen = timer_.microseconds(automatic_, sets);
    const double ratio = chosen / std::min(fused, split);
    const bool splits = automatic_.plan(sets[0]).steps.size() > 1;
    std::printf("%6ld %6ld %9.1f %9.1f %9.1f  %-6s %-6s %5.2f  %s\n", width * 4 / 1024, rows, fused,
                split, chosen, fused <= split ? "fused" : "split", splits ? "split" : "fused",
                ratio, fused_.plan(sets[0]).steps.back().scheduler.c_str());
    std::fflush(stdout);
    ++(fused <= split ? fused_wins_ : split_wins_);
    worst_ratio_ = std::max(worst_ratio_, ratio);
    try {
      checkLastRow(automatic_, sets[0]);
    } catch (const Error& error) {
      std::printf("wrong result: %s\n", error.what());
      all_right_ = false;
    }
  }

  static void printHeading() {
    std::printf("%6s %6s %9s %9s %9s  %-6s %-6s %5s  %s\n", "row KB", "rows", "fused us",
                "split us", "model us", "better", "chosen", "ratio", "the fused kernel");
  }

  // Returns whether every result was right.
  bool summarize() const {
    std::printf("fusing wins %d times and splitting %d; worst ratio to the better one: %.2f\n",
                fused_wins_, split_wins_, worst_ratio_);
    return all_right_;
  }

 private:
  GpuTimer& timer_ = GpuTimer::instance();
  Tensor storage_;
  FusionExecutorCache fused_ = twoStages(false, {.fuse_always = true});
  FusionExecutorCache split_ = twoStages(true);
  FusionExecutorCache automatic_ = twoStages(false);
  int fused_wins_ = 0;
  int split_wins_ = 0;
  double worst_ratio_ = 0;
  bool all_right_ = true;
};

bool runSweep() {
  const Target target = currentTarget();
  const int64_t sms = target.sm_count;
  // The widest row that leaves the reductions room for their scratch.
  const int64_t widest = (target.shared_bytes_per_block / 4096 - 1) * 1024;
  const Shape widths = {1024, 8192, 16384, 24576, 40960, widest};
  const Shape row_counts = {sms / 16, sms / 4, sms / 2 + 4, sms, sms + 4, 2 * sms + 4, 16 * sms};
  std::printf("%s, %ld SMs, copy rate %.2f TB/s\n", target.name.c_str(), sms,
              GpuTimer::instance().copyRate() * 1e-6);
  Sweep sweep(row_counts.back() * widest);
  Sweep::printHeading();
  for (const int64_t width : widths) {
    if (width > widest) continue;
    for (const int64_t rows : row_counts) sweep.measure(std::max<int64_t>(rows, 2), width);
  }
  return sweep.summarize();
}

}  // namespace
}  // namespace fusewright

int main() {
  if (fusewright::gpuAvailable()) return fusewright::runSweep() ? 0 : 1;
  std::puts("This benchmark needs a GPU.");
  return 0;
}
