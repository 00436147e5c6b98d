#include "ir/cpp_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"

// With no default, so that the compiler names an enumerator that a switch lacks.
#define FW_NAME(Enum, Enumerator) \
  case Enum::Enumerator: return #Enum "::" #Enumerator;

namespace fusewright::cpp {
namespace {

// As the library names its symbols: "c0", "s1", "T2_size0". No keyword or tensor is named so.
bool isSafeVariable(const std::string& name) {
  const auto is_word = [](char letter) { return absl::ascii_isalnum(letter) || letter == '_'; };
  if (name.size() < 2 || !absl::ascii_isdigit(name[1])) return false;
  return std::ranges::all_of(name, is_word) &&
         (name[0] == 'c' || name[0] == 's' || (name[0] == 'T' && name.find('_') != name.npos));
}

}  // namespace

// Octal escapes, which end by themselves. A question mark could begin a trigraph.
std::string quoted(std::string_view text) {
  std::string literal = "\"";
  for (const char byte : text) {
    if (absl::ascii_isprint(byte) && byte != '"' && byte != '\\' && byte != '?') {
      literal += byte;
    } else {
      literal += absl::StrFormat("\\%03o", static_cast<uint8_t>(byte));
    }
  }
  literal += '"';
  return text.find('\0') == text.npos ? literal
                                      : str("std::string(", literal, ", ", text.size(), ")");
}

std::string code(bool flag) { return flag ? "true" : "false"; }

std::string code(int64_t integer) { return integer == INT64_MIN ? "INT64_MIN" : toString(integer); }

std::string code(double real) {
  if (!std::isfinite(real)) {
    return absl::StrFormat("std::bit_cast<double>(%#x) /* %f */", std::bit_cast<uint64_t>(real),
                           real);
  }
  const std::string digits = toString(real);
  return digits.find_first_of(".e") == digits.npos ? digits + ".0" : digits;
}

std::string code(const Number& number) {
  const std::string value = std::visit([](auto held) { return code(held); }, number);
  return std::holds_alternative<int64_t>(number) ? str("int64_t{", value, "}") : value;
}

std::string code(DataType type) {
  switch (type) {
    FW_NAME(DataType, Bool)
    FW_NAME(DataType, UInt8)
    FW_NAME(DataType, Int8)
    FW_NAME(DataType, Int16)
    FW_NAME(DataType, Int32)
    FW_NAME(DataType, Int64)
    FW_NAME(DataType, Half)
    FW_NAME(DataType, BFloat16)
    FW_NAME(DataType, Float)
    FW_NAME(DataType, Double)
    FW_NAME(DataType, Float8_e4m3fn)
    FW_NAME(DataType, Float8_e5m2)
    FW_NAME(DataType, Float8_e8m0fnu)
  }
  FW_BUG("unknown data type");
}

std::string code(MemoryType type) {
  switch (type) {
    FW_NAME(MemoryType, Local)
    FW_NAME(MemoryType, Shared)
    FW_NAME(MemoryType, Global)
  }
  FW_BUG("unknown memory type");
}

std::string code(ParallelType type) { return str("ParallelType::", type); }

std::string code(IterType type) {
  switch (type) {
    FW_NAME(IterType, Iteration)
    FW_NAME(IterType, Reduction)
    FW_NAME(IterType, Broadcast)
  }
  FW_BUG("unknown type of axis");
}

std::string code(Opcode opcode) {
  switch (opcode) {
#define FW_OPCODE(Op, ...) FW_NAME(Opcode, Op)
#include "base/opcodes.inc"
  }
  FW_BUG("unknown opcode");
}

std::string code(Combiner combiner) {
  switch (combiner) {
#define FW_COMBINER(Name, ...) FW_NAME(Combiner, Name)
#include "base/combiners.inc"
  }
  FW_BUG("unknown combiner");
}

std::string code(Transform::Kind kind) {
  switch (kind) {
    FW_NAME(Transform::Kind, InnerSplit)
    FW_NAME(Transform::Kind, OuterSplit)
    FW_NAME(Transform::Kind, Merge)
  }
  FW_BUG("unknown kind of transform");
}

std::string code(Operation::Kind kind) {
  switch (kind) {
    FW_NAME(Operation::Kind, Input)
    FW_NAME(Operation::Kind, Move)
    FW_NAME(Operation::Kind, Pointwise)
    FW_NAME(Operation::Kind, Gather)
    FW_NAME(Operation::Kind, Reduce)
    FW_NAME(Operation::Kind, External)
    FW_NAME(Operation::Kind, State)
    FW_NAME(Operation::Kind, Carry)
    FW_NAME(Operation::Kind, Stack)
    FW_NAME(Operation::Kind, Scatter)
    FW_NAME(Operation::Kind, Scan)
    FW_NAME(Operation::Kind, Sort)
  }
  FW_BUG("unknown kind of operation");
}

std::string code(Operation::Role role) {
  switch (role) {
    FW_NAME(Operation::Role, None)
    FW_NAME(Operation::Role, BoundOfMean)
    FW_NAME(Operation::Role, BoundedMean)
    FW_NAME(Operation::Role, SumOfMatmul)
    FW_NAME(Operation::Role, InParts)
    FW_NAME(Operation::Role, Expand)
    FW_NAME(Operation::Role, LeadingSorted)
    FW_NAME(Operation::Role, Masked)
  }
  FW_BUG("unknown role");
}

std::string code(const Merge& merge) {
  const auto& [steps, results, identity] = merge;
  const auto printStep = [](const Merge::Step& step) {
    const auto& [dtype, operands, opcode, constant] = step;
    return braces(std::vector{code(dtype), braces(operands),
                              opcode ? code(*opcode) : "std::nullopt", code(constant)});
  };
  return "Merge" + braces(std::vector{braces(steps, printStep), braces(results),
                                      braces(identity, [](const Number& n) { return code(n); })});
}

std::string code(LibraryReturn use) {
  switch (use) {
    FW_NAME(LibraryReturn, UnusedNumber)
    FW_NAME(LibraryReturn, UnusedTensor)
    FW_NAME(LibraryReturn, Tensor)
    FW_NAME(LibraryReturn, Handle)
  }
  FW_BUG("unknown use of a returned value");
}

Fields& Fields::addIf(bool wanted, std::string_view name, const std::string& value) {
  if (wanted) fields_.push_back(str(".", name, " = ", value));
  return *this;
}

std::string Fields::text(std::string_view separator) const {
  return str("{", join(fields_, separator), "}");
}

std::string Expressions::variableFor(const Expr& symbol) {
  if (const auto found = variables_.find(symbol); found != variables_.end()) return found->second;
  // Symbols that differ in role may share a name.
  const bool is_taken = std::ranges::any_of(
      variables_, [&](const auto& each) { return each.second == symbol.name(); });
  const std::string variable =
      isSafeVariable(symbol.name()) && !is_taken ? symbol.name() : str("symbol", variables_.size());
  const char* role = symbol.varies() ? "Index" : symbol.plainlyNonNegative() ? "Size" : "Integer";
  declarations_ += str("const Expr ", variable, " = Expr::symbol(", cpp::quoted(symbol.name()),
                       ", Expr::Role::", role, ");\n");
  return variables_[symbol] = variable;
}

std::string Expressions::operator()(const Expr& expr) {
  const auto print = [this](const Expr& operand) { return (*this)(operand); };
  const auto call = [&](const char* function) {
    return str(function, "(", join(expr.operands(), ", ", print), ")");
  };
  const auto print_term = [&](const Expr::Term& term) {
    return (term.coefficient == 1 ? "" : code(term.coefficient) + " * ") + print(term.monomial);
  };
  switch (expr.kind()) {
    case Expr::Kind::Constant: return code(expr.offset());
    case Expr::Kind::Symbol: return variableFor(expr);
    case Expr::Kind::FloorDiv: return call("floorDiv");
    case Expr::Kind::Mod: return call("floorMod");
    case Expr::Kind::Min: return call("minOf");
    case Expr::Kind::Max: return call("maxOf");
    case Expr::Kind::Product: return join(expr.operands(), " * ", print);
    case Expr::Kind::Sum:
      return join(expr.terms(), " + ", print_term) +
             (expr.offset() == 0 ? "" : " + " + code(expr.offset()));
  }
  FW_BUG("unknown kind of expression");
}

std::string Expressions::operator()(const std::vector<Expr>& exprs) {
  return braces(exprs, [this](const Expr& expr) { return (*this)(expr); });
}

std::string Expressions::operator()(const Scalar& scalar) {
  if (const Parameter* parameter = scalar.asParameter()) {
    return str("Scalar(Parameter{", parameter->id, ", ", code(parameter->dtype), "})");
  }
  const Expr* expr = scalar.asExpr();
  return str("Scalar(", expr != nullptr ? (*this)(*expr) : code(*scalar.asNumber()), ")");
}

}  // namespace fusewright::cpp

#undef FW_NAME
