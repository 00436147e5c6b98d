// What compiling costs on the host, and how that grows with the graph. It needs no GPU.

#include <benchmark/benchmark.h>
#include <fusewright.h>
#include <malloc.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <random>
#include <set>

namespace {

std::atomic<int64_t> heap_bytes = 0;
std::atomic<int64_t> peak_heap_bytes = 0;

}  // namespace

// The library's allocations come here too. Resident memory would not do: it never falls.
void* operator new(size_t bytes) {
  void* data = std::malloc(std::max<size_t>(bytes, 1));
  if (data == nullptr) throw std::bad_alloc();
  const int64_t now = heap_bytes += static_cast<int64_t>(malloc_usable_size(data));
  if (now > peak_heap_bytes) peak_heap_bytes = now;
  return data;
}

[[gnu::noinline]] void operator delete(void* data) noexcept {
  heap_bytes -= static_cast<int64_t>(malloc_usable_size(data));
  std::free(data);
}

void operator delete(void* data, size_t /*bytes*/) noexcept { operator delete(data); }

namespace fusewright {
namespace {

// A fusion, with the sizes to plan it for.
struct Graph {
  TensorView* input(const Shape& actual, DataType dtype = DataType::BFloat16) {
    TensorView* tensor = makeContigTensor(actual.size(), dtype);
    fusion.addInput(tensor);
    sizes.push_back(actual);
    return tensor;
  }

  ExecutionPlan plan() const {
    return Planner(fusion, {}).plan(bindSizes(fusion.signature(), sizes));
  }

  Fusion fusion;
  FusionGuard guard{&fusion};
  std::vector<Shape> sizes;
};

std::set<std::string> distinctSources(const ExecutionPlan& plan) {
  std::set<const kir::Kernel*> kernels;
  std::set<std::string> sources;
  for (const ExecutionPlan::Step& step : plan.steps) {
    if (kernels.insert(step.kernel.get()).second) sources.insert(emitCuda(*step.kernel).text);
  }
  return sources;
}

void defineLayerNorm(Graph& graph, int64_t rows, int64_t width) {
  TensorView* x = graph.input({rows, width});
  TensorView* weight = graph.input({width});
  graph.fusion.addOutput(layerNorm(x, 1, weight, graph.input({width})).output);
}

void layerNormToCuda(benchmark::State& state) {
  Graph graph;
  defineLayerNorm(graph, 16384, 4096);
  while (state.KeepRunning()) benchmark::DoNotOptimize(distinctSources(graph.plan()));
}

void simulateLayerNormOfAMillionElements(benchmark::State& state) {
  setenv("FUSEWRIGHT_DEVICE", "simulator", 1);
  Graph graph;
  defineLayerNorm(graph, 1024, 1024);
  Arguments arguments;
  for (const Shape& sizes : graph.sizes) {
    arguments.emplace_back(Tensor::random(sizes, DataType::BFloat16));
  }
  FusionExecutorCache cache(graph.fusion);
  while (state.KeepRunning()) benchmark::DoNotOptimize(cache.run(arguments));
}

// Each value is used twice, so a walk that forgets where it has been takes 2^48 steps.
void chainedSinesToBinary(benchmark::State& state) {
  // With neither, no binary is found in the disk cache.
  unsetenv("XDG_CACHE_HOME");
  unsetenv("HOME");
  Graph graph;
  TensorView* x = graph.input({1 << 20}, DataType::Float);
  for (int i = 0; i < 48; ++i) x = add(sin(x), cos(x));
  graph.fusion.addOutput(x);
  while (state.KeepRunning()) {
    const std::set<std::string> sources = distinctSources(graph.plan());
    for (const std::string& source : sources) compileCuda(source, Target{}.architecture);
    state.counters["kernels"] = static_cast<double>(sources.size());
  }
}

// A family of graphs is a layer, to be repeated. Layers differ, or one kernel would serve them all.
using Layer = TensorView* (*)(Graph & graph, TensorView* x, std::mt19937& choices);
constexpr int64_t kSide = 2048;

TensorView* pointwiseLayer(Graph& /*graph*/, TensorView* x, std::mt19937& choices) {
  constexpr std::array kUnary = {Opcode::Tanh, Opcode::Sigmoid, Opcode::Abs, Opcode::Erf,
                                 Opcode::Neg};
  constexpr std::array kBinary = {Opcode::Add, Opcode::Sub, Opcode::Mul, Opcode::Maximum};
  TensorView* y = pointwise(kUnary.at(choices() % kUnary.size()), {x});
  return pointwise(kBinary.at(choices() % kBinary.size()), {x, y});
}

TensorView* residualNormLayer(Graph& graph, TensorView* x, std::mt19937& choices) {
  TensorView* weight = graph.input({kSide});
  TensorView* normed = choices() % 2 == 0 ? layerNorm(x, 1, weight, graph.input({kSide})).output
                                          : rmsNorm(x, 1, weight).output;
  return add(x, pointwiseLayer(graph, normed, choices));
}

TensorView* mixedLayer(Graph& graph, TensorView* x, std::mt19937& choices) {
  TensorView* y = pointwiseLayer(graph, x, choices);
  switch (choices() % 4) {
    case 0: return add(x, transpose(y));
    case 1: return sub(x, mean(y, {0}, true));
    case 2: return mul(x, softmax(y, 1));
    default: return add(flip(x, {1}), y);
  }
}

struct Cost {
  double milliseconds;
  double heap_megabytes;
  double kernels;
};

// From the first operation's definition to the last kernel's CUDA.
Cost costOf(Layer layer, size_t operations) {
  const int64_t heap_before = heap_bytes;
  peak_heap_bytes = heap_before;
  const auto start = std::chrono::steady_clock::now();
  Graph graph;
  std::mt19937 choices(1);  // NOLINT(bugprone-random-generator-seed): runs must compare
  TensorView* x = graph.input({kSide, kSide});
  while (graph.fusion.tensorCount() < operations) x = layer(graph, x, choices);
  graph.fusion.addOutput(x);
  const size_t kernels = distinctSources(graph.plan()).size();
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  return {time.count(), 1e-6 * static_cast<double>(peak_heap_bytes - heap_before),
          static_cast<double>(kernels)};
}

// The time is that of 5,000 operations, and growth is from 500: 10 would be linear.
void growth(benchmark::State& state, Layer layer) {
  while (state.KeepRunning()) {
    const Cost small = costOf(layer, 500);
    const Cost large = costOf(layer, 5000);
    state.SetIterationTime(large.milliseconds * 1e-3);
    state.counters["time_growth"] = large.milliseconds / small.milliseconds;
    state.counters["heap_MB"] = large.heap_megabytes;
    state.counters["heap_growth"] = large.heap_megabytes / small.heap_megabytes;
    state.counters["kernels"] = large.kernels;
  }
}

void once(benchmark::internal::Benchmark* entry) {
  entry->Iterations(1)->Unit(benchmark::kMillisecond);
}

BENCHMARK(layerNormToCuda)->Unit(benchmark::kMillisecond);
BENCHMARK(simulateLayerNormOfAMillionElements)->Apply(once);
BENCHMARK(chainedSinesToBinary)->Apply(once);
BENCHMARK_CAPTURE(growth, pointwise, pointwiseLayer)->Apply(once)->UseManualTime();
BENCHMARK_CAPTURE(growth, residual_norms, residualNormLayer)->Apply(once)->UseManualTime();
BENCHMARK_CAPTURE(growth, mixed, mixedLayer)->Apply(once)->UseManualTime();

}  // namespace
}  // namespace fusewright
