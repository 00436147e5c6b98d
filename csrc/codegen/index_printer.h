// Prints index expressions and guards, in the arithmetic of the kernel's `Index` type.
#pragma once

#include <string>
#include <unordered_map>

#include "codegen/writer.h"
#include "symbolic/condition.h"

namespace fusewright::codegen {

class IndexPrinter {
 public:
  explicit IndexPrinter(Writer& writer) : writer_(writer) {}

  // These may first write temporaries, which are safe to compute where a guard fails.
  Code print(const Expr& expr);
  Code print(const Guard& guard);

  // Makes a symbol print as `name`, and returns what it printed as until now.
  std::string rename(const Expr& symbol, std::string name);
  // Call it where the temporaries so far may go out of scope.
  void forgetTemporaries() { atoms_.clear(); }

 private:
  std::string nameOf(const Expr& symbol) const;
  Code printSum(const Expr& expr);
  Code printAtom(const Expr& atom);
  Code printDivision(const Expr& atom);
  Code call(Helper helper, const char* function, const Expr& atom);

  Writer& writer_;
  std::unordered_map<Expr, std::string> names_;
  std::unordered_map<Expr, Code> atoms_;
};

}  // namespace fusewright::codegen
