// Mistakes get an Error that names the culprit and both values.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ::testing::HasSubstr;
using BadInput = AutomaticTest;

#define EXPECT_REFUSED(statement, ...)                                                            \
  for (const std::string message = errorOf([&] { statement; }); const char* part : {__VA_ARGS__}) \
  EXPECT_THAT(message, HasSubstr(part))

TEST_F(BadInput, Axes) {
  TensorView* x = makeSymbolicTensor(2)->setLabel("scores");
  EXPECT_REFUSED(sum(x, {2}), "sum", "scores", "axis 2");
  EXPECT_REFUSED(softmax(x, -3), "axis -3");
  EXPECT_REFUSED(max(x, {1, -1}), "axis 1 is named twice");
  EXPECT_REFUSED(permute(x, {0}), "2 axes", "names 1");
  EXPECT_REFUSED(unsqueeze(x, 3), "unsqueeze", "axis 3");
  EXPECT_REFUSED(broadcast(x, {true, false}), "2 axes", "1 flags");
  EXPECT_REFUSED(flatten(x, 1, 0), "axis 1 comes after axis 0");
  EXPECT_REFUSED(layerNorm(x, 3, nullptr, nullptr), "last 3", "rank 2");
  EXPECT_REFUSED(batchNorm(makeSymbolicTensor(1), nullptr, nullptr), "rank 1");
}

TEST_F(BadInput, ConcreteShapesAreCheckedAtOnce) {
  TensorView* x = makeConcreteTensor({3, 4});
  TensorView* y = makeConcreteTensor({5, 7});
  EXPECT_REFUSED(add(x, y), "add", "T0", "T1", "3 and 5");
  EXPECT_REFUSED(cat({x, y}, 0), "cat", "7 and 4");
  EXPECT_REFUSED(cat({}, 0), "at least one");
  EXPECT_REFUSED(reshape(x, {5, -1}), "reshape", "12 and 10");
  EXPECT_REFUSED(reshape(x, {-1, -1}), "only one size");
  EXPECT_REFUSED(reshape(x, {-2, -6}), "must not be negative");
  EXPECT_REFUSED(squeeze(x, {0}), "3 and 1");
  EXPECT_REFUSED(expand(x, {6, 4}), "3 and 6");
  EXPECT_REFUSED(pad(x, {1}), "pairs");
  EXPECT_REFUSED(pad(x, {-3, -2}), "must not be negative");
  EXPECT_REFUSED(slice(x, {{.step = -1}}), "step", "-1");
  EXPECT_REFUSED(groupNorm(x, 3, nullptr, nullptr), "number of elements");
  EXPECT_REFUSED(max(makeConcreteTensor({0}), {0}), "at least one element");
}

TEST_F(BadInput, Types) {
  TensorView* reals = makeSymbolicTensor(1);
  TensorView* integers = makeSymbolicTensor(1, Int32);
  EXPECT_REFUSED(bitwiseAnd(reals, integers), "bitwiseAnd", "float");
  EXPECT_REFUSED(neg(makeSymbolicTensor(1, Bool)), "neg", "bool");
  EXPECT_REFUSED(where(reals, 1, 2), "condition", "float");
  EXPECT_REFUSED(mean(integers, {0}), "mean", "int32");
  EXPECT_REFUSED(softmax(integers, 0), "softmax", "int32");
  EXPECT_REFUSED(gather(reals, 0, reals), "index", "float");
  EXPECT_REFUSED(uniform({2}, 0, 0, Int32), "uniform", "int32");
  EXPECT_REFUSED(dropout(reals, 1.5, 0, 0), "probability", "1.5");
  EXPECT_REFUSED(dropout(reals, kNan, 0, 0), "probability");
}

TEST_F(BadInput, NullTensors) {
  TensorView* x = makeSymbolicTensor(2);
  TensorView* null = nullptr;
  EXPECT_REFUSED(add(x, null), "null");
  EXPECT_REFUSED(sum(null, {0}), "null");
  EXPECT_REFUSED(reshape(null, {1}), "null");
  EXPECT_REFUSED(cat({x, null}, 0), "null");
  EXPECT_REFUSED(embedding(x, null), "null");
  EXPECT_REFUSED(logaddexp(null, x), "null");
  EXPECT_REFUSED(layerNorm(null, 1, x, x), "null");
  EXPECT_REFUSED(rmsNormBackward(x, x, 1, null, x), "null");
  EXPECT_REFUSED(fusion.addOutput(null), "null");
}

TEST_F(BadInput, IncompleteOrMixedFusions) {
  TensorView* x = counting({2});
  EXPECT_REFUSED(cacheFor({}), "no output");
  EXPECT_REFUSED(cacheFor({add(x, makeScalar(Double))}), "addInput");
  EXPECT_REFUSED(fusion.addInput(neg(x)), "cannot be an input");
  EXPECT_REFUSED(fusion.addInput(x), "input already");
  EXPECT_REFUSED(cacheFor({neg(makeSymbolicTensor(1))}), "addInput");
  Fusion other;
  const FusionGuard other_guard(&other);
  EXPECT_REFUSED(add(x, makeSymbolicTensor(1)), "another fusion");
}

TEST_F(BadInput, Arguments) {
  TensorView* x = counting({3, 4});
  TensorView* bias = counting({4});
  FusionExecutorCache cache = cacheFor({mul(add(x, bias), scalarInput(int64_t{2}))});
  const Tensor matrix = argumentOf(x);
  const Tensor vector = argumentOf(bias);
  // A cached plan must not let a bad call through.
  validate(cache, arguments);
  EXPECT_REFUSED(cache.run({matrix, vector}), "3 arguments", "got 2");
  EXPECT_REFUSED(cache.run({matrix, matrix, 2}), "argument 1", "rank 1", "rank 2");
  EXPECT_REFUSED(cache.run({matrix, randomTensor({4}, Int32), 2}), "argument 1", "float", "int32");
  EXPECT_REFUSED(cache.run({matrix, randomTensor({5}), 2}), "T0", "T1", "4 and 5");
  EXPECT_REFUSED(cache.run({matrix, 1.5, 2}), "argument 1", "tensor", "1.5");
  EXPECT_REFUSED(cache.run({matrix, vector, vector}), "argument 2", "number");
  EXPECT_REFUSED(cache.run({matrix, vector, 2.5}), "argument 2", "int64", "2.5");
  const Tensor elsewhere(vector.data(), Float, {4}, {1}, 0);
  EXPECT_REFUSED(cache.run({matrix, elsewhere, 2}), "argument 1", "GPU 0", "the host");
}

TEST_F(BadInput, ArgumentsThatBreakWhatWasDeclared) {
  TensorView* x = makeContigConcreteTensor({-1, 4});
  fusion.addInput(x);
  FusionExecutorCache cache = cacheFor({max(slice(x, {{2}}), {0})});
  EXPECT_REFUSED(cache.run({randomTensor({3, 5})}), "argument 0", "[3, 4]", "[3, 5]");
  EXPECT_REFUSED(cache.run({randomTensor({12}).asStrided({3, 4}, {1, 3})}), "[4, 1]", "[1, 3]");
  EXPECT_REFUSED(cache.run({randomTensor({1, 4})}), "slice", "2 and 1");
  EXPECT_REFUSED(cache.run({randomTensor({2, 4})}), "at least one element");
}

TEST_F(BadInput, TheHighestRankRunsAndTheNextIsRefused) {
  Shape sizes(kMaxRank, 1);
  sizes.front() = 2;
  sizes.back() = 3;
  TensorView* x = counting(sizes);
  expectValues(sum(transpose(x, 0, -1), {0}), {3, 12});
  EXPECT_REFUSED(unsqueeze(x, 0), "64", "65");
  EXPECT_REFUSED(makeSymbolicTensor(kMaxRank + 1), "64", "65");
}

TEST_F(BadInput, AGraphStopsGrowingAtItsLimit) {
  TensorView* x = makeSymbolicTensor(0);
  while (fusion.tensorCount() < kMaxOperations) x = set(x);
  EXPECT_REFUSED(set(x), "at most 200000 operations");
}

TEST_F(BadInput, SizesWhoseProductOverflows) {
  TensorView* x = counting({1, 1});
  const Scalar side = scalarInput(int64_t{1} << 40);
  EXPECT_THROW(compute(expand(x, {side, side})), Error);
}

}  // namespace
}  // namespace fusewright::test
