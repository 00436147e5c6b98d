// The interned representation behind Expr.
#pragma once

#include "symbolic/expr.h"

namespace fusewright {

struct Expr::Node {
  Kind kind = Kind::Constant;
  Role role = Role::Size;
  int64_t value = 0;  // a constant, or a sum's offset
  std::string name;
  std::vector<Expr> operands;
  std::vector<int64_t> coefficients;  // of a sum's operands

  // Derived when the node is interned.
  size_t hash = 0;
  uint64_t symbol_bits = 0;  // a Bloom filter of the symbols below
  int64_t written_out = 1;   // nodes, with each shared one counted every time
  int depth = 0;
  bool varies = false;
  bool non_negative = false;
};

struct ExprBuilder {
  // The one live expression with this structure. A node goes when its last user does.
  static Expr intern(Expr::Node node);
  static const Expr::Node& nodeOf(const Expr& expr) { return *expr.node_; }
};

}  // namespace fusewright
