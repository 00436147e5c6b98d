#include "codegen/index_printer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/text.h"

namespace fusewright::codegen {
namespace {

using enum Code::Binding;

// Adds `value * factors` to a sum.
void append(std::string& sum, int64_t value, const std::string& factors) {
  if (value == INT64_MIN) {  // has no literal, nor a negation
    sum += str(sum.empty() ? "" : " + ", "(-9223372036854775807LL - 1)",
               factors.empty() ? "" : " * ", factors);
    return;
  }
  if (value < 0) sum += sum.empty() ? "-" : " - ";
  if (value >= 0 && !sum.empty()) sum += " + ";
  const int64_t magnitude = std::abs(value);
  if (factors.empty()) {
    sum += str(magnitude);
  } else {
    sum += magnitude == 1 ? factors : str(factors, " * ", magnitude);
  }
}

}  // namespace

IndexPrinter::IndexPrinter(Writer& writer, const Signature& signature, DataType index_type)
    : writer_(writer), index_type_(index_type) {
  for (const Signature::Input& input : signature.inputs) {
    // A size is an index like any other; only an integer of either sign may be a 64-bit value.
    if (!input.is_tensor && input.symbol && !input.symbol->plainlyNonNegative())
      scalar_inputs_.insert(*input.symbol);
  }
}

std::string IndexPrinter::nameOf(const Expr& symbol) const {
  const auto found = names_.find(symbol);
  return found == names_.end() ? symbol.name() : found->second;
}

std::string IndexPrinter::rename(const Expr& symbol, std::string name) {
  forgetTemporaries();
  std::string previous = nameOf(symbol);
  names_[symbol] = std::move(name);
  return previous;
}

Code IndexPrinter::print(const Expr& expr) {
  switch (expr.kind()) {
    case Expr::Kind::Symbol: return printSymbol(expr);
    case Expr::Kind::Constant:
    case Expr::Kind::Product:
    case Expr::Kind::Sum: return printSum(expr);
    default: break;
  }
  // Expressions are graphs, so printing them as trees could take exponential space.
  if (const auto found = atoms_.find(expr); found != atoms_.end()) return found->second;
  Code code = printAtom(expr);
  if (code.text.size() > kLongestExpression) code = writer_.temporary(type(), "index", code);
  return atoms_[expr] = code;
}

Code IndexPrinter::printValue(const Expr& expr) {
  const auto is_scalar_input = [&](const Expr& symbol) { return isScalarInput(symbol); };
  if (std::ranges::none_of(symbolsOf(expr), is_scalar_input)) {
    return {"(long long)" + print(expr).within(Prefix), Prefix};
  }
  forgetTemporaries();
  wide_ = true;
  Code code = print(expr);
  wide_ = false;
  forgetTemporaries();
  return code;
}

Code IndexPrinter::printSymbol(const Expr& symbol) const {
  if (isScalarInput(symbol) == wide_) return {nameOf(symbol)};
  return wide_ ? Code{"(long long)" + nameOf(symbol), Prefix}
               : Code{str("Index(", nameOf(symbol), ")")};
}

Code IndexPrinter::printSum(const Expr& expr) {
  std::vector<Expr::Term> terms = expr.terms();
  // Large strides first, as addresses are written, and what is subtracted last.
  std::ranges::stable_sort(terms, std::greater(), &Expr::Term::coefficient);
  std::string text;
  for (const Expr::Term& term : terms) {
    append(text, term.coefficient, join(term.monomial.factors(), " * ", [&](const Expr& atom) {
             return print(atom).within(Prefix);
           }));
  }
  if (expr.offset() != 0 || terms.empty()) append(text, expr.offset(), "");
  if (terms.empty()) return {text, expr.offset() < 0 ? Prefix : Atom};
  return {text, terms.size() == 1 && expr.offset() == 0 ? Product : Sum};
}

Code IndexPrinter::printAtom(const Expr& atom) {
  if (atom.kind() == Expr::Kind::Min) return call(Helper::Extremes, "minOf", atom);
  if (atom.kind() == Expr::Kind::Max) return call(Helper::Extremes, "maxOf", atom);
  return printDivision(atom);
}

Code IndexPrinter::printDivision(const Expr& atom) {
  const bool is_quotient = atom.kind() == Expr::Kind::FloorDiv;
  const Expr& dividend = atom.operands()[0];
  const auto divisor = static_cast<uint64_t>(atom.operands()[1].asConstant().value_or(0));
  if (std::has_single_bit(divisor)) {  // shifts and masks round down whatever the sign
    const std::string left = print(dividend).within(Atom);
    if (is_quotient) return {str(left, " >> ", std::countr_zero(divisor)), Other};
    return {str(left, " & ", divisor - 1), Other};
  }
  if (dividend.plainlyNonNegative()) {
    const Expr& by = atom.operands()[1];
    if (index_type_ == DataType::Int32 && !wide_ && dividend.varies() && !by.varies() &&
        !by.asConstant() && by.plainlyNonNegative())
      return multiplyByInverse(atom);
    return call(Helper::UnsignedDivision, is_quotient ? "udiv" : "umod", atom);
  }
  return call(Helper::FloorDivision, is_quotient ? "floorDiv" : "floorMod", atom);
}

Code IndexPrinter::multiplyByInverse(const Expr& atom) {
  const Expr inverse = floorDiv((int64_t{1} << 62) - 1, atom.operands()[1]);
  auto known = std::ranges::find(inverses_, inverse, &std::pair<std::string, Expr>::second);
  if (known == inverses_.end())
    known = inverses_.emplace(known, str("inverse", inverses_.size()), inverse);
  const std::string name = known->first;
  writer_.prelude.use(Helper::FastDivision);
  const Code dividend = print(atom.operands()[0]);
  const std::string quotient = str("divideBy(", dividend.text, ", ", name, ")");
  if (atom.kind() == Expr::Kind::FloorDiv) return {quotient};
  return {
      str(dividend.within(Sum), " - ", quotient, " * ", print(atom.operands()[1]).within(Prefix)),
      Sum};
}

Code IndexPrinter::call(Helper helper, const char* function, const Expr& atom) {
  writer_.prelude.use(helper);
  const auto text = [&](const Expr& operand) { return print(operand).text; };
  return {str(function, "<", type(), ">(", join(atom.operands(), ", ", text), ")")};
}

Code IndexPrinter::print(const Guard& guard) {
  if (guard.empty()) return {"true"};
  const auto text = [&](const Condition& condition) {
    const Comparison comparison = asComparison(condition);
    const std::string left = print(comparison.left).within(Sum);
    return str(left, " ", comparison.relation, " ", print(comparison.right).within(Sum));
  };
  return {join(guard, " && ", text), Other};
}

}  // namespace fusewright::codegen
