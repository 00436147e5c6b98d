// The meaning of opcodes and casts, against the values that eager PyTorch gives.

#include "simulator/cells.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "base/text.h"

namespace fusewright::sim {
namespace {

using enum Opcode;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

Cell call(RowFunction function, Cell a, Cell b = 0, Cell c = 0) {
  Cell result = 0;
  function(&result, 1, {&a}, {&b}, {&c});
  return result;
}

int64_t onIntegers(Opcode opcode, DataType type, int64_t a, int64_t b = 0, int64_t c = 0) {
  return call(opcodeFunction(opcode, type), a, b, c);
}

Cell onFloats(Opcode opcode, double a, double b = 0, double c = 0) {
  return call(opcodeFunction(opcode, DataType::Float), realCell(a), realCell(b), realCell(c));
}

TEST(Opcodes, Reals) {
  struct Case {
    Opcode opcode;
    double a, b, expected;
  };
  const std::vector<Case> cases = {{Neg, 0.0, 0, -0.0},
                                   {Abs, -0.0, 0, 0.0},
                                   {Sign, kNan, 0, 0.0},
                                   {Sign, -0.0, 0, 0.0},
                                   {Sign, -kInf, 0, -1},
                                   {Round, 2.5, 0, 2},
                                   {Round, -0.5, 0, -0.0},
                                   {Ceil, -0.5, 0, -0.0},
                                   {Floor, -0.5, 0, -1},
                                   {Sqrt, -1, 0, kNan},
                                   {Rsqrt, -0.0, 0, -kInf},
                                   {Log, 0, 0, -kInf},
                                   {Exp, 89, 0, kInf},
                                   {Sigmoid, -kInf, 0, 0},
                                   {Sigmoid, kInf, 0, 1},
                                   {Tanh, -kInf, 0, -1},
                                   {Add, 0x1p24, 1, 0x1p24},
                                   {Sub, kInf, kInf, kNan},
                                   {Mul, 0, kInf, kNan},
                                   {Div, 1, -0.0, -kInf},
                                   {Maximum, kNan, 1, kNan},
                                   {Maximum, 1, kNan, kNan},
                                   {Minimum, kNan, 1, kNan},
                                   {Minimum, 1, kNan, kNan},
                                   {FloorDivide, -7, 2, -4},
                                   {FloorDivide, 1, 0.1, 9},
                                   {FloorDivide, -1, kInf, -1},
                                   {FloorDivide, 1, 0, kInf},
                                   {FloorDivide, -0.0, 3, -0.0},
                                   {TruncDivide, -7, 2, -3},
                                   {Remainder, -7, 3, 2},
                                   {Remainder, 7, -3, -2},
                                   {Remainder, 1, 0, kNan},
                                   {Fmod, -7, 3, -1},
                                   {Pow, kNan, 0, 1},
                                   {Pow, -8, 0.5, kNan},
                                   {Copysign, 3, -0.0, -3},
                                   {Hypot, kInf, kNan, kInf},
                                   {Atan2, -0.0, 1, -0.0}};
  for (const auto& [opcode, a, b, expected] : cases) {
    const Cell result = onFloats(opcode, a, b);
    EXPECT_TRUE(std::isnan(expected) ? std::isnan(realOf(result)) : result == realCell(expected))
        << str(opcode, "(", a, ", ", b, ") gave ", realOf(result));
  }
}

TEST(Opcodes, Predicates) {
  EXPECT_EQ(onFloats(Eq, kNan, kNan), 0);
  EXPECT_EQ(onFloats(Ne, kNan, kNan), 1);
  EXPECT_EQ(onFloats(Ge, kNan, 0), 0);
  EXPECT_EQ(onFloats(Eq, 0.0, -0.0), 1);
  EXPECT_EQ(onFloats(Signbit, -0.0), 1);
  EXPECT_EQ(onFloats(IsInf, -kInf), 1);
  EXPECT_EQ(onFloats(IsNan, kInf), 0);
}

TEST(Opcodes, FmaRoundsOnce) {
  EXPECT_EQ(realOf(onFloats(Fma, 1 + 0x1p-13, 1 - 0x1p-13, -1)), -0x1p-26);
}

TEST(Opcodes, WhereTakesABool) {
  EXPECT_EQ(realOf(call(opcodeFunction(Where, DataType::Float), 1, realCell(2), realCell(kNan))),
            2);
}

TEST(Opcodes, Integers) {
  using enum DataType;
  struct Case {
    Opcode opcode;
    DataType type;
    int64_t a, b, expected;
  };
  const std::vector<Case> cases = {{Add, Int8, 127, 1, -128},
                                   {Sub, UInt8, 0, 1, 255},
                                   {Mul, Int32, 65536, 65536, 0},
                                   {Add, Int64, kHighest, 1, kLowest},
                                   {Abs, Int16, -32768, 0, -32768},
                                   {Neg, UInt8, 1, 0, 255},
                                   {Add, Bool, 1, 1, 1},
                                   {BitwiseNot, Bool, 1, 0, 0},
                                   {BitwiseNot, UInt8, 1, 0, 254},
                                   {FloorDivide, Int32, -7, 2, -4},
                                   {FloorDivide, Int32, 7, -2, -4},
                                   {FloorDivide, Int64, kLowest, -1, kLowest},
                                   {FloorDivide, UInt8, 7, 255, 0},
                                   {FloorDivide, Int32, 7, 0, 0},
                                   {TruncDivide, Int32, -7, 2, -3},
                                   {Remainder, Int32, -7, 3, 2},
                                   {Remainder, Int64, kLowest, -1, 0},
                                   {Fmod, Int32, -7, 3, -1},
                                   {Pow, Int8, 3, 5, -13},
                                   {Pow, Int32, 2, -1, 0},
                                   {Pow, Int32, -1, -3, -1},
                                   {LeftShift, Int32, 1, 32, 0},
                                   {LeftShift, Int8, 1, 7, -128},
                                   {RightShift, Int32, -8, 100, -1},
                                   {RightShift, UInt8, 128, 7, 1}};
  for (const auto& [opcode, type, a, b, expected] : cases) {
    EXPECT_EQ(onIntegers(opcode, type, a, b), expected)
        << str(opcode, " on ", type, " ", a, " ", b);
  }
}

// Random123's vectors for Philox4x32-10 with a counter and key of all zeros, and of the digits of
// pi. The opcode reaches 62 bits of the counter's upper half, which the second one needs 58 of.
TEST(Opcodes, PhiloxKnownAnswers) {
  const auto words = [](uint64_t key, uint64_t low, uint64_t high) {
    std::vector<int64_t> result;
    for (uint64_t word = 0; word < 4; ++word) {
      result.push_back(onIntegers(Philox, DataType::Int64, static_cast<int64_t>(key),
                                  static_cast<int64_t>(low),
                                  static_cast<int64_t>(4 * high + word)));
    }
    return result;
  };
  EXPECT_EQ(words(0, 0, 0), (std::vector<int64_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(words(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e),
            (std::vector<int64_t>{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Casts, AgreeWithCastNumber) {
  const std::vector<Number> numbers = {
      0.0,  -0.0,  0.5,   -1.5,          300.7,        65519.0,  65520.0, 1e30,
      kInf, -kInf, 1e-40, int64_t{-129}, int64_t{256}, kHighest, kLowest, (int64_t{1} << 60) + 1};
  for (const Number& number : numbers) {
    const DataType from = std::holds_alternative<double>(number) ? DataType::Double : DataType::Int;
    for (int i = 0; i <= static_cast<int>(DataType::Double); ++i) {
      const auto to = static_cast<DataType>(i);
      EXPECT_EQ(call(castFunction(from, to), cellOf(number, from)), cellOf(number, to))
          << str(number, " to ", to);
    }
  }
  EXPECT_EQ(call(castFunction(DataType::Float, DataType::Bool), realCell(kNan)), 1);
  EXPECT_EQ(call(castFunction(DataType::Float, DataType::Int32), realCell(kNan)), 0);
}

}  // namespace
}  // namespace fusewright::sim
