// Operations that make or rearrange elements, against literal values.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ::testing::HasSubstr;
using MovementOps = AutomaticTest;

TEST_F(MovementOps, FullAndIota) {
  expectTensor(full({2, 1}, 2.5), {2, 1}, {2.5, 2.5});
  expectTensor(full({}, scalarInput(7.9), Int32), {}, {7});
  expectValues(zeros({2}, Half), {0, 0});
  expectValues(ones({scalarInput(int64_t{3})}, Bool), {1, 1, 1});
  expectValues(iota(4, 10, -3), {10, 7, 4, 1});
  expectValues(iota(3, 0.5, 0.25, Float), {0.5, 0.75, 1});
  expectTensor(iota(0), {0}, {});
}

TEST_F(MovementOps, AnIotaIsNotComputedInTheIndexType) {
  TensorView* x = list({0, 0, 0, 0, 1}, Int64);
  expectValues(add(x, mul(iota(x->size(0)), 700'000'001)),
               {0, 700'000'001, 1'400'000'002, 2'100'000'003, 2'800'000'005});
}

TEST_F(MovementOps, PadByEdgesRepeatsOrReflects) {
  TensorView* x = counting({3});
  expectValues(padByEdges(x, 0, 2, 4), {0, 0, 0, 1, 2, 2, 2, 2, 2});
  expectValues(padByEdges(x, 0, 2, 1, /*reflects=*/true), {2, 1, 0, 1, 2, 1});
  expectValues(padByEdges(counting({2, 2}), 0, 1, 0, /*reflects=*/true), {2, 3, 0, 1, 2, 3});
  EXPECT_THAT(errorOf([&] { padByEdges(iota(3), 0, 3, 0, true); }),
              ::testing::HasSubstr("too short"));
}

TEST_F(MovementOps, UnfoldGivesWindows) {
  expectTensor(unfold(counting({6}), 0, 3, 2), {2, 3}, {0, 1, 2, 2, 3, 4});
  expectTensor(unfold(counting({3, 2}), 0, 2, 1, 2), {1, 2, 2}, {0, 4, 1, 5});
}

TEST_F(MovementOps, AddingAndDroppingAxes) {
  TensorView* x = counting({2});
  expectTensor(broadcast(x, {true, false, true}), {1, 2, 1}, {0, 1});
  expectTensor(unsqueeze(x, -1), {2, 1}, {0, 1});
  expectTensor(squeeze(counting({1, 2, 1}), {0, -1}), {2}, {0, 1});
  expectTensor(expand(unsqueeze(x, 1), {-1, 3}), {2, 3}, {0, 0, 0, 1, 1, 1});
  expectTensor(expand(x, {3, -1}), {3, 2}, {0, 1, 0, 1, 0, 1});
}

TEST_F(MovementOps, PermuteNamesTheSourceOfEachAxis) {
  TensorView* x = counting({2, 3, 2});
  expectTensor(permute(x, {1, 2, 0}), {3, 2, 2}, {0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11});
  expectTensor(transpose(x), {2, 2, 3}, {0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11});
  expectTensor(flip(x, {0, -1}), {2, 3, 2}, {7, 6, 9, 8, 11, 10, 1, 0, 3, 2, 5, 4});
}

TEST_F(MovementOps, AsStridedCountsRowMajorPositions) {
  TensorView* x = counting({3, 3});
  expectValues(asStrided(x, {3}, {4}), {0, 4, 8});
  expectTensor(asStrided(transpose(x), {2, 3}, {2, 1}, 1), {2, 3}, {3, 6, 1, 1, 4, 7});
  expectTensor(asStrided(x, {0, 5}, {1, 9}), {0, 5}, {});
  TensorView* four = iota(4);
  EXPECT_THAT(errorOf([&] { asStrided(four, {3}, {2}); }), HasSubstr("past the last element"));
}

TEST_F(MovementOps, ReshapeFollowsLogicalOrder) {
  TensorView* x = transpose(counting({2, 3}));
  expectTensor(reshape(x, {2, -1}), {2, 3}, {0, 3, 1, 4, 2, 5});
  expectTensor(flatten(x), {6}, {0, 3, 1, 4, 2, 5});
  expectTensor(flatten(counting({2, 1, 2}), 0, 1), {2, 2}, {0, 1, 2, 3});
  expectTensor(reshape(counting({1, 1}), {}), {}, {0});
  TensorView* empty = counting({0, 2, 3});
  expectTensor(reshape(empty, {empty->size(0), -1}), {0, 6}, {});
}

TEST_F(MovementOps, SlicesAreAsInPython) {
  TensorView* x = counting({7});
  expectValues(slice(x, {{2, 5}}), {2, 3, 4});
  expectValues(slice(x, {{-3}}), {4, 5, 6});
  expectValues(slice(x, {{1, -1, 2}}), {1, 3, 5});
  expectValues(slice(x, {{.step = 3}}), {0, 3, 6});
  expectValues(slice(x, {{4, 2}}), {});
  expectValues(slice(x, {{scalarInput(int64_t{5})}}), {5, 6});
  expectValues(slice(iota(4), {{-100, 100}}), {0, 1, 2, 3});
  expectTensor(slice(counting({3, 4}), {{1}, {1, 4, 2}}), {2, 2}, {5, 7, 9, 11});
}

TEST_F(MovementOps, PadStartsFromTheLastAxis) {
  TensorView* x = counting({2, 2});
  expectTensor(pad(x, {1, 0}, 9), {2, 3}, {9, 0, 1, 9, 2, 3});
  expectTensor(pad(x, {0, 0, 0, 1}, -kInf), {3, 2}, {0, 1, 2, 3, -kInf, -kInf});
  expectTensor(pad(x, {-1, 1}, 9), {2, 2}, {1, 9, 3, 9});
  // What is computed before the pad must not touch the filling, and what comes after must.
  expectValues(mul(pad(add(counting({2}), 1), {1, 1}, 5), 2), {10, 2, 4, 10});
}

TEST_F(MovementOps, Cat) {
  TensorView* x = counting({2, 2});
  expectTensor(cat({x, input({2, 1}, {8, 9}, Int32), neg(x)}, -1), {2, 5},
               {0, 1, 8, -0.0, -1, 2, 3, 9, -2, -3});
  expectTensor(cat({x, counting({0, 2}), x}, 0), {4, 2}, {0, 1, 2, 3, 0, 1, 2, 3});
}

TEST_F(MovementOps, CatOfManyInputs) {
  std::vector<TensorView*> pieces;
  Values all;
  for (int i = 0; i < 70; ++i) {
    const Values piece(i % 3 + 1, i);
    pieces.push_back(list(piece));
    all.insert(all.end(), piece.begin(), piece.end());
  }
  expectValues(cat(pieces, 0), all);
}

TEST_F(MovementOps, CatOfManyInputsPromotesOnce) {
  std::vector<TensorView*> pieces(18, list({1}, DataType::Half));
  Values all(pieces.size(), 1);
  pieces.front() = list({all.front() = 2049}, Int32);  // not a half
  pieces.back() = list({1});
  expectValues(cat(pieces, 0), all);
}

TEST_F(MovementOps, InputsMayHaveAnyStrides) {
  const Tensor storage = Tensor::fromValues({8}, {0, 1, 2, 3, 4, 5, 6, 7});
  expectValues(set(input(storage.asStrided({2, 2}, {1, 4}, 1))), {1, 5, 2, 6});
  expectValues(set(input(storage.asStrided({2, 2}, {0, 3}, 3))), {3, 6, 3, 6});
  expectValues(flatten(input(storage.asStrided({2, 3}, {1, 1}))), {0, 1, 2, 1, 2, 3});
}

TEST_F(MovementOps, Gathers) {
  TensorView* x = counting({3, 2});
  expectTensor(gather(x, 0, input({2, 2}, {2, 0, 1, 1}, Int64)), {2, 2}, {4, 1, 2, 3});
  expectTensor(gather(x, -1, input({2, 3}, {1, 0, 1, 0, 0, 1}, Int32)), {2, 3}, {1, 0, 1, 2, 2, 3});
  expectTensor(indexSelect(x, 1, list({1, 1, 0}, Int64)), {3, 3}, {1, 1, 0, 3, 3, 2, 5, 5, 4});
  expectTensor(embedding(x, input({2, 1}, {2, 0}, UInt8)), {2, 1, 2}, {4, 5, 0, 1});
  TensorView* order = list({2, 0, 1}, Int64);
  expectValues(indexSelect(sum(x, {1}), 0, indexSelect(order, 0, order)), {5, 9, 1});
}

TEST_F(MovementOps, AnIndexOutOfRangeIsReportedAndTheCacheRecovers) {
  TensorView* table = counting({3, 8});
  FusionExecutorCache cache = cacheFor({sum(embedding(table, list({0, 2}, Int64)), {1})});
  // The last is in range once cut to 32 bits.
  for (const double bad : {3.0, -1.0, 0x1p60, 0x1p32 + 1}) {
    const Arguments call = {arguments[0], Tensor::fromValues({2}, {1, bad}, Int64)};
    EXPECT_THAT(errorOf([&] { cache.run(call); }), HasSubstr("an index is negative, or")) << bad;
  }
  EXPECT_THAT(errorOf([&] { cache.run({Tensor::empty({0, 8}), arguments[1]}); }),
              HasSubstr("an index is negative, or"));
  EXPECT_EQ(cache.run(arguments)[0].values(), (Values{28, 156}));
}

TEST_F(MovementOps, PaddingAroundAGatherReportsNoIndex) {
  TensorView* picked = indexSelect(counting({3}), 0, sub(list({6, 7}, Int64), 5));
  expectValues(pad(picked, {2, 1}, 9), {9, 9, 1, 2, 9});
}

}  // namespace
}  // namespace fusewright::test
