// Integer expressions for extents, indices and addresses.
//
// They are interned and kept as canonical polynomials over atoms (symbols, quotients, remainders,
// minima and maxima), so `==` compares a pointer and `a + b - a` is `b`. Constructors apply only
// rules that always hold; rules that need ranges are in facts.h.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace fusewright {

class Expr {
 public:
  enum class Kind : uint8_t { Constant, Symbol, FloorDiv, Mod, Min, Max, Product, Sum };
  enum class Role : uint8_t {
    Size,     // known at launch, never negative
    Integer,  // known at launch, of either sign
    Index,    // varies within the kernel, never negative
  };
  struct Term;
  struct Node;

  Expr();  // zero
  template <std::integral T>
  Expr(T value) : Expr(constant(static_cast<int64_t>(value))) {}
  // Symbols of equal name and role are equal. The name is valid in CUDA.
  static Expr symbol(std::string name, Role role);

  Kind kind() const;
  bool isDivision() const { return kind() == Kind::FloorDiv || kind() == Kind::Mod; }
  std::optional<int64_t> asConstant() const;
  const std::string& name() const;  // of a symbol
  // Two for FloorDiv, Mod, Min and Max; a Product's atoms; a Sum's monomials.
  const std::vector<Expr>& operands() const;

  // Any expression, seen as offset() + sum of coefficient * monomial.
  int64_t offset() const;
  std::vector<Term> terms() const;
  // A monomial's atoms.
  std::vector<Expr> factors() const;

  bool varies() const;              // holds an Index symbol
  bool plainlyNonNegative() const;  // by its form alone
  bool contains(const Expr& part) const;
  size_t hash() const;

  bool operator==(const Expr& other) const { return node_ == other.node_; }
  // An arbitrary order that is the same in every process.
  static bool before(const Expr& a, const Expr& b);

 private:
  friend struct ExprBuilder;
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  static Expr constant(int64_t value);

  std::shared_ptr<const Node> node_;
};

struct Expr::Term {
  int64_t coefficient;
  Expr monomial;
};

}  // namespace fusewright

template <>
struct std::hash<fusewright::Expr> {
  size_t operator()(const fusewright::Expr& expr) const { return expr.hash(); }
};

namespace fusewright {

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
// Divisors are never negative; see base/arithmetic.h for zero.
Expr floorDiv(const Expr& a, const Expr& b);
Expr floorMod(const Expr& a, const Expr& b);
Expr ceilDiv(const Expr& a, const Expr& b);
Expr roundUp(const Expr& a, const Expr& multiple);
Expr minOf(const Expr& a, const Expr& b);
Expr maxOf(const Expr& a, const Expr& b);
Expr productOf(const std::vector<Expr>& factors);
Expr sumOf(std::vector<Expr::Term> terms, int64_t offset = 0);

// dividend == quotient * divisor + rest, where `rest` has the terms that the divisor does not
// divide.
struct Quotient {
  Expr quotient;
  Expr rest;
};
Quotient divideTerms(const Expr& dividend, const Expr& divisor);

// The same operation on other operands.
Expr withOperands(const Expr& expr, const std::vector<Expr>& operands);

// Replaces atoms, all at once.
using Substitution = std::unordered_map<Expr, Expr>;
Expr substitute(const Expr& expr, const Substitution& replacements);

// Each distinct symbol, in a fixed order.
std::vector<Expr> symbolsOf(const Expr& expr);

using Bindings = std::unordered_map<Expr, int64_t>;
// Empty if a symbol has no value. Throws if the result does not fit in 64 bits.
std::optional<int64_t> tryEvaluate(const Expr& expr, const Bindings& bindings);
int64_t evaluate(const Expr& expr, const Bindings& bindings);

// Here `/` and `%` round down.
std::string toString(const Expr& expr);

}  // namespace fusewright
