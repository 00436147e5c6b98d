#include "base/data_type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace fusewright {
namespace {

static_assert(std::ranges::all_of(kTypeTraits,
                                  [](const TypeTraits& row) {
                                    return &traitsOf(row.type) == &row;
                                  }),
              "the rows of kTypeTraits must be in the order of DataType");

template <class T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <class T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof(T));
}

// Straight from the integer: going through double would round twice.
float toFloat(const Number& number) {
  return std::visit([](auto value) { return static_cast<float>(value); }, number);
}

}  // namespace

std::string toString(DataType type) { return traitsOf(type).name; }
int sizeOf(DataType type) { return traitsOf(type).bytes; }

uint16_t floatToHalf(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return 0x7fff;
  if (magnitude >= 65520.0F) return sign | 0x7c00;
  // Subnormals count in units of 2^-24.
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24F));
  const uint32_t rebiased = std::bit_cast<uint32_t>(magnitude) - ((127U - 15U) << 23);
  return sign | ((rebiased + 0xfff + ((rebiased >> 13) & 1)) >> 13);
}

float halfToFloat(uint16_t bits) {
  const uint32_t rest = (bits & 0x7fffU) << 13;
  const float magnitude = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(rest | 0x7f800000)
                                                    : std::bit_cast<float>(rest) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint16_t floatToBFloat16(float value) {
  if (std::isnan(value)) return 0x7fff;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

float bfloat16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint8_t floatToFloat8(float value, DataType type) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const float magnitude = std::fabs(value);
  if (type == DataType::Float8_e8m0fnu) {
    // A tie rounds up, unless it is subnormal.
    const uint32_t half = magnitude < 0x1p-126F ? 0x3fffff : 0x400000;
    return std::min(((bits & 0x7fffffff) + half) >> 23, 255U);
  }
  const uint32_t sign = bits >> 24 & 0x80;
  if (std::isnan(value)) return sign | 0x7f;
  const bool has_infinity = type == DataType::Float8_e5m2;
  const int fraction_bits = traitsOf(type).significand_bits - 1;
  const int least_exponent = has_infinity ? -14 : -6;
  const int exponent = std::clamp(std::ilogb(magnitude), least_exponent, 16);
  // Rounding up may carry into the exponent.
  const float code = std::rint(std::ldexp(magnitude, fraction_bits - exponent)) +
                     static_cast<float>((exponent - least_exponent) << fraction_bits);
  return sign | static_cast<uint32_t>(std::fmin(code, has_infinity ? 0x7c : 0x7f));
}

float float8ToFloat(uint8_t bits, DataType type) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  if (type == DataType::Float8_e5m2) return halfToFloat(bits << 8);
  if (type == DataType::Float8_e8m0fnu) return bits == 255 ? kNan : std::ldexp(1.0F, bits - 127);
  const float magnitude = (bits & 0x7f) == 0x7f ? kNan : halfToFloat((bits & 0x7f) << 7) * 256;
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

std::string toString(const Number& number) {
  if (const bool* flag = std::get_if<bool>(&number)) return *flag ? "true" : "false";
  if (const double* real = std::get_if<double>(&number)) return toString(*real);
  return toString(std::get<int64_t>(number));
}

double toDouble(const Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

int64_t toInt64(const Number& number) {
  if (const double* real = std::get_if<double>(&number)) {
    if (std::isnan(*real)) return 0;
    if (*real >= 0x1p63) return std::numeric_limits<int64_t>::max();
    if (*real < -0x1p63) return std::numeric_limits<int64_t>::min();
  }
  return std::visit([](auto value) { return static_cast<int64_t>(value); }, number);
}

Number castNumber(const Number& number, DataType type) {
  int64_t storage = 0;
  storeNumber(&storage, type, number);
  return loadNumber(&storage, type);
}

Number loadNumber(const void* address, DataType type) {
  switch (type) {
    case DataType::Bool: return read<uint8_t>(address) != 0;
    case DataType::UInt8: return int64_t{read<uint8_t>(address)};
    case DataType::Int8: return int64_t{read<int8_t>(address)};
    case DataType::Int16: return int64_t{read<int16_t>(address)};
    case DataType::Int32: return int64_t{read<int32_t>(address)};
    case DataType::Int64: return read<int64_t>(address);
    case DataType::Half: return double{halfToFloat(read<uint16_t>(address))};
    case DataType::BFloat16: return double{bfloat16ToFloat(read<uint16_t>(address))};
    case DataType::Float: return double{read<float>(address)};
    case DataType::Double: return read<double>(address);
    case DataType::Float8_e4m3fn:
    case DataType::Float8_e5m2:
    case DataType::Float8_e8m0fnu: return double{float8ToFloat(read<uint8_t>(address), type)};
  }
  FW_BUG("unknown data type");
}

void storeNumber(void* address, DataType type, const Number& number) {
  switch (type) {
    case DataType::Bool: return write(address, toDouble(number) != 0);
    case DataType::UInt8:
    case DataType::Int8: return write(address, static_cast<uint8_t>(toInt64(number)));
    case DataType::Int16: return write(address, static_cast<int16_t>(toInt64(number)));
    case DataType::Int32: return write(address, static_cast<int32_t>(toInt64(number)));
    case DataType::Int64: return write(address, toInt64(number));
    case DataType::Half: return write(address, floatToHalf(toFloat(number)));
    case DataType::BFloat16: return write(address, floatToBFloat16(toFloat(number)));
    case DataType::Float: return write(address, toFloat(number));
    case DataType::Double: return write(address, toDouble(number));
    case DataType::Float8_e4m3fn:
    case DataType::Float8_e5m2:
    case DataType::Float8_e8m0fnu: return write(address, floatToFloat8(toFloat(number), type));
  }
}

}  // namespace fusewright
