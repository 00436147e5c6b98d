// Values as the C++ that gives them back exactly.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/text.h"
#include "ir/operation.h"

namespace fusewright::cpp {

// Any bytes, in printable ASCII.
std::string quoted(std::string_view text);
std::string code(bool flag);
std::string code(int64_t integer);
std::string code(double real);
// An integer is an int64_t, whatever its size.
std::string code(const Number& number);
std::string code(DataType type);
std::string code(MemoryType type);
std::string code(ParallelType type);
std::string code(IterType type);
std::string code(Opcode opcode);
std::string code(Combiner combiner);
std::string code(Transform::Kind kind);
std::string code(Operation::Kind kind);
std::string code(Operation::Role role);
std::string code(const Merge& merge);
std::string code(LibraryReturn use);

template <class Range, class... Format>
std::string braces(const Range& items, const Format&... format) {
  return "{" + join(items, ", ", format...) + "}";
}

// A designated initializer.
class Fields {
 public:
  Fields& add(std::string_view name, const std::string& value) { return addIf(true, name, value); }
  Fields& addIf(bool wanted, std::string_view name, const std::string& value);
  bool empty() const { return fields_.empty(); }
  std::string text(std::string_view separator = ", ") const;

 private:
  std::vector<std::string> fields_;
};

// Prints expressions, with a variable for each symbol.
class Expressions {
 public:
  std::string operator()(const Expr& expr);
  std::string operator()(const std::vector<Expr>& exprs);
  std::string operator()(const Scalar& scalar);
  // Of the variables so far, a line each.
  const std::string& declarations() const { return declarations_; }

 private:
  std::string variableFor(const Expr& symbol);

  std::unordered_map<Expr, std::string> variables_;
  std::string declarations_;
};

}  // namespace fusewright::cpp
