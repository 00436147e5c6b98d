// Elementwise operations, against literal values and the C library.

#include <cmath>

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;

class PointwiseOps : public AutomaticTest {
 protected:
  void expectLike(TensorView* result, TensorView* x, double (*function)(double),
                  Place place = Place::current()) {
    Values values = argumentOf(x).values();
    for (double& value : values) value = function(value);
    expectNear(result, values, x->dtype() == Double ? 1e-13 : 2e-6, 1e-30, place);
  }
};

#define EXPECT_AS_IN_C(name) expectLike(name(x), x, [](double v) { return std::name(v); })

TEST_F(PointwiseOps, RealFunctionsFollowTheCLibrary) {
  for (const DataType dtype : {Float, Double}) {
    TensorView* x = list({kNan, -kInf, -7.5, -1, -0.3, 0, 1e-10, 0.6, 1, 20.25, kInf}, dtype);
    EXPECT_AS_IN_C(exp);
    EXPECT_AS_IN_C(exp2);
    EXPECT_AS_IN_C(expm1);
    EXPECT_AS_IN_C(log);
    EXPECT_AS_IN_C(log2);
    EXPECT_AS_IN_C(log10);
    EXPECT_AS_IN_C(log1p);
    EXPECT_AS_IN_C(sqrt);
    EXPECT_AS_IN_C(sin);
    EXPECT_AS_IN_C(cos);
    EXPECT_AS_IN_C(tan);
    EXPECT_AS_IN_C(asin);
    EXPECT_AS_IN_C(acos);
    EXPECT_AS_IN_C(atan);
    EXPECT_AS_IN_C(sinh);
    EXPECT_AS_IN_C(cosh);
    EXPECT_AS_IN_C(tanh);
    EXPECT_AS_IN_C(asinh);
    EXPECT_AS_IN_C(acosh);
    EXPECT_AS_IN_C(atanh);
    EXPECT_AS_IN_C(erf);
    EXPECT_AS_IN_C(erfc);
    EXPECT_AS_IN_C(lgamma);
    expectLike(rsqrt(x), x, [](double v) { return 1 / std::sqrt(v); });
    expectLike(reciprocal(x), x, [](double v) { return 1 / v; });
    expectLike(sigmoid(x), x, [](double v) { return 1 / (1 + std::exp(-v)); });
    expectLike(logit(x), x, [](double v) { return std::log(v / (1 - v)); });
  }
}

TEST_F(PointwiseOps, RoundingAndSigns) {
  TensorView* x = list({-2.5, -0.5, -0.0, 0.5, 1.5, 2.75, kInf, kNan});
  expectValues(floor(x), {-3, -1, -0.0, 0, 1, 2, kInf, kNan});
  expectValues(ceil(x), {-2, -0.0, -0.0, 1, 2, 3, kInf, kNan});
  expectValues(trunc(x), {-2, -0.0, -0.0, 0, 1, 2, kInf, kNan});
  expectValues(round(x), {-2, -0.0, -0.0, 0, 2, 3, kInf, kNan});
  expectValues(frac(x), {-0.5, -0.5, 0, 0.5, 0.5, 0.75, kNan, kNan});
  expectValues(sign(x), {-1, -1, 0, 1, 1, 1, 1, 0});
  expectValues(abs(x), {2.5, 0.5, 0, 0.5, 1.5, 2.75, kInf, kNan});
  expectValues(neg(x), {2.5, 0.5, 0, -0.5, -1.5, -2.75, -kInf, kNan});
  expectValues(heaviside(x, 0.25), {0, 0, 0.25, 1, 1, 1, 1, 0});
}

TEST_F(PointwiseOps, Representations) {
  expectValues(toBits(list({1, -0.0})), {0x3f800000, -0x1p31});
  expectValues(toBits(list({2}, Double)), {0x1p62});
  expectValues(fromBits(list({0x40400000, 1}, Int32)), {3, 0x1p-149});
  expectValues(fromBits(list({0x1p62}, Int64)), {2});
  expectValues(nextafter(list({1, 0, kInf}), list({2, -1, 0})),
               {1 + 0x1p-23, -0x1p-149, 0x1.fffffep127});
  expectValues(nextafter(list({1}, Double), list({0}, Double)), {1 - 0x1p-53});
  const auto [mantissa, exponent] = frexp(list({-12, 0, 0x1p-149, kInf}));
  expectValues(mantissa, {-0.75, 0, 0.5, kInf});
  expectValues(exponent, {4, 0, -148, 0});
  expectValues(ldexp(list({3, 1}), list({-1, 10}, Int32)), {1.5, 1024});
}

TEST_F(PointwiseOps, ZetaSumsItsSeries) {
  const double pi_squared = 9.869604401089358;
  expectNear(zeta(list({2, 2, 2, 3, 1}, Double), list({1, 0.5, -0.5, 1, 1}, Double)),
             {pi_squared / 6, pi_squared / 2, pi_squared / 2 + 4, 1.2020569031595942, kInf}, 1e-14);
}

TEST_F(PointwiseOps, SincAndCommonMultiples) {
  expectNear(sinc(list({0, 0.5, -1.5})), {1, 0.63661977, -0.21220659});
  expectValues(lcm(list({4, -4, 0}, Int32), list({6, 6, 0}, Int32)), {12, 12, 0});
}

TEST_F(PointwiseOps, ClassesOfReals) {
  TensorView* x = list({-kInf, -0.0, 0, 3, kInf, kNan});
  expectValues(isnan(x), {0, 0, 0, 0, 0, 1});
  expectValues(isinf(x), {1, 0, 0, 0, 1, 0});
  expectValues(isfinite(x), {0, 1, 1, 1, 0, 0});
  expectValues(signbit(list({-kInf, -0.0, 0, 3})), {1, 1, 0, 0});
  expectValues(nanToNum(x, 1, 2, -2), {-2, -0.0, 0, 3, 2, 1});
  expectValues(nanToNum(castOp(Half, x)), {-65504, -0.0, 0, 3, 65504, 0});
  expectValues(nanToNum(square(list({300}, Half))), {65504});
}

TEST_F(PointwiseOps, ComparisonsWithNanAreFalse) {
  TensorView* a = list({1, 2, 3, kNan, -0.0});
  TensorView* b = list({2, 2, 2, kNan, 0});
  expectValues(eq(a, b), {0, 1, 0, 0, 1});
  expectValues(ne(a, b), {1, 0, 1, 1, 0});
  expectValues(lt(a, b), {1, 0, 0, 0, 0});
  expectValues(le(a, b), {1, 1, 0, 0, 1});
  expectValues(gt(a, b), {0, 0, 1, 0, 0});
  expectValues(ge(a, b), {0, 1, 1, 0, 1});
}

// Results of 16 bits use other instructions.
TEST_F(PointwiseOps, ExtremesPropagateNanFromEitherSide) {
  for (const DataType dtype : {Float, BFloat16}) {
    TensorView* a = list({kNan, 1, -kInf, 2, kNan}, dtype);
    TensorView* b = list({1, kNan, -1, kInf, kNan}, dtype);
    expectValues(maximum(a, b), {kNan, kNan, -1, kInf, kNan});
    expectValues(minimum(a, b), {kNan, kNan, -kInf, 2, kNan});
    expectValues(fmax(a, b), {1, 1, -1, kInf, kNan});
    expectValues(fmin(a, b), {1, 1, -kInf, 2, kNan});
    expectValues(clamp(a, -0.5, 1.5), {kNan, 1, -0.5, 1.5, kNan});
    expectValues(clamp(a, 3, -3), {kNan, -3, -3, -3, kNan});
    expectValues(relu(a), {kNan, 1, 0, 2, kNan});
  }
}

TEST_F(PointwiseOps, IntegerDivisionWithMixedSigns) {
  for (const DataType dtype : {Int32, Int64}) {
    TensorView* a = list({7, -7, 7, -7, -8, 0}, dtype);
    TensorView* b = list({2, 2, -2, -2, 2, -1}, dtype);
    expectValues(floorDivide(a, b), {3, -4, -4, 3, -4, 0});
    expectValues(remainder(a, b), {1, 1, -1, -1, 0, 0});
    expectValues(truncDivide(a, b), {3, -3, -3, 3, -4, 0});
    expectValues(fmod(a, b), {1, -1, 1, -1, 0, 0});
    expectValues(floorDivide(a, -4), {-2, 1, -2, 1, 2, 0});
    expectValues(remainder(a, 8), {7, 1, 7, 1, 0, 0});
  }
}

// As stored, 0.1 is a little more than a tenth, yet 1 / 0.1 rounds to 10.
TEST_F(PointwiseOps, RealFloorDivisionJustBelowAnInteger) {
  for (const DataType dtype : {Float, Double}) {
    TensorView* a = list({1, -1, 8, 1}, dtype);
    expectValues(floorDivide(a, list({0.1, 0.1, 0.2, 0}, dtype)), {9, -10, 39, kInf});
    expectValues(remainder(a, -3), {-2, -1, -1, -2});
    expectValues(fmod(a, -3), {1, -1, 2, 1});
  }
}

TEST_F(PointwiseOps, NarrowIntegersWrapAfterEachOperation) {
  TensorView* a = list({200, 3, 16}, UInt8);
  TensorView* b = list({100, 5, 16}, UInt8);
  expectValues(castOp(Int32, add(a, b)), {44, 8, 32});
  expectValues(castOp(Float, sub(a, b)), {100, 254, 0});
  expectValues(gt(mul(a, b), 20), {1, 0, 0});
  expectValues(floorDivide(add(a, b), 2), {22, 4, 16});
  expectValues(abs(list({-128, -5}, Int8)), {-128, 5});
  expectValues(gt(add(list({0x1p31 - 1}, Int32), 1), 0), {0});
}

TEST_F(PointwiseOps, BitsAndLogic) {
  TensorView* a = list({12, -8, 0}, Int32);
  TensorView* b = list({10, 1, 0}, Int32);
  expectValues(bitwiseAnd(a, b), {8, 0, 0});
  expectValues(bitwiseOr(a, b), {14, -7, 0});
  expectValues(bitwiseXor(a, b), {6, -7, 0});
  expectValues(bitwiseNot(a), {-13, 7, -1});
  expectValues(leftShift(a, b), {12288, -16, 0});
  expectValues(rightShift(a, b), {0, -4, 0});
  TensorView* p = list({0, 0, 0.5, kNan});
  TensorView* q = list({0, 1, 0, 1}, Bool);
  expectValues(logicalNot(p), {1, 1, 0, 0});
  expectValues(logicalAnd(p, q), {0, 0, 0, 1});
  expectValues(logicalOr(p, q), {0, 1, 1, 1});
  expectValues(logicalXor(p, q), {0, 1, 1, 0});
  expectValues(add(q, q), {0, 1, 0, 1});
  expectValues(where(q, 7, p), {0, 7, 0.5, 7});
}

TEST_F(PointwiseOps, FunctionsOfSeveralReals) {
  TensorView* a = list({3, -2, 0, -8});
  TensorView* b = list({4, 3, 0, 0.5});
  expectNear(pow(a, b), {81, -8, 1, kNan});
  expectNear(hypot(a, b), {5, std::sqrt(13), 0, std::sqrt(64.25)});
  expectNear(atan2(a, b), {std::atan2(3, 4), std::atan2(-2, 3), 0, std::atan2(-8, 0.5)});
  expectNear(xlogy(a, b), {3 * std::log(4), -2 * std::log(3), 0, 8 * std::log(2)});
  expectValues(xlogy(list({0}), list({kNan})), {kNan});
  expectValues(fma(a, b, 1), {13, -5, 1, -3});
  expectValues(lerp(a, b, 0.25), {3.25, -0.75, 0, -5.875});
  expectValues(lerp(list({1e10}), list({0.5}), 1), {0.5});
  expectValues(pow(list({3, -1, 2}, Int64), list({4, -3, -1}, Int64)), {81, -1, 0});
  expectNear(logaddexp(list({1000, -kInf, kInf, 0, kNan}), list({1000, -kInf, kInf, -kInf, 0})),
             {1000 + std::log(2), -kInf, kInf, 0, kNan});
}

TEST_F(PointwiseOps, NothingIsSimplifiedThatChangesASpecialValue) {
  TensorView* x = list({kNan, kInf, 1.5, -3, -0.0});
  expectValues(mul(x, 0), {kNan, kNan, 0, -0.0, -0.0});
  expectValues(sub(x, x), {kNan, kNan, 0, 0, 0});
  expectValues(add(x, 0), {kNan, kInf, 1.5, -3, 0});
  expectValues(copysign(x, -0.0), {kNan, -kInf, -1.5, -3, -0.0});
  expectValues(copysign(x, 0.0), {kNan, kInf, 1.5, 3, 0});
  expectValues(div(1, mul(x, -0.0)), {kNan, kNan, -kInf, kInf, kInf});
}

TEST_F(PointwiseOps, CastsRoundEvenWhenWidenedAgain) {
  TensorView* x = list({257, 259, 2049, 70000, -2.75});
  expectValues(castOp(Float, castOp(BFloat16, x)), {256, 260, 2048, 70144, -2.75});
  expectValues(castOp(Float, castOp(Half, x)), {257, 259, 2048, kInf, -2.75});
  expectValues(castOp(Int32, x), {257, 259, 2049, 70000, -2});
  expectValues(castOp(Int8, castOp(Int32, x)), {1, 3, 1, 112, -2});
  expectValues(castOp(Bool, list({0.25, -0.0, kNan, 256})), {1, 0, 1, 1});
  expectValues(sub(castOp(BFloat16, add(list({256}, BFloat16), 1)), 256), {0});
}

TEST_F(PointwiseOps, ShapesBroadcastFromTheLastAxis) {
  TensorView* column = input({2, 1}, {10, 20});
  TensorView* row = list({1, 2, 3});
  expectTensor(add(column, row), {2, 3}, {11, 12, 13, 21, 22, 23});
  expectTensor(mul(input({}, {2}), column), {2, 1}, {20, 40});
  expectTensor(where(input({2, 1, 1}, {1, 0}, Bool), column, row), {2, 2, 3},
               {10, 10, 10, 20, 20, 20, 1, 2, 3, 1, 2, 3});
  expectTensor(add(column, list({})), {2, 0}, {});
}

TEST_F(PointwiseOps, ScalarInputsAndExtentsAreOperands) {
  TensorView* x = list({1, 2, 4});
  expectValues(mul(x, scalarInput(0.5)), {0.5, 1, 2});
  expectValues(sub(scalarInput(int64_t{5}), x), {4, 3, 1});
  expectValues(where(scalarInput(false), x, 9), {9, 9, 9});
  expectValues(add(x, x->size(0)), {4, 5, 7});
}

}  // namespace
}  // namespace fusewright::test
