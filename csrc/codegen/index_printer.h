// Prints index expressions and guards, in the arithmetic of the kernel's `Index` type.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "codegen/writer.h"
#include "ir/signature.h"

namespace fusewright::codegen {

class IndexPrinter {
 public:
  IndexPrinter(Writer& writer, const Signature& signature, DataType index_type);

  // These may first write temporaries, which are safe to compute where a guard fails.
  Code print(const Expr& expr);
  Code print(const Guard& guard);
  // As an int64 value.
  Code printValue(const Expr& expr);

  // These arrive as int64 whatever `Index` is: one that is only a value, such as a seed, may grow
  // with no new check of the index type.
  bool isScalarInput(const Expr& symbol) const { return scalar_inputs_.contains(symbol); }

  // The parameters, by name, through which what it printed divides by multiplying.
  const std::vector<std::pair<std::string, Expr>>& inverses() const { return inverses_; }

  // Makes a symbol print as `name`, and returns what it printed as until now.
  std::string rename(const Expr& symbol, std::string name);
  // Call it where the temporaries so far may go out of scope.
  void forgetTemporaries() { atoms_.clear(); }

 private:
  std::string nameOf(const Expr& symbol) const;
  const char* type() const { return wide_ ? "long long" : "Index"; }
  Code printSymbol(const Expr& symbol) const;
  Code printSum(const Expr& expr);
  Code printAtom(const Expr& atom);
  Code printDivision(const Expr& atom);
  Code multiplyByInverse(const Expr& atom);
  Code call(Helper helper, const char* function, const Expr& atom);

  Writer& writer_;
  DataType index_type_;
  std::vector<std::pair<std::string, Expr>> inverses_;
  std::unordered_set<Expr> scalar_inputs_;
  bool wide_ = false;  // while printing a value that holds a scalar input
  std::unordered_map<Expr, std::string> names_;
  std::unordered_map<Expr, Code> atoms_;
};

}  // namespace fusewright::codegen
