// The types that operations give, as PyTorch has them, and the values that follow from those types.

#include <array>

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;

class Promotion : public AutomaticTest {
 protected:
  static TensorView* vector(DataType dtype) { return makeSymbolicTensor(1, dtype); }
  static TensorView* rankZero(DataType dtype) { return makeSymbolicTensor(0, dtype); }
};

TEST_F(Promotion, OfTwoTensors) {
  constexpr DataType kBf = BFloat16;
  // The first row names the columns too.
  constexpr std::array<std::array<DataType, 10>, 10> kTable = {{
      {Bool, UInt8, Int8, Int16, Int32, Int64, Half, kBf, Float, Double},
      {UInt8, UInt8, Int16, Int16, Int32, Int64, Half, kBf, Float, Double},
      {Int8, Int16, Int8, Int16, Int32, Int64, Half, kBf, Float, Double},
      {Int16, Int16, Int16, Int16, Int32, Int64, Half, kBf, Float, Double},
      {Int32, Int32, Int32, Int32, Int32, Int64, Half, kBf, Float, Double},
      {Int64, Int64, Int64, Int64, Int64, Int64, Half, kBf, Float, Double},
      {Half, Half, Half, Half, Half, Half, Half, Float, Float, Double},
      {kBf, kBf, kBf, kBf, kBf, kBf, Float, kBf, Float, Double},
      {Float, Float, Float, Float, Float, Float, Float, Float, Float, Double},
      {Double, Double, Double, Double, Double, Double, Double, Double, Double, Double},
  }};
  for (const auto& row : kTable) {
    for (size_t column = 0; column < row.size(); ++column) {
      const DataType a = row[0];
      const DataType b = kTable[0].at(column);
      SCOPED_TRACE(toString(a) + " and " + toString(b));
      EXPECT_EQ(add(vector(a), vector(b))->dtype(), row.at(column));
      EXPECT_EQ(mul(rankZero(a), rankZero(b))->dtype(), row.at(column));
      EXPECT_EQ(where(vector(Bool), vector(a), vector(b))->dtype(), row.at(column));
      EXPECT_EQ(cat({vector(a), vector(b)}, 0)->dtype(), row.at(column));
      EXPECT_EQ(lt(vector(a), vector(b))->dtype(), Bool);
    }
  }
}

TEST_F(Promotion, ScalarsAndRankZeroCountOnlyInAHigherCategory) {
  EXPECT_EQ(add(vector(Int8), 1000)->dtype(), Int8);
  EXPECT_EQ(add(vector(Half), 0.5)->dtype(), Half);
  EXPECT_EQ(add(vector(Half), makeScalar(Double))->dtype(), Half);
  EXPECT_EQ(add(vector(Half), rankZero(Double))->dtype(), Half);
  EXPECT_EQ(add(vector(UInt8), rankZero(Int64))->dtype(), UInt8);
  EXPECT_EQ(add(rankZero(Half), 0.5)->dtype(), Half);
  EXPECT_EQ(add(vector(Bool), true)->dtype(), Bool);

  EXPECT_EQ(add(vector(Bool), 1)->dtype(), Int64);
  EXPECT_EQ(add(vector(Int64), 0.5)->dtype(), Float);
  EXPECT_EQ(add(vector(Int64), rankZero(Double))->dtype(), Double);
  EXPECT_EQ(add(vector(Int64), rankZero(Half))->dtype(), Half);
  EXPECT_EQ(add(vector(Bool), rankZero(Int8))->dtype(), Int8);
  EXPECT_EQ(where(vector(Bool), 1.0, 2)->dtype(), Float);
}

TEST_F(Promotion, RealFunctionsOfIntegersGiveFloat) {
  EXPECT_EQ(sqrt(vector(Int64))->dtype(), Float);
  EXPECT_EQ(sigmoid(vector(Bool))->dtype(), Float);
  EXPECT_EQ(sqrt(vector(Half))->dtype(), Half);
  EXPECT_EQ(floor(vector(Int16))->dtype(), Int16);
  EXPECT_EQ(floorDivide(vector(Int16), 2)->dtype(), Int16);
  EXPECT_EQ(xlogy(vector(Half), vector(Int32))->dtype(), Half);
  EXPECT_EQ(square(vector(Bool))->dtype(), Int64);
}

TEST_F(Promotion, DivisionOfIntegersIsTrueDivision) {
  expectValues(div(list({7, -1, 0}, Int32), list({2, 0, 0}, Int32)), {3.5, -kInf, kNan});
}

TEST_F(Promotion, OfReductions) {
  for (const DataType dtype : {Bool, UInt8, Int32}) {
    EXPECT_EQ(sum(vector(dtype), {0})->dtype(), Int64);
    EXPECT_EQ(prod(vector(dtype), {0})->dtype(), Int64);
    EXPECT_EQ(max(vector(dtype), {0})->dtype(), dtype);
  }
  EXPECT_EQ(sum(vector(Half), {0})->dtype(), Half);
  EXPECT_EQ(mean(vector(BFloat16), {0})->dtype(), BFloat16);
  EXPECT_EQ(var(vector(Half), {0})->dtype(), Half);
  EXPECT_EQ(argmax(vector(Half), {0})->dtype(), Int64);
  EXPECT_EQ(any(vector(Float), {0})->dtype(), Bool);
}

TEST_F(Promotion, NormsKeepTheirOperandsTypeAndGiveFloatStatistics) {
  const NormResult result = layerNorm(vector(Half), 1, vector(Float), nullptr);
  EXPECT_EQ(result.output->dtype(), Half);
  EXPECT_EQ(result.mean->dtype(), Float);
  EXPECT_EQ(result.invstd->dtype(), Float);
}

TEST_F(Promotion, OperandsAreConvertedBeforeTheOperation) {
  TensorView* bytes = list({200, 255}, UInt8);
  TensorView* signed_bytes = list({100, -1}, Int8);
  expectValues(add(bytes, signed_bytes), {300, 254});
  expectValues(gt(bytes, signed_bytes), {1, 1});
  expectValues(add(bytes, 100), {44, 99});
  expectValues(add(bytes, 0.5), {200.5, 255.5});
  expectValues(add(list({0x1p24 + 1}, Int64), list({0}, Float)), {0x1p24});
  expectValues(add(list({0x1p24 + 1}, Int64), list({0}, Double)), {0x1p24 + 1});
}

TEST_F(Promotion, AComparisonIsMadeInThePromotedType) {
  TensorView* tenth = list({0.1}, Half);
  expectValues(eq(tenth, 0.1), {1});
  expectValues(eq(tenth, scalarInput(0.1)), {1});
  expectValues(eq(tenth, input({}, {0.1})), {1});
  expectValues(eq(tenth, list({0.1})), {0});
  expectValues(eq(list({0.1}), 0.1), {1});
  expectValues(eq(list({2048}, Half), list({2049}, Int32)), {1});
}

TEST_F(Promotion, AScalarIsNotRoundedToAHalfTypeForArithmetic) {
  expectValues(mul(list({0x1p-10}, Half), 0x1p20), {1024});
}

}  // namespace
}  // namespace fusewright::test
