// Random recurrences of small integers, on which every way of running must agree exactly.

#include <fusewright.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace fusewright::test {
namespace {

using Tensors = std::vector<TensorView*>;

class RandomRecurrence {
 public:
  explicit RandomRecurrence(uint64_t seed)
      : engine_(seed),
        dtype_(
            pick<DataType>({DataType::Float, DataType::Half, DataType::Int64, DataType::Double})),
        batch_(pick<int64_t>({1, 1, 2, 5, 8, 11})),
        hidden_(pick<int64_t>({1, 3, 8, 17, 40})) {
    const FusionGuard guard(&fusion);
    Tensors states(below(3) + 1);
    for (TensorView*& state : states) state = input({batch_, hidden_});
    for (int64_t count = below(4) == 0 ? 2 : 1; count > 0; --count) states = addRecurrence(states);
    fusion.addOutput(states[0]);
  }

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(std::ssize(choices))];
  }

  Fusion fusion;
  Arguments arguments;

 private:
  // Perhaps with gaps, and off its alignment.
  TensorView* input(const Shape& sizes) {
    Shape padded = sizes;
    padded.back() += pick<int64_t>({0, 0, 1, 8});
    const Tensor memory = Tensor::empty({Tensor::empty(padded).numel() + 1}, dtype_);
    for (int64_t i = 0; i < memory.numel(); ++i) memory.set(i, below(5) - 2);
    const bool is_empty = std::ranges::count(sizes, 0) > 0;
    arguments.emplace_back(
        memory.asStrided(sizes, contiguousStrides(padded), below(4) == 0 && !is_empty ? 1 : 0));
    TensorView* tensor = makeConcreteTensor(sizes, dtype_);
    fusion.addInput(tensor);
    return tensor;
  }

  TensorView* sequence(int64_t length, int64_t width) {
    TensorView* x = below(3) == 0 ? transpose(input({batch_, length, width}), 0, 1)
                                  : input({length, batch_, width});
    return below(4) == 0 ? flip(x, {0}) : x;
  }

  TensorView* product(TensorView* x, int64_t columns) {
    const int64_t depth = x->size(1).offset();
    if (dtype_ == DataType::Int64) return sum(mul(unsqueeze(x, 1), input({columns, depth})), {2});
    return below(2) == 0 ? linear(x, input({columns, depth})) : matmul(x, input({depth, columns}));
  }

  TensorView* gated(TensorView* x) {
    const int64_t parts = below(3) + 2;
    TensorView* gates = product(x, parts * hidden_);
    const bool is_interleaved = below(3) == 0;
    const auto gate = [&] {
      const int64_t i = below(parts);
      return slice(gates, {{},
                           is_interleaved ? Slice{i, std::nullopt, parts}
                                          : Slice{i * hidden_, (i + 1) * hidden_}});
    };
    TensorView* first = gate();
    TensorView* second = gate();
    return add(sub(first, second), gate());
  }

  TensorView* nextValue(const Tensors& values, TensorView* wide) {
    TensorView* a = pick(values);
    TensorView* b = pick(values);
    TensorView* source = below(3) == 0 ? wide : a;
    switch (below(12)) {
      case 0: return add(a, b);
      case 1: return where(gt(a, b), a, neg(b));
      case 2: return mul(a, input({hidden_}));
      case 3: return sub(flip(a, {below(2)}), b);
      case 4: return pad(a, {1, -1}, 1);
      case 5: return add(b, max(source, {1}, /*keep_dim=*/true));
      case 6: return max(add(unsqueeze(a, 1), input({hidden_, hidden_})), {2});
      case 7: return product(cat({wide, a}, 1), hidden_);
      case 8: return pad(product(mul(a, input({batch_, hidden_})), hidden_), {-1, 1});
      case 9: return gated(source);
      default: return product(source, hidden_);
    }
  }

  Tensors addRecurrence(const Tensors& initial) {
    const auto length = pick<int64_t>({0, 1, 2, 3, 5});
    const Tensors sequences = {sequence(length, hidden_),
                               sequence(length, pick<int64_t>({1, 6, 32, 70}))};
    const Recurrence all =
        recurrence(initial, sequences, [&](const Tensors& states, const Tensors& inputs) {
          Tensors values = states;
          values.push_back(inputs[0]);
          const Tensors given = values;
          for (int64_t count = below(4) + 1; count > 0; --count)
            values.push_back(remainder(nextValue(below(3) == 0 ? values : given, inputs[1]), 3));
          Recurrence step{{values.back()}, {pick(values)}};
          while (step.states.size() < states.size()) step.states.push_back(pick(values));
          return step;
        });
    if (below(4) > 0) fusion.addOutput(all.outputs[0]);
    return all.states;
  }

  std::mt19937_64 engine_;
  DataType dtype_;
  int64_t batch_;
  int64_t hidden_;
};

// With --gtest_repeat, each round takes new ones.
template <class Check>
void forEachSeed(const Check& check) {
  constexpr uint64_t kSeeds = 100;
  static uint64_t rounds = 0;
  const uint64_t first = kSeeds * rounds++;
  for (uint64_t seed = first; seed < first + kSeeds; ++seed) {
    RandomRecurrence random(seed);
    SCOPED_TRACE(str("seed ", seed, "\n", random.fusion));
    ASSERT_NO_THROW(check(random));
    if (::testing::Test::HasFailure()) return;
  }
}

void expectExact(const RandomRecurrence& random, const std::vector<Tensor>& outputs) {
  const std::vector<Tensor> expected = evaluateReference(random.fusion, random.arguments);
  for (size_t i = 0; i < outputs.size(); ++i)
    EXPECT_EQ(outputs[i].values(), expected[i].values()) << "output " << i;
}

TEST(RandomRecurrences, AreRightOnAnyGpu) {
  int resident = 0;
  int step_by_step = 0;
  forEachSeed([&](RandomRecurrence& random) {
    Target target = gpuAvailable() ? currentTarget()
                                   : Target::named(random.pick<const char*>({"h100", "a100"}));
    target.sm_count = random.pick<int64_t>({3, 7, 12, 40});
    target.shared_bytes_per_block =
        1024 *
        (isHalfType(random.arguments[0].tensor().dtype()) ? 64 : random.pick<int64_t>({6, 12, 48}));
    FusionExecutorCache cache(random.fusion, {.target = target});
    for (const ExecutionPlan::Step& step : cache.plan(random.arguments).steps) {
      resident += step.scheduler.starts_with("persistent") ? 1 : 0;
      step_by_step += step.loop ? 1 : 0;
    }
    expectExact(random, cache.run(random.arguments));
  });
  EXPECT_GT(resident, step_by_step);
  EXPECT_GT(step_by_step, 0);
}

TEST(RandomRecurrences, AreRightOrRefusedUnderAnySchedule) {
  int accepted = 0;
  int refused = 0;
  forEachSeed([&](RandomRecurrence& random) {
    using enum ParallelType;
    const FusionGuard guard(&random.fusion);
    const auto factor = random.pick<int64_t>({2, 8, 32});
    const auto outer = random.pick<ParallelType>({Serial, TIDy, BIDx});
    const auto inner = random.pick<ParallelType>({Serial, TIDx, TIDx});
    try {
      for (TensorView* tensor : random.fusion.allTvs()) {
        const Operation& definition = *tensor->definition();
        if (tensor->isFusionInput() || definition.folded) continue;
        if (definition.kind != Operation::Kind::Reduce && !definition.boundsRecurrence() &&
            !tensor->isFusionOutput() && (tensor->rank() > 2 || random.below(4) == 0) &&
            !definition.steps) {
          tensor->fold();
          continue;
        }
        const int64_t last = tensor->rank() - 1;
        tensor->split(last, factor)->axis(last)->parallelize(outer);
        tensor->axis(last + 1)->parallelize(inner);
      }
      if (random.below(2) == 0) inlineMost();
      inferMemoryTypes(random.fusion);
      KernelExecutor executor;
      executor.compile(random.fusion, random.arguments,
                       {.shared_allocator = random.pick<SharedAllocator>(
                            {SharedAllocator::Packed, SharedAllocator::Stack})});
      expectExact(random, executor.run(random.arguments));
      ++accepted;
    } catch (const ScheduleError&) {
      ++refused;
    } catch (const ResourceError&) {
      ++refused;
    }
  });
  EXPECT_GT(accepted, refused);
}

}  // namespace
}  // namespace fusewright::test
