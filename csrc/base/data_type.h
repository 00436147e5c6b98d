// Element types, and single values of them on the host.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

namespace fusewright {

// Integers are in order of width.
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
  Int = Int64,
};

std::string toString(DataType type);
int sizeOf(DataType type);
inline bool isFloating(DataType type) { return type >= DataType::Half; }
inline bool isHalfType(DataType type) {
  return type == DataType::Half || type == DataType::BFloat16;
}
// The type in which arithmetic on `type` is carried out.
inline DataType computeType(DataType type) { return isHalfType(type) ? DataType::Float : type; }

// Conversions of the 16-bit types' bit patterns; narrowing rounds to nearest even.
uint16_t floatToHalf(float value);
float halfToFloat(uint16_t bits);
uint16_t floatToBFloat16(float value);
float bfloat16ToFloat(uint16_t bits);

// Holds any element exactly.
using Number = std::variant<bool, int64_t, double>;

std::string toString(const Number& number);
double toDouble(const Number& number);
// A real is truncated and saturates, and NaN gives 0.
int64_t toInt64(const Number& number);
// The value that a cast to `type` gives. Narrow integers wrap around from `toInt64`, and the 16-bit
// types round from float.
Number castNumber(const Number& number, DataType type);
Number loadNumber(const void* address, DataType type);
void storeNumber(void* address, DataType type, const Number& number);

}  // namespace fusewright
