// Softmax and layer norm, forward and backward, at every width: wherever the row has to live.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

class Ladder : public AutomaticTest, public ::testing::WithParamInterface<std::string> {
 protected:
  enum class Role : uint8_t { Matrix, PerColumn, PerRow };

  void SetUp() override {
    TensorView* x = declare(Role::Matrix);
    if (GetParam() == "Softmax") {
      outputs = {softmax(x, 1)};
    } else if (GetParam() == "SoftmaxBackward") {
      outputs = {softmaxBackward(declare(Role::Matrix), x, 1)};
    } else if (GetParam() == "LayerNorm") {
      TensorView* weight = declare(Role::PerColumn);
      const NormResult y = layerNorm(x, 1, weight, declare(Role::PerColumn));
      outputs = {y.output, y.mean, y.invstd};
    } else {
      TensorView* grad = declare(Role::Matrix);
      TensorView* average = declare(Role::PerRow);
      TensorView* invstd = declare(Role::PerRow);
      const NormGradients y =
          layerNormBackward(grad, x, 1, average, invstd, declare(Role::PerColumn));
      outputs = {y.grad_input, y.grad_weight, y.grad_bias};
    }
  }

  static Shape sizesOf(Role role, int64_t rows, int64_t width) {
    return role == Role::PerColumn ? Shape{width} : Shape{rows, role == Role::Matrix ? width : 1};
  }

  TensorView* declare(Role role) {
    roles.push_back(role);
    TensorView* tensor = makeContigConcreteTensor(sizesOf(role, -1, -1));
    fusion.addInput(tensor);
    return tensor;
  }

  void validateAt(FusionExecutorCache& cache, int64_t rows, int64_t width) {
    SCOPED_TRACE(std::to_string(rows) + " rows of " + std::to_string(width));
    Arguments inputs;
    for (const Role role : roles) inputs.emplace_back(randomTensor(sizesOf(role, rows, width)));
    validate(cache, inputs);
  }

  // With a new cache, since an old one may keep the plan of a nearby width.
  bool staysOnChip(const Target& target, int64_t rows, int64_t width) const {
    FusionExecutorCache cache = cacheFor(outputs, {.target = target});
    Arguments inputs;
    for (const Role role : roles) {
      const Shape sizes = sizesOf(role, rows, width);
      inputs.emplace_back(Tensor(nullptr, DataType::Float, sizes, contiguousStrides(sizes)));
    }
    return std::ranges::any_of(cache.plan(inputs).steps, [](const ExecutionPlan::Step& step) {
      return step.scheduler.starts_with("inner normalization, row in") ||
             step.scheduler.ends_with("resident blocks");
    });
  }

  std::vector<Role> roles;
  std::vector<TensorView*> outputs;
};

class OnGpuLadder : public Ladder {};

const auto kGraphs =
    ::testing::Values("Softmax", "SoftmaxBackward", "LayerNorm", "LayerNormBackward");
std::string graphName(const ::testing::TestParamInfo<std::string>& info) { return info.param; }
INSTANTIATE_TEST_SUITE_P(Each, Ladder, kGraphs, graphName);
INSTANTIATE_TEST_SUITE_P(Each, OnGpuLadder, kGraphs, graphName);

TEST_P(Ladder, NarrowAndMiddlingRows) {
  FusionExecutorCache cache = cacheFor(outputs);
  for (const int64_t width : {1, 2, 7, 32, 33, 1000, 1025, 8196}) validateAt(cache, 5, width);
}

TEST_P(Ladder, RowsThatBlocksShare) {
  FusionExecutorCache cache = cacheFor(outputs);
  validateAt(cache, 2, 70'001);
}

TEST_P(Ladder, RowsAroundEachSharedMemoryLimit) {
  constexpr int64_t kRows = 2;
  constexpr int64_t kVector = 4;
  constexpr int64_t kScratchBytes = 1024;
  for (const char* name : {"sm_80", "sm_86", "sm_89", "sm_90"}) {
    SCOPED_TRACE(name);
    // With no SM to spare, so few rows are scheduled as many would be.
    Target target = Target::named(name);
    target.sm_count = kRows;
    target.bytes_per_microsecond /= 1000;  // so that no way is faster than to read a row once
    FusionExecutorCache cache = cacheFor(outputs, {.target = target});
    int64_t fits = 1024;
    for (int64_t step = 1 << 19; step >= kVector; step /= 2) {
      if (staysOnChip(target, kRows, fits + step)) fits += step;
    }
    const int64_t bytes_per_column = 4 * std::ranges::count(roles, Role::Matrix);
    // Each block of a cluster rounds its share up to whole steps of its threads.
    constexpr int64_t kMostRoundingBytes = int64_t{40} * 1024;
    EXPECT_GE(fits * bytes_per_column,
              target.hasClusters()
                  ? kMaxClusterBlocks * (target.shared_bytes_per_block - kMostRoundingBytes)
                  : target.shared_bytes_per_block - kScratchBytes);
    EXPECT_FALSE(staysOnChip(target, kRows, fits + kVector));
    if (target.shared_bytes_per_block > currentTarget().shared_bytes_per_block) continue;
    for (const int64_t width : {fits - 1, fits, fits + kVector}) validateAt(cache, kRows, width);
  }
}

TEST_P(OnGpuLadder, RowsOfMillions) {
  if (!gpuAvailable()) GTEST_SKIP() << "it needs a GPU";
  FusionExecutorCache cache = cacheFor(outputs);
  validateAt(cache, 2, 1'000'003);
  validateAt(cache, 1, 1 << 22);
}

}  // namespace
}  // namespace fusewright::test
