// The reference is the judge of everything else, so it is held against literal values.

#include "simulator/reference.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/error.h"
#include "ops/composite.h"
#include "ops/create.h"
#include "ops/movement.h"
#include "ops/reduction.h"

namespace fusewright {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::IsNan;

class Reference : public ::testing::Test {
 protected:
  TensorView* input(const Tensor& tensor) {
    TensorView* view = makeSymbolicTensor(tensor.rank(), tensor.dtype());
    fusion.addInput(view);
    arguments.emplace_back(tensor);
    return view;
  }
  TensorView* input(const Shape& sizes, const std::vector<double>& values,
                    DataType dtype = DataType::Float) {
    return input(Tensor::fromValues(sizes, values, dtype));
  }
  std::vector<double> valuesOf(TensorView* tensor) {
    fusion.addOutput(tensor);
    return evaluateReference(fusion, arguments).back().values();
  }

  Fusion fusion;
  FusionGuard guard{&fusion};
  Arguments arguments;
};

TEST_F(Reference, MovesElements) {
  TensorView* x = input({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(valuesOf(transpose(x)), ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(valuesOf(flip(reshape(x, {3, 2}), {0})), ElementsAre(5, 6, 3, 4, 1, 2));
  EXPECT_THAT(valuesOf(slice(x, {Slice{}, Slice{0, 3, 2}})), ElementsAre(1, 3, 4, 6));
  EXPECT_THAT(valuesOf(pad(x, {1, -1}, 9)), ElementsAre(9, 1, 2, 9, 4, 5));
  EXPECT_THAT(valuesOf(cat({x, input({2, 1}, {7, 8})}, 1)), ElementsAre(1, 2, 3, 7, 4, 5, 6, 8));
  EXPECT_THAT(valuesOf(add(x, input({3}, {10, 20, 30}))), ElementsAre(11, 22, 33, 14, 25, 36));
}

TEST_F(Reference, ReadsStridedInputsAndScalars) {
  const Tensor storage = Tensor::fromValues({6}, {0, 1, 2, 3, 4, 5});
  TensorView* x = input(storage.asStrided({2, 2}, {0, 3}, 1));
  const Scalar scale = makeScalar(DataType::Double);
  fusion.addInput(scale);
  arguments.emplace_back(0.5);
  EXPECT_THAT(valuesOf(mul(x, scale)), ElementsAre(0.5, 2, 0.5, 2));
}

TEST_F(Reference, GathersAndRefusesABadIndex) {
  TensorView* x = input({2, 3}, {1, 2, 3, 4, 5, 6});
  TensorView* index = input({2, 1}, {2, 0}, DataType::Int32);
  EXPECT_THAT(valuesOf(gather(x, 1, index)), ElementsAre(3, 4));
  EXPECT_THROW(valuesOf(indexSelect(x, 0, index)), Error);
}

TEST_F(Reference, Reduces) {
  TensorView* x = input({2, 4}, {3, 7, 7, -1, 2, NAN, 9, NAN});
  EXPECT_THAT(valuesOf(sum(x, {1})), ElementsAre(16, IsNan()));
  EXPECT_THAT(valuesOf(prod(x, {0})), ElementsAre(6, IsNan(), 63, IsNan()));
  EXPECT_THAT(valuesOf(max(x, {1})), ElementsAre(7, IsNan()));
  EXPECT_THAT(valuesOf(min(x, {1})), ElementsAre(-1, IsNan()));
  EXPECT_THAT(valuesOf(argmax(x, {1})), ElementsAre(1, 1));
  EXPECT_THAT(valuesOf(argmin(x, {1})), ElementsAre(3, 1));
  EXPECT_THAT(valuesOf(argmax(input({2}, {-INFINITY, -INFINITY}), {0})), ElementsAre(0));
  EXPECT_THAT(valuesOf(sum(input({2, 0}, {}), {1})), ElementsAre(0, 0));
}

TEST_F(Reference, FactoredReductionsKeepTheirValue) {
  TensorView* x = input({5}, {2, 4, 4, 9, 6});
  const WelfordResult moments = Welford(x, {0});
  TensorView* position = argmax(x, {0});
  // Split so, the last of the four partial results gets no element.
  for (TensorView* result : {moments.avg, position}) result->split(0, 4, false)->rFactor({1});
  EXPECT_THAT(valuesOf(moments.avg), ElementsAre(5));
  EXPECT_THAT(valuesOf(moments.var_sum), ElementsAre(28));
  EXPECT_THAT(valuesOf(moments.n), ElementsAre(5));
  EXPECT_THAT(valuesOf(position), ElementsAre(3));
  EXPECT_THAT(valuesOf(sum(x, {0})->split(0, 4, false)->rFactor({1})), ElementsAre(6, 13, 6, 0));
}

TEST_F(Reference, RoundsWhereEagerDoes) {
  TensorView* x = input({1}, {2049});
  EXPECT_THAT(valuesOf(castOp(DataType::Float, castOp(DataType::Half, x))), ElementsAre(2048));
  EXPECT_THAT(valuesOf(sub(add(input({1}, {0.75}), 0x1p23), 0x1p23)), ElementsAre(1));
  EXPECT_THAT(valuesOf(eq(input({1}, {0.1}), 0.1)), ElementsAre(1));
  // In double the tanh is just below 1.
  EXPECT_THAT(valuesOf(floor(tanh(input({1}, {12})))), ElementsAre(1));
  EXPECT_THAT(valuesOf(add(input({1}, {127}, DataType::Int8), 1)), ElementsAre(-128));
}

TEST_F(Reference, SumsInDoubleAcrossManyElements) {
  TensorView* rows = expand(unsqueeze(input({3}, {0x1p24, 1, 1}), 0), {5001, -1});
  EXPECT_THAT(valuesOf(sum(rows, {0, 1})), ElementsAre(static_cast<float>(5001 * (0x1p24 + 2))));
}

TEST_F(Reference, LosesNothingInALongSumOfDoubles) {
  TensorView* ones = expand(unsqueeze(input({2}, {1, 1}), 0), {15000, -1});
  EXPECT_THAT(valuesOf(sum(mul(castOp(DataType::Double, ones), 0.1), {0, 1})), ElementsAre(3000.0));
}

TEST_F(Reference, NormalizesARow) {
  TensorView* y = layerNorm(input({1, 2}, {1, 5}), 1, nullptr, nullptr, 0.0).output;
  EXPECT_THAT(valuesOf(y), ElementsAre(-1, 1));
  EXPECT_THAT(valuesOf(softmax(y, 1)),
              ElementsAre(DoubleNear(0.11920292, 1e-7), DoubleNear(0.88079708, 1e-7)));
}

TEST_F(Reference, LeavesAnUpdatedInputAlone) {
  TensorView* x = input({2}, {1, 2});
  fusion.aliasOutputToInput(neg(x), x);
  EXPECT_THAT(evaluateReference(fusion, arguments)[0].values(), ElementsAre(-1, -2));
  EXPECT_THAT(arguments[0].tensor().values(), ElementsAre(1, 2));
}

}  // namespace
}  // namespace fusewright
