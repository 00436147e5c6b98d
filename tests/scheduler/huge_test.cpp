// Tensors past 2^31 elements, and grids past 65,535 blocks. The data is made on the GPU, and
// checked by samples or totals.

#include <random>

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;

constexpr int64_t kPast31Bits = (int64_t{1} << 31) + 4096;
// A prime, so that a position that has wrapped around holds another value.
constexpr int64_t kPeriod = 113;

class OnGpuHuge : public AutomaticTest {
 protected:
  void SetUp() override {
    if (!gpuAvailable()) GTEST_SKIP() << "it needs a GPU";
  }

  // Each element is its row-major position modulo kPeriod.
  static Tensor periodic(const Shape& sizes, DataType dtype) {
    Fusion maker;
    const FusionGuard maker_guard(&maker);
    const Scalar count = makeScalar(Int64);
    maker.addInput(count);
    maker.addOutput(castOp(dtype, remainder(iota(count), kPeriod)));
    const Shape strides = contiguousStrides(sizes);
    return FusionExecutorCache(maker).run({sizes[0] * strides[0]}, {.device = 0})[0].asStrided(
        sizes, strides);
  }

  // Both ends, either side of 2^31, and places at random.
  static void expectSamples(const Tensor& tensor, const std::function<int64_t(int64_t)>& wanted) {
    constexpr int64_t kRun = 64;
    const int64_t last = tensor.numel() - kRun;
    Shape starts = {0, last, std::min(last, (int64_t{1} << 31) - kRun / 2)};
    std::mt19937_64 engine(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat
    while (starts.size() < 500)
      starts.push_back(std::uniform_int_distribution<int64_t>(0, last)(engine));
    for (const int64_t start : starts) {
      const Tensor run = toHost(tensor.asStrided({kRun}, {1}, start));
      for (int64_t i = 0; i < kRun; ++i) {
        ASSERT_EQ(toDouble(run.get(i)), wanted(start + i)) << "at position " << start + i;
      }
    }
  }
};

TEST_F(OnGpuHuge, OnlyTheOutputIsHuge) {
  constexpr int64_t kRows = 1449;
  TensorView* x = input(periodic({kRows, 1024}, Half));
  expectSamples(compute(add(unsqueeze(x, 1), mul(x, 2))), [](int64_t i) {
    const int64_t outer = i / (kRows * 1024) * 1024 + i % 1024;
    return outer % kPeriod + 2 * (i % (kRows * 1024) % kPeriod);
  });
}

TEST_F(OnGpuHuge, AHugeInputAfterASmallOne) {
  TensorView* x = input(periodic({2, 64, 12544}, Half));
  FusionExecutorCache cache = cacheFor({sub(x, unsqueeze(input(periodic({64}, Half)), 1))});
  const auto wanted = [](int64_t i) { return i % kPeriod - i / 12544 % 64; };
  expectSamples(cache.run(arguments)[0], wanted);
  expectSamples(cache.run({periodic({2700, 64, 12544}, Half), arguments[1]})[0], wanted);
}

TEST_F(OnGpuHuge, FewElementsFarApart) {
  constexpr int64_t kPitch = int64_t{1} << 25;
  TensorView* x = input(periodic({kPast31Bits}, UInt8).asStrided({65, 8}, {kPitch, 1}));
  expectSamples(compute(add(x, 1)),
                [](int64_t i) { return (i / 8 * kPitch + i % 8) % kPeriod + 1; });
}

TEST_F(OnGpuHuge, TransposesWithVeryManyTilesAlongEitherSide) {
  FusionExecutorCache cache = cacheFor({transpose(input(periodic({64, 64}, Half)))});
  constexpr int64_t kLong = (1 << 22) + 3;
  for (const Shape& sizes : {Shape{kLong, 33}, {33, kLong}, {46400, 46400}}) {
    expectSamples(cache.run({periodic(sizes, Half)})[0],
                  [&](int64_t i) { return (i % sizes[0] * sizes[1] + i / sizes[0]) % kPeriod; });
  }
}

TEST_F(OnGpuHuge, FullReductions) {
  TensorView* x = input(periodic({kPast31Bits}, UInt8));
  constexpr int64_t kPeak = kPast31Bits - 7;
  TensorView* peaked = where(eq(iota(x->size(0)), kPeak), 200, x);
  const std::vector<Tensor> outputs = cacheFor({sum(x, {0}), argmax(peaked, {0})}).run(arguments);
  const auto below = [](int64_t n) { return n * (n - 1) / 2; };
  EXPECT_EQ(toInt64(toHost(outputs[0]).get(0)),
            kPast31Bits / kPeriod * below(kPeriod) + below(kPast31Bits % kPeriod));
  EXPECT_EQ(toInt64(toHost(outputs[1]).get(0)), kPeak);
}

// The rows overlap, so that the storage is tiny.
TEST_F(OnGpuHuge, VeryManyLongRows) {
  constexpr int64_t kRows = 65600;
  constexpr int64_t kWidth = 66000;
  const Tensor storage = randomTensor({kRows + kWidth}, Int32);
  Values before = {0};
  for (const double value : storage.values()) before.push_back(before.back() + value);
  Values wanted(kRows);
  for (int64_t row = 0; row < kRows; ++row) wanted[row] = before[row + kWidth] - before[row];
  expectValues(sum(input(storage.asStrided({kRows, kWidth}, {1, 1})), {1}), wanted);
}

TEST_F(OnGpuHuge, Normalizations) {
  constexpr int64_t kWidth = 1024;
  constexpr int64_t kRows = kPast31Bits / kWidth;
  const Tensor data = periodic({kRows, kWidth}, Half);
  TensorView* x = input(data);
  for (TensorView* y : {softmax(x, 1), layerNorm(x, 1, nullptr, nullptr).output}) {
    FusionExecutorCache cache = cacheFor({y});
    const Tensor result = cache.run(arguments)[0];
    for (const int64_t first : {int64_t{0}, int64_t{65532}, kRows - 8}) {
      const auto someRows = [&](const Tensor& whole) {
        return whole.asStrided({8, kWidth}, {kWidth, 1}, first * kWidth);
      };
      EXPECT_NO_THROW(testValidate(cache.fusion(), {someRows(result)}, {someRows(data)}));
    }
  }
}

}  // namespace
}  // namespace fusewright::test
