// Memory-bound workloads in bfloat16, with symbolic sizes, through the automatic schedulers.
// `floor_share` is the time to read each input and write each output once, at the rate of a device
// copy timed in the same run, over the time taken.
//
// Arguments such as softmax/4096x1023 take the place of the usual list.

#include <benchmark/benchmark.h>
#include <fusewright.h>
#include <iostream>
#include <span>
#include <sstream>

#include "support/gpu_timer.h"

namespace fusewright {
namespace {

using timing::GpuTimer;

// Defines a workload's inputs, and remembers how to make arguments for them.
class Inputs {
 public:
  Inputs(Fusion* fusion, Shape main_sizes) : fusion_(fusion), sizes_(std::move(main_sizes)) {}

  int64_t size(int64_t axis) const { return sizes_.at(axis < 0 ? axis + sizes_.size() : axis); }
  TensorView* main() { return tensor(sizes_); }
  TensorView* row() { return tensor({size(-1)}); }
  TensorView* statistic() { return tensor({size(0), 1}, DataType::Float); }

  TensorView* tensor(const Shape& sizes, DataType dtype = DataType::BFloat16) {
    makers_.emplace_back([=] { return GpuTimer::instance().random(sizes, dtype); });
    Shape declared = sizes;
    for (int64_t& size : declared) size = size == 1 ? size : -1;
    return added(makeContigConcreteTensor(declared, dtype));
  }

  // One for each row.
  TensorView* classes() {
    makers_.emplace_back([rows = size(0), count = size(1)] {
      const Tensor host = Tensor::empty({rows}, DataType::Int64);
      for (int64_t row = 0; row < rows; ++row) host.set(row, row * 7919 % count);
      return toDevice(host);
    });
    return added(makeContigTensor(1, DataType::Int64));
  }

  Arguments makeArguments() const {
    Arguments arguments;
    for (const auto& make : makers_) arguments.emplace_back(make());
    return arguments;
  }

 private:
  TensorView* added(TensorView* input) {
    fusion_->addInput(input);
    return input;
  }

  Fusion* fusion_;
  Shape sizes_;
  std::vector<std::function<Tensor()>> makers_;
};

using Outputs = std::vector<TensorView*>;

TensorView* wide(TensorView* x) { return castOp(DataType::Float, x); }

std::pair<TensorView*, TensorView*> halvesOfRows(TensorView* x) {
  const Expr half = floorDiv(x->size(-1), 2);
  std::vector<Slice> low(x->rank());
  std::vector<Slice> high(x->rank());
  low.back() = {0, half};
  high.back() = {half, 2 * half};
  return {slice(x, low), slice(x, high)};
}

Outputs biasGelu(Inputs& in) {
  TensorView* x = in.main();
  return {gelu(add(x, in.row()), GeluKind::Tanh)};
}

Outputs swiglu(Inputs& in) {
  const auto [gate, up] = halvesOfRows(in.main());
  return {mul(silu(gate), up)};
}

Outputs rope(Inputs& in) {
  TensorView* q = in.main();
  TensorView* cosines = in.tensor({in.size(-2), in.size(-1)});
  TensorView* sines = in.tensor({in.size(-2), in.size(-1)});
  const auto [low, high] = halvesOfRows(q);
  return {add(mul(q, cosines), mul(cat({neg(high), low}, -1), sines))};
}

Outputs transposeAdd(Inputs& in) {
  TensorView* x = in.main();
  return {add(in.tensor({in.size(1), in.size(0)}), transpose(x))};
}

Outputs rowSum(Inputs& in) { return {sum(in.main(), {1})}; }
Outputs columnSum(Inputs& in) { return {sum(in.main(), {0})}; }
Outputs squareSum(Inputs& in) { return {sum(square(wide(in.main())), {0, 1})}; }

// Each call waits for the check of its class indices, so this time includes the host's.
Outputs loss(Inputs& in) {
  TensorView* logits = wide(in.main());
  return {crossEntropy(logits, in.classes())};
}

Outputs rowSoftmax(Inputs& in) { return {softmax(in.main(), -1)}; }

Outputs rowLayerNorm(Inputs& in) {
  TensorView* x = in.main();
  TensorView* weight = in.row();
  return {layerNorm(x, 1, weight, in.row()).output};
}

Outputs addRmsNorm(Inputs& in) {
  TensorView* x = in.main();
  TensorView* hidden = add(x, in.main());
  return {hidden, mul(rmsNorm(hidden, 1, nullptr).output, in.row())};
}

// Channels last, in and out.
Outputs batchNormRelu(Inputs& in) {
  TensorView* x = in.tensor({in.size(0), in.size(2), in.size(3), in.size(1)});
  TensorView* weight = in.tensor({in.size(1)}, DataType::Float);
  TensorView* bias = in.tensor({in.size(1)}, DataType::Float);
  return {permute(relu(batchNorm(permute(x, {0, 3, 1, 2}), weight, bias).output), {0, 2, 3, 1})};
}

Outputs groupNormSilu(Inputs& in) {
  TensorView* x = in.main();
  TensorView* weight = in.tensor({in.size(1)});
  return {silu(groupNorm(x, 32, weight, in.tensor({in.size(1)})).output)};
}

Outputs softmaxGradient(Inputs& in) {
  TensorView* grad = in.main();
  return {softmaxBackward(grad, in.main(), -1)};
}

Outputs layerNormGradients(Inputs& in) {
  TensorView* grad = in.main();
  TensorView* x = in.main();
  TensorView* average = in.statistic();
  TensorView* invstd = in.statistic();
  const NormGradients result = layerNormBackward(grad, x, 1, average, invstd, in.row());
  return {result.grad_input, result.grad_weight, result.grad_bias};
}

Outputs rmsNormGradients(Inputs& in) {
  TensorView* grad = in.main();
  TensorView* x = in.main();
  TensorView* invstd = in.statistic();
  const NormGradients result = rmsNormBackward(grad, x, 1, invstd, in.row());
  return {result.grad_input, result.grad_weight};
}

struct Workload {
  const char* name;
  Outputs (*define)(Inputs&);
  Shape sizes;  // of its main input
};

std::vector<Workload> workloads() {
  return {{"bias_gelu", biasGelu, {16384, 4096}},
          {"row_sum", rowSum, {16384, 8192}},
          {"softmax", rowSoftmax, {8192, 8192}},
          {"layer_norm", rowLayerNorm, {16384, 4096}},
          {"swiglu", swiglu, {8192, 28672}},
          {"rope", rope, {8, 32, 2048, 128}},
          {"transpose_add", transposeAdd, {8192, 8192}},
          {"column_sum", columnSum, {16384, 8192}},
          {"square_sum", squareSum, {16384, 8192}},
          {"cross_entropy", loss, {8192, 50257}},
          {"cross_entropy", loss, {4096, 128256}},
          {"softmax", rowSoftmax, {65536, 1024}},
          {"softmax", rowSoftmax, {4096, 32768}},
          {"softmax", rowSoftmax, {1024, 131072}},
          {"layer_norm", rowLayerNorm, {65536, 768}},
          {"layer_norm", rowLayerNorm, {4096, 32768}},
          {"add_rms_norm", addRmsNorm, {16384, 4096}},
          {"add_rms_norm", addRmsNorm, {4096, 16384}},
          {"batch_norm_relu", batchNormRelu, {64, 256, 28, 28}},
          {"group_norm_silu", groupNormSilu, {16, 640, 64, 64}},
          {"softmax_backward", softmaxGradient, {8192, 8192}},
          {"softmax_backward", softmaxGradient, {2048, 65536}},
          {"layer_norm_backward", layerNormGradients, {32768, 1024}},
          {"layer_norm_backward", layerNormGradients, {16384, 4096}},
          {"layer_norm_backward", layerNormGradients, {4096, 16384}},
          {"rms_norm_backward", rmsNormGradients, {16384, 4096}},
          {"rms_norm_backward", rmsNormGradients, {8192, 8192}}};
}

std::optional<Workload> parse(const std::string& text) {
  std::istringstream stream(text);
  std::string name;
  std::getline(stream, name, '/');
  for (Workload workload : workloads()) {
    if (workload.name != name) continue;
    for (int64_t& size : workload.sizes) {
      if (!(stream >> size) || size < 1) return std::nullopt;
      stream.ignore();
    }
    return workload;
  }
  return std::nullopt;
}

std::string schedulersOf(const ExecutionPlan& plan) {
  std::string text;
  for (const ExecutionPlan::Step& step : plan.steps) {
    text += (text.empty() ? "" : " + ") + step.scheduler;
  }
  return text;
}

void measure(benchmark::State& state, const Workload& workload) {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  Inputs inputs(&fusion, workload.sizes);
  for (TensorView* output : workload.define(inputs)) fusion.addOutput(output);
  FusionExecutorCache cache(fusion);

  GpuTimer& timer = GpuTimer::instance();
  const std::vector<Arguments> sets =
      timing::rotatingInputs([&] { return inputs.makeArguments(); });
  const int64_t bytes = timing::bytesOf(sets[0]) + timing::bytesOf(cache.run(sets[0]));
  const double time = timer.microseconds(cache, sets);
  while (state.KeepRunning()) state.SetIterationTime(time * 1e-6);
  state.counters["floor_share"] = static_cast<double>(bytes) / timer.copyRate() / time;
  state.SetLabel(schedulersOf(cache.plan(sets[0])));
}

void deviceCopy(benchmark::State& state) {
  const double rate = GpuTimer::instance().copyRate();
  while (state.KeepRunning()) state.SetIterationTime(1e9 / rate * 1e-6);
  state.counters["TB/s"] = rate * 1e-6;
  state.SetLabel(currentTarget().name);
}

// One iteration, since the timer takes its own median. A failure spares the other workloads.
void enlist(const std::string& name, const std::function<void(benchmark::State&)>& body) {
  const auto guarded = [body](benchmark::State& state) {
    try {
      if (!gpuAvailable()) return state.SkipWithError("it needs a GPU");
      body(state);
    } catch (const std::exception& error) {
      state.SkipWithError(error.what());
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), guarded)
      ->UseManualTime()
      ->Iterations(1)
      ->Unit(benchmark::kMicrosecond);
}

}  // namespace
}  // namespace fusewright

int main(int argc, char** argv) {
  using namespace fusewright;
  benchmark::Initialize(&argc, argv);
  std::vector<Workload> chosen;
  for (const char* argument : std::span(argv + 1, argv + argc)) {
    const std::optional<Workload> workload = parse(argument);
    if (!workload) {
      std::cerr << "'" << argument
                << "' is not a workload with its sizes, such as softmax/4096x1023\n";
      return 1;
    }
    chosen.push_back(*workload);
  }
  enlist("copy_moving_1GB", deviceCopy);
  for (const Workload& workload : chosen.empty() ? workloads() : chosen) {
    std::string name = workload.name;
    for (size_t axis = 0; axis < workload.sizes.size(); ++axis) {
      name += str(axis == 0 ? "/" : "x", workload.sizes[axis]);
    }
    enlist(name, [workload](benchmark::State& state) { measure(state, workload); });
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
