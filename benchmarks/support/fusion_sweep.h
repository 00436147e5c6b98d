// Times two stages as one kernel, as two, and as the segmenter chooses, over a range of sizes.
#pragma once

#include <cstdio>
#include <utility>

#include "gpu_timer.h"

namespace fusewright::timing {

class FusionSweep {
 public:
  // Adds the inputs and the output to the fusion, and gives the tensor between the two stages. The
  // first axis of each must be a batch, whose entries do not mix.
  using Define = TensorView* (*)(Fusion & fusion);

  // All inputs are cut from one random tensor of so many elements.
  FusionSweep(Define define, int64_t elements, DataType dtype)
      : storage_(timer_.random({elements}, dtype)),
        fused_(executorOf(define, /*cut=*/false, {.fuse_always = true})),
        split_(executorOf(define, /*cut=*/true, {})),
        automatic_(executorOf(define, /*cut=*/false, {})) {
    const Target target = currentTarget();
    std::printf("%s, %ld SMs, copy rate %.2f TB/s\n", target.name.c_str(), target.sm_count,
                timer_.copyRate() * 1e-6);
    std::printf("%-34s %9s %9s %9s  %-6s %-6s %5s  %s\n", "input sizes", "fused us", "split us",
                "model us", "better", "chosen", "ratio", "the fused kernel");
  }

  // Prints a line for inputs of these sizes.
  void measure(const std::vector<Shape>& sizes) {
    const std::vector<Arguments> sets = inputsOf(sizes);
    const double fused = timer_.microseconds(fused_, sets);
    const double split = timer_.microseconds(split_, sets);
    const double chosen = timer_.microseconds(automatic_, sets);
    const double ratio = chosen / std::min(fused, split);
    const bool splits = automatic_.plan(sets[0]).steps.size() > 1;
    const std::string label = join(sizes, " ", [](const Shape& each) { return toString(each); });
    std::printf("%-34s %9.1f %9.1f %9.1f  %-6s %-6s %5.2f  %s\n", label.c_str(), fused, split,
                chosen, fused <= split ? "fused" : "split", splits ? "split" : "fused", ratio,
                fused_.plan(sets[0]).steps[0].scheduler.c_str());
    std::fflush(stdout);

    ++(fused <= split ? fused_wins_ : split_wins_);
    worst_ratio_ = std::max(worst_ratio_, ratio);
    check(sets[0]);
  }

  // Returns whether every result was right.
  bool summarize() const {
    std::printf("fusing wins %d times and splitting %d; worst ratio to the better one: %.2f\n",
                fused_wins_, split_wins_, worst_ratio_);
    return all_right_;
  }

 private:
  static FusionExecutorCache executorOf(Define define, bool cut, const LowerOptions& options) {
    Fusion fusion;
    const FusionGuard guard(&fusion);
    TensorView* between = define(fusion);
    if (cut) fusion.cutAfter(between);
    return FusionExecutorCache(fusion, options);
  }

  std::vector<Arguments> inputsOf(const std::vector<Shape>& sizes) const {
    int64_t offset = 0;
    return rotatingInputs([&] {
      Arguments arguments;
      for (const Shape& shape : sizes) {
        const Shape strides = contiguousStrides(shape);
        const int64_t count = shape[0] * strides[0];
        if (offset + count > storage_.numel()) offset = 0;
        arguments.emplace_back(storage_.asStrided(shape, strides, offset));
        offset += count;
      }
      return arguments;
    });
  }

  static Tensor lastEntry(const Tensor& batch) {
    Shape sizes = batch.sizes();
    const int64_t last = std::exchange(sizes[0], 1) - 1;
    return batch.asStrided(sizes, batch.strides(), last * batch.strides()[0]);
  }

  // A fast kernel counts only if it is right. The reference would take too long over a whole batch.
  void check(const Arguments& arguments) {
    Arguments samples;
    for (const Argument& argument : arguments) samples.emplace_back(lastEntry(argument.tensor()));
    try {
      testValidate(automatic_.fusion(), {lastEntry(automatic_.run(arguments)[0])}, samples);
    } catch (const Error& error) {
      std::printf("wrong result: %s\n", error.what());
      all_right_ = false;
    }
  }

  GpuTimer& timer_ = GpuTimer::instance();
  Tensor storage_;
  FusionExecutorCache fused_;
  FusionExecutorCache split_;
  FusionExecutorCache automatic_;
  int fused_wins_ = 0;
  int split_wins_ = 0;
  double worst_ratio_ = 0;
  bool all_right_ = true;
};

}  // namespace fusewright::timing
