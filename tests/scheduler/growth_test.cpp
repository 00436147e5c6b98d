// Graphs whose plans must grow no faster than they do.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

class Growth : public AutomaticTest {
 protected:
  ExecutionPlan checkedPlan(const std::vector<TensorView*>& outputs) {
    FusionExecutorCache cache = cacheFor(outputs);
    validate(cache, arguments);
    return cache.plan(arguments);
  }

  static TensorView* rolled(TensorView* x, int64_t axis, const Expr& at) {
    std::vector<Slice> front(2);
    std::vector<Slice> back(2);
    front[axis] = {0, at};
    back[axis] = {at, x->size(axis)};
    return cat({slice(x, back), slice(x, front)}, axis);
  }
};

TEST_F(Growth, ACatOfManyInputsCopiesEachOnce) {
  std::vector<TensorView*> pieces;
  pieces.reserve(100);
  for (int i = 0; i < 100; ++i) pieces.push_back(randomInput({2 + i % 5, 8}));
  const ExecutionPlan plan = checkedPlan({cat(pieces, 0)});
  EXPECT_EQ(plan.steps.size(), 7);
  EXPECT_EQ(plan.arena.buffers.size(), 1);
}

TEST_F(Growth, PartsMayBeInterleavedMisalignedEmptyAndOfSeveralTypes) {
  std::vector<TensorView*> pieces;
  for (int i = 0; i < 40; ++i) {
    TensorView* piece =
        randomInput({3, i % 7 == 1 ? 0 : 2 + i % 4}, i % 5 == 0 ? DataType::Half : DataType::Float);
    pieces.push_back(i % 3 == 1 && i > 20 ? softmax(piece, 0) : piece);
  }
  pieces.push_back(pieces[22]);
  TensorView* whole = cat(pieces, 1);
  validate({whole, sum(whole, {1})});
  validate({sum(neg(whole), {0}), pieces[25]});
}

TEST_F(Growth, APlanOfPartsServesOtherSizes) {
  TensorView* x = randomInput({4, 8});
  std::vector<TensorView*> pieces;
  pieces.reserve(20);
  for (int i = 0; i < 20; ++i) pieces.push_back(add(x, i));
  validate({neg(cat(pieces, 1))},
           {{randomTensor({6, 16})}, {randomTensor({5, 7})}, {randomTensor({7, 9})}});
}

TEST_F(Growth, PartsCanOverwriteAnInput) {
  TensorView* x = randomInput({20, 8});
  std::vector<TensorView*> rows;
  for (int i = 19; i >= 0; --i) rows.push_back(neg(slice(x, {{i, i + 1}, {}})));
  fusion.aliasOutputToInput(cat(rows, 0), x);
  FusionExecutorCache cache = cacheFor({});
  testValidate(cache.fusion(), cache.run({Tensor::random({20, 8}, DataType::Float, 5)}),
               {Tensor::random({20, 8}, DataType::Float, 5)});
}

TEST_F(Growth, TheStatesOfAChainAreStoredWhereTheyBelong) {
  TensorView* x = randomInput({32, 64});
  std::vector<TensorView*> states = {slice(x, {{0, 1}, {}})};
  for (int i = 1; i < 32; ++i)
    states.push_back(add(mul(states.back(), 0.5), slice(x, {{i, i + 1}, {}})));
  const ExecutionPlan plan = checkedPlan({cat(states, 0)});
  EXPECT_LE(plan.steps.size(), 4);
  EXPECT_LT(plan.arena.bytes, 32 * 64 * sizeof(float));
}

TEST_F(Growth, ARepeatedStencilTakesAKernelForEachStep) {
  TensorView* x = randomInput({16, 32});
  for (int step = 0; step < 12; ++step) {
    TensorView* total = x;
    for (const int64_t axis : {0, 1})
      total = add(add(total, rolled(x, axis, 1)), rolled(x, axis, x->size(axis) - 1));
    x = mul(total, 0.2);
  }
  const ExecutionPlan plan = checkedPlan({x});
  EXPECT_LE(plan.steps.size(), 12) << plan.explanation;
}

}  // namespace
}  // namespace fusewright::test
