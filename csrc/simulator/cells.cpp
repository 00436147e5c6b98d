#include "simulator/cells.h"

#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "base/error.h"

namespace fusewright::sim {
namespace {

template <uint16_t (*narrow)(float), float (*widen)(uint16_t)>
struct Real16 {
  Real16() = default;
  template <class T>
  explicit Real16(T value) : bits(narrow(static_cast<float>(value))) {}
  explicit operator double() const { return widen(bits); }

  uint16_t bits;
};

template <DataType kType>
struct Real8 {
  Real8() = default;
  template <class T>
  explicit Real8(T value) : bits(floatToFloat8(static_cast<float>(value), kType)) {}
  explicit operator double() const { return float8ToFloat(bits, kType); }
  uint8_t bits;
};

template <class Visit>
auto withType(DataType type, Visit visit) {
  switch (type) {
    case DataType::Bool: return visit(bool{});
    case DataType::UInt8: return visit(uint8_t{});
    case DataType::Int8: return visit(int8_t{});
    case DataType::Int16: return visit(int16_t{});
    case DataType::Int32: return visit(int32_t{});
    case DataType::Int64: return visit(int64_t{});
    case DataType::Half: return visit(Real16<floatToHalf, halfToFloat>{});
    case DataType::BFloat16: return visit(Real16<floatToBFloat16, bfloat16ToFloat>{});
    case DataType::Float: return visit(float{});
    case DataType::Double: return visit(double{});
    case DataType::Float8_e4m3fn: return visit(Real8<DataType::Float8_e4m3fn>{});
    case DataType::Float8_e5m2: return visit(Real8<DataType::Float8_e5m2>{});
    case DataType::Float8_e8m0fnu: return visit(Real8<DataType::Float8_e8m0fnu>{});
  }
  FW_BUG("unknown data type");
}

template <class T>
T fromCell(Cell cell) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(cell);
  } else {
    return static_cast<T>(realOf(cell));
  }
}

template <class T>
Cell toCell(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    return realCell(static_cast<double>(value));
  }
}

template <class To, class From>
void castRow(Cell* out, size_t count, Row a, Row /*b*/, Row /*c*/) {
  constexpr bool kSaturates =
      std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>;
  for (size_t i = 0; i < count; ++i) {
    const From value = fromCell<From>(a[i]);
    out[i] = kSaturates ? toCell(static_cast<To>(toInt64(value))) : toCell(static_cast<To>(value));
  }
}

// The bodies call these unqualified, and a float must get the float overload.
using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::ceil,
    std::copysign, std::cos, std::cosh, std::erf, std::erfc, std::exp, std::exp2, std::expm1,
    std::fabs, std::floor, std::fma, std::fmod, std::hypot, std::isinf, std::lgamma, std::log,
    std::log10, std::log1p, std::log2, std::pow, std::rint, std::signbit, std::sin, std::sinh,
    std::sqrt, std::tan, std::tanh, std::trunc, std::nextafter, std::logb, std::scalbn, std::fmax,
    std::fmin, std::memcpy;

// CUDA has these two, and C++ does not. This one halves an interval.
template <class T>
T erfinv(T a) {
  constexpr int kHalvings = 64;
  const double target = fabs(a);
  if (!(target < 1)) return target == 1 ? a * INFINITY : NAN;
  double low = target / 2;
  double high = 6 * target;
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = (low + high) / 2;
    ((target < 0.5 ? erf(middle) < target : erfc(middle) > 1 - target) ? low : high) = middle;
  }
  return static_cast<T>(copysign(high, a));
}

template <class T>
T cyl_bessel_i0(T a) {  // NOLINT(readability-identifier-naming): CUDA's name
  double sum = 1;
  double term = 1;
  for (int k = 1; term > sum * 1e-18; ++k) sum += term *= 0.25 * a * a / k / k;
  return static_cast<T>(sum);
}

template <Opcode>
struct Traits;
#define FW_OPCODE(Op, name, arity, typing, continuity) \
  template <>                                          \
  struct Traits<Opcode::Op> {                          \
    static constexpr int kArity = arity;               \
    static constexpr Typing kTyping = Typing::typing;  \
  };
#include "base/opcodes.inc"

template <Opcode kOpcode, class T>
using First = std::conditional_t<Traits<kOpcode>::kTyping == Typing::Select, bool, T>;
template <class T>
using SameBits =
    std::conditional_t<std::is_integral_v<T>, std::conditional_t<sizeof(T) == 8, double, float>,
                       std::conditional_t<sizeof(T) == 8, int64_t, int32_t>>;
template <Opcode kOpcode, class T>
using Result = std::conditional_t<
    Traits<kOpcode>::kTyping == Typing::Predicate, bool,
    std::conditional_t<Traits<kOpcode>::kTyping == Typing::Bitcast, SameBits<T>, T>>;

#define FW_BODY(Op, Kind, ...)                                                                    \
  template <Kind T, class R = Result<Opcode::Op, T>>                                              \
  Result<Opcode::Op, T> body(Traits<Opcode::Op> /*tag*/, [[maybe_unused]] First<Opcode::Op, T> a, \
                             [[maybe_unused]] T b, [[maybe_unused]] T c) {                        \
    __VA_ARGS__                                                                                   \
  }
#define FW_REAL(Op, ...) FW_BODY(Op, std::floating_point, __VA_ARGS__)
#define FW_INTEGER(Op, ...) FW_BODY(Op, std::integral, __VA_ARGS__)
#include "base/opcodes.inc"
#undef FW_BODY

template <Opcode kOpcode, class T>
void applyRow(Cell* out, size_t count, Row a, Row b, Row c) {
  constexpr int kArity = Traits<kOpcode>::kArity;
  for (size_t i = 0; i < count; ++i) {
    out[i] =
        toCell(body<T>(Traits<kOpcode>{}, fromCell<First<kOpcode, T>>(a[i]),
                       kArity > 1 ? fromCell<T>(b[i]) : T{}, kArity > 2 ? fromCell<T>(c[i]) : T{}));
  }
}

template <Opcode kOpcode, class T>
constexpr RowFunction functionIfDefined() {
  if constexpr (requires(T x) { body<T>(Traits<kOpcode>{}, {}, x, x); }) {
    return applyRow<kOpcode, T>;
  } else {
    return nullptr;
  }
}

}  // namespace

Cell cellOf(const Number& number, DataType type) {
  const Number value = castNumber(number, type);
  return isFloating(type) ? realCell(toDouble(value)) : toInt64(value);
}

RowFunction opcodeFunction(Opcode opcode, DataType type) {
  const RowFunction function = withType(type, [opcode]<class T>(T) {
    static constexpr std::array kFunctions = {
#define FW_OPCODE(Op, ...) functionIfDefined<Opcode::Op, T>(),
#include "base/opcodes.inc"
    };
    return kFunctions.at(static_cast<size_t>(opcode));
  });
  FW_ASSERT(function != nullptr, opcode, " is not defined for ", type);
  return function;
}

RowFunction castFunction(DataType from, DataType to) {
  return withType(to, [from]<class To>(To) -> RowFunction {
    return isFloating(from) ? castRow<To, double> : castRow<To, int64_t>;
  });
}

void loadRow(Cell* out, size_t count, DataType type, std::byte* const* addresses) {
  withType(type, [&]<class T>(T) {
    // Any byte but zero is true.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    for (size_t i = 0; i < count; ++i) {
      Stored value{};
      if (addresses[i] != nullptr) std::memcpy(&value, addresses[i], sizeof(T));
      out[i] = toCell(static_cast<T>(value));
    }
  });
}

void storeRow(Row values, size_t count, DataType type, std::byte* const* addresses) {
  withType(type, [&]<class T>(T) {
    for (size_t i = 0; i < count; ++i) {
      if (addresses[i] == nullptr) continue;
      const T value = fromCell<T>(values[i]);
      std::memcpy(addresses[i], &value, sizeof(T));
    }
  });
}

}  // namespace fusewright::sim
