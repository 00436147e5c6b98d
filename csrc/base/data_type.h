// Element types, and single values of them on the host.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>

namespace fusewright {

enum class DataType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Half,
  BFloat16,
  Float,
  Double,
  Float8_e4m3fn,  // no infinities: what rounds to more than 448 becomes NaN
  Float8_e5m2,
  Float8_e8m0fnu,  // powers of two, with neither a sign nor a zero
  Int = Int64,
};

struct TypeTraits {
  enum class Kind : uint8_t { Bool, Integer, Real };

  DataType type;
  const char* name;
  const char* cuda_name;
  int bytes;
  Kind kind;
  // Of a real. The significand includes its leading bit.
  int significand_bits = 0;
  int largest_exponent = 0;
};

inline constexpr auto kTypeTraits = std::to_array<TypeTraits>({
    {DataType::Bool, "bool", "bool", 1, TypeTraits::Kind::Bool},
    {DataType::UInt8, "uint8", "unsigned char", 1, TypeTraits::Kind::Integer},
    {DataType::Int8, "int8", "signed char", 1, TypeTraits::Kind::Integer},
    {DataType::Int16, "int16", "short", 2, TypeTraits::Kind::Integer},
    {DataType::Int32, "int32", "int", 4, TypeTraits::Kind::Integer},
    {DataType::Int64, "int64", "long long", 8, TypeTraits::Kind::Integer},
    {DataType::Half, "half", "Half", 2, TypeTraits::Kind::Real, 11, 15},
    {DataType::BFloat16, "bfloat16", "BFloat16", 2, TypeTraits::Kind::Real, 8, 127},
    {DataType::Float, "float", "float", 4, TypeTraits::Kind::Real, 24, 127},
    {DataType::Double, "double", "double", 8, TypeTraits::Kind::Real, 53, 1023},
    {DataType::Float8_e4m3fn, "float8_e4m3fn", "E4M3", 1, TypeTraits::Kind::Real, 4, 8},
    {DataType::Float8_e5m2, "float8_e5m2", "E5M2", 1, TypeTraits::Kind::Real, 3, 15},
    {DataType::Float8_e8m0fnu, "float8_e8m0fnu", "E8M0", 1, TypeTraits::Kind::Real, 1, 127},
});

constexpr const TypeTraits& traitsOf(DataType type) {
  return kTypeTraits.at(static_cast<size_t>(type));
}

std::string toString(DataType type);
int sizeOf(DataType type);
inline bool isFloating(DataType type) { return traitsOf(type).kind == TypeTraits::Kind::Real; }
inline bool isHalfType(DataType type) {
  return type == DataType::Half || type == DataType::BFloat16;
}
// A real of 8 or 16 bits.
inline bool isNarrowReal(DataType type) { return isFloating(type) && traitsOf(type).bytes < 4; }
// The type in which arithmetic on `type` is carried out.
inline DataType computeType(DataType type) { return isNarrowReal(type) ? DataType::Float : type; }

// Conversions of the 16-bit types' bit patterns; narrowing rounds to nearest even.
uint16_t floatToHalf(float value);
float halfToFloat(uint16_t bits);
uint16_t floatToBFloat16(float value);
float bfloat16ToFloat(uint16_t bits);
// The same for the 8-bit reals.
uint8_t floatToFloat8(float value, DataType type);
float float8ToFloat(uint8_t bits, DataType type);

// Holds any element exactly.
using Number = std::variant<bool, int64_t, double>;

std::string toString(const Number& number);
double toDouble(const Number& number);
// A real is truncated and saturates, and NaN gives 0.
int64_t toInt64(const Number& number);
// The value that a cast to `type` gives. Narrow integers wrap around from `toInt64`, and narrow
// reals round from float.
Number castNumber(const Number& number, DataType type);
Number loadNumber(const void* address, DataType type);
void storeNumber(void* address, DataType type, const Number& number);

}  // namespace fusewright
