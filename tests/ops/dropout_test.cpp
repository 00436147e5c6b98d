// Random numbers and dropout.

#include <array>

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;
using RandomOps = AutomaticTest;

// The top 24 bits of Philox4x32-10's published answer for a key and a counter of zero.
TEST_F(RandomOps, UniformComesFromPhilox) {
  expectValues(uniform({4}, 0, 0), {0x6627e8p-24, 0xe169c5p-24, 0xbc57acp-24, 0x9b00dbp-24});
}

TEST_F(RandomOps, UniformFillsTheIntervalEvenlyAndStaysBelowOne) {
  for (const DataType dtype : {BFloat16, Half, Float, Double}) {
    std::array<int, 8> counts{};
    for (const double value : compute(uniform({16000}, 1, 2, dtype)).values()) {
      ASSERT_TRUE(value >= 0 && value < 1) << value << " in " << toString(dtype);
      ++counts.at(static_cast<size_t>(value * 8));
    }
    for (const int count : counts) EXPECT_NEAR(count, 2000, 200);
  }
}

TEST_F(RandomOps, AnElementDependsOnlyOnItsPosition) {
  const Values flat = compute(uniform({40 * 33}, 5, 6)).values();
  TensorView* matrix = uniform({40, 33}, 5, 6);
  expectValues(matrix, flat);
  TensorView* turned = transpose(matrix);
  fusion.cutAfter(turned);
  expectValues(transpose(turned), flat);
  expectValues(slice(matrix, {{39}}), {flat.end() - 33, flat.end()});
}

TEST_F(RandomOps, SeedAndOffsetChangeTheDrawButNotTheKernel) {
  const Scalar seed = scalarInput(int64_t{1});
  FusionExecutorCache cache = cacheFor({uniform({8}, seed, scalarInput(int64_t{1}))});
  const Values first = cache.run({1, 1})[0].values();
  const int64_t high = (int64_t{1} << 40) + 1;
  for (const Arguments& other : {Arguments{2, 1}, {1, 2}, {high, 1}, {1, high}}) {
    EXPECT_NE(validate(cache, other)[0].values(), first);
  }
  EXPECT_EQ(cache.run({1, 1})[0].values(), first);
  EXPECT_EQ(cache.compiledKernelCount(), 1);
}

TEST_F(RandomOps, DropoutScalesWhatItKeeps) {
  TensorView* x = randomInput({100, 100});
  const DropoutResult result = dropout(x, 0.75, 3, 4);
  const Values mask = compute(result.mask).values();
  EXPECT_NEAR(static_cast<double>(std::ranges::count(mask, 1)), 2500, 200);
  Values wanted = argumentOf(x).values();
  for (size_t i = 0; i < wanted.size(); ++i) wanted[i] *= 4 * mask[i];
  expectValues(result.output, wanted);
}

TEST_F(RandomOps, DropoutOfNoneAndOfAll) {
  TensorView* x = list({1, 2, 3}, Half);
  expectValues(dropout(x, 0, 3, 4).output, {1, 2, 3});
  expectValues(dropout(x, 1, 3, 4).output, {0, 0, 0});
}

}  // namespace
}  // namespace fusewright::test
