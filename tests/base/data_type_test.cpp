#include "base/data_type.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace fusewright {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();

// Over every finite value: it comes back unchanged, and a float between two neighbours goes to the
// nearer, or from halfway to the even one.
void expectRoundsToNearestEven(uint16_t (*narrow)(float), float (*widen)(uint16_t),
                               uint16_t largest) {
  for (uint16_t bits = 0; bits < largest; ++bits) {
    const float low = widen(bits);
    const float halfway = low + (widen(bits + 1) - low) / 2;
    ASSERT_EQ(narrow(low), bits);
    ASSERT_EQ(narrow(-low), bits | 0x8000);
    ASSERT_EQ(narrow(halfway), bits + bits % 2);
    ASSERT_EQ(narrow(std::nextafter(halfway, 0.0F)), bits);
    ASSERT_EQ(narrow(std::nextafter(halfway, kInf)), bits + 1);
  }
}

TEST(Half, RoundsToNearestEven) { expectRoundsToNearestEven(floatToHalf, halfToFloat, 0x7bff); }

TEST(Half, KnownValues) {
  EXPECT_EQ(halfToFloat(0x3c00), 1.0F);
  EXPECT_EQ(halfToFloat(0x0001), 0x1p-24F);
  EXPECT_EQ(halfToFloat(0x7bff), 65504.0F);
  EXPECT_EQ(halfToFloat(0xfc00), -kInf);
  EXPECT_TRUE(std::signbit(halfToFloat(0x8000)));
  EXPECT_EQ(floatToHalf(65519.0F), 0x7bff);
  EXPECT_EQ(floatToHalf(65520.0F), 0x7c00);
  EXPECT_TRUE(std::isnan(halfToFloat(floatToHalf(std::nanf("")))));
}

TEST(BFloat16, RoundsToNearestEven) {
  expectRoundsToNearestEven(floatToBFloat16, bfloat16ToFloat, 0x7f7f);
}

TEST(BFloat16, KnownValues) {
  EXPECT_EQ(bfloat16ToFloat(0x3f80), 1.0F);
  EXPECT_EQ(bfloat16ToFloat(0x4049), 3.140625F);
  EXPECT_EQ(floatToBFloat16(std::numeric_limits<float>::max()), 0x7f80);
  EXPECT_TRUE(std::isnan(bfloat16ToFloat(floatToBFloat16(std::nanf("")))));
}

TEST(CastNumber, TruncatesAndWraps) {
  EXPECT_EQ(castNumber(-2.9, DataType::Int32), Number(int64_t{-2}));
  EXPECT_EQ(castNumber(int64_t{200}, DataType::Int8), Number(int64_t{-56}));
  EXPECT_EQ(castNumber(int64_t{-1}, DataType::UInt8), Number(int64_t{255}));
  EXPECT_EQ(castNumber(int64_t{256}, DataType::Bool), Number(true));
  EXPECT_EQ(castNumber(1e300, DataType::Int64), Number(std::numeric_limits<int64_t>::max()));
}

}  // namespace
}  // namespace fusewright
