#include "codegen/element.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>

#include "base/text.h"

namespace fusewright::codegen {
namespace {

using enum Code::Binding;

std::string hexadecimal(uint64_t bits) {
  std::array<char, 16> digits{};
  char* end = std::to_chars(digits.data(), digits.data() + digits.size(), bits, 16).ptr;
  return "0x" + std::string(digits.data(), end);
}

// The shortest digits that give `value`, or none if a compiler might read them as another number.
template <class Real>
std::string decimal(Real value) {
  if (!std::isnormal(value) && (value != 0 || std::signbit(value))) return "";
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
  double through_double = 0;
  std::from_chars(digits.data(), end, through_double);
  if (static_cast<Real>(through_double) != value) return "";
  const std::string text(digits.data(), end);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

Code signedLiteral(std::string text) {
  const Code::Binding binding = text.starts_with('-') ? Prefix : Atom;
  return {std::move(text), binding};
}

Code floatLiteral(float value) {
  if (const std::string text = decimal(value); !text.empty()) return signedLiteral(text + "f");
  return {str("__uint_as_float(", hexadecimal(std::bit_cast<uint32_t>(value)), "u) /* ",
              double{value}, " */")};
}

Code doubleLiteral(double value) {
  if (const std::string text = decimal(value); !text.empty()) return signedLiteral(text);
  return {str("__longlong_as_double(", hexadecimal(std::bit_cast<uint64_t>(value)), "LL) /* ",
              value, " */")};
}

Code call(std::string_view function, const Code& operand) {
  return {str(function, "(", operand.text, ")")};
}

// The operator that gives exactly what the opcode's body does, if there is one.
const char* infixOf(Opcode opcode, DataType type) {
  switch (opcode) {
    case Opcode::Eq: return " == ";
    case Opcode::Ne: return " != ";
    case Opcode::Lt: return " < ";
    case Opcode::Le: return " <= ";
    case Opcode::Gt: return " > ";
    case Opcode::Ge: return " >= ";
    case Opcode::Add: return isFloating(type) ? " + " : nullptr;
    case Opcode::Sub: return isFloating(type) ? " - " : nullptr;
    case Opcode::Mul: return isFloating(type) ? " * " : nullptr;
    case Opcode::Div: return isFloating(type) ? " / " : nullptr;
    default: return nullptr;
  }
}

}  // namespace

Code literal(const Number& number, DataType type, Prelude& prelude) {
  const Number value = castNumber(number, type);
  if (type == DataType::Bool) return {toString(value)};
  if (type == DataType::Float) return floatLiteral(static_cast<float>(toDouble(value)));
  if (type == DataType::Double) return doubleLiteral(toDouble(value));
  if (isNarrowReal(type)) {
    uint16_t bits = 0;
    storeNumber(&bits, type, value);
    return {str(prelude.typeName(type), "{", hexadecimal(bits), "} /* ", toString(value), " */")};
  }
  const int64_t integer = toInt64(value);
  if (integer == INT64_MIN) return {"(-9223372036854775807LL - 1)"};
  if (type == DataType::Int64) return signedLiteral(str(integer, "LL"));
  if (type == DataType::Int32 && integer != INT32_MIN) return signedLiteral(str(integer));
  return {str("(", prelude.typeName(type), ")", integer), Prefix};
}

Code castCode(const Code& value, DataType from, DataType to, Prelude& prelude) {
  if (from == to) return value;
  if (isNarrowReal(from)) {
    prelude.typeName(from);  // which defines toFloat
    return castCode(call("toFloat", value), DataType::Float, to, prelude);
  }
  if (isNarrowReal(to)) {
    return call(prelude.narrowing(to, /*takes_vector=*/false),
                castCode(value, from, DataType::Float, prelude));
  }
  if (to == DataType::Bool) return {value.within(Sum) + " != 0", Other};
  if (isFloating(from) && !isFloating(to)) {
    prelude.use(Helper::ToInt64);
    return castCode(call("toInt64", value), DataType::Int64, to, prelude);
  }
  if (to == DataType::Float && (from == DataType::UInt8 || from == DataType::Int8)) {
    prelude.use(Helper::ByteToFloat);
    return call(from == DataType::Int8 ? "signedByteToFloat" : "byteToFloat", value);
  }
  return {str("(", prelude.typeName(to), ")", value.within(Prefix)), Prefix};
}

Code select(const Code& condition, const Code& where_true, const Code& where_false) {
  return {str(condition.within(Sum), " ? ", where_true.within(Sum), " : ", where_false.within(Sum)),
          Other};
}

Code applyCode(Opcode opcode, const std::vector<Code>& operands, DataType type, bool approximate,
               Prelude& prelude) {
  if (opcode == Opcode::Where) return select(operands[0], operands[1], operands[2]);
  if (opcode == Opcode::Neg && isFloating(type)) return {"-" + operands[0].within(Atom), Prefix};
  const char* infix = infixOf(opcode, type);
  if (infix == nullptr || (approximate && hasApproximation(opcode, type))) {
    return call(prelude.function(opcode, type, approximate),
                {join(operands, ", ", [](const Code& operand) { return operand.text; })});
  }
  // Real arithmetic is not associative, so a right operand of equal binding keeps its parentheses.
  const auto binary = [&](Code::Binding left, Code::Binding right, Code::Binding result) {
    return Code{operands[0].within(left) + infix + operands[1].within(right), result};
  };
  if (opcode == Opcode::Mul || opcode == Opcode::Div) return binary(Product, Prefix, Product);
  if (opcode == Opcode::Add || opcode == Opcode::Sub) return binary(Sum, Product, Sum);
  return binary(Sum, Sum, Other);
}

}  // namespace fusewright::codegen
