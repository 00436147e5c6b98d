// Index expressions at many points at once, for the reference evaluator.
#pragma once

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <vector>

#include "base/arithmetic.h"
#include "base/tensor.h"
#include "ir/operation.h"
#include "simulator/cells.h"

namespace fusewright::sim {

using Column = std::vector<Cell>;

// A run of points of an iteration space, in row-major order, at all of which an expression is
// evaluated at once.
class Points {
 public:
  static constexpr int64_t kMaxCount = 2048;

  Points(const Shape& extents, int64_t first, size_t count, const Bindings& bindings)
      : first_(first), count_(count), bindings_(bindings) {
    int64_t stride = 1;
    for (size_t axis = extents.size(); axis-- > 0; stride *= extents[axis]) {
      Column& column = symbols_[coordinate(axis)] = Column(count);
      int64_t value = first / stride % extents[axis];
      int64_t repeats = first % stride;
      for (Cell& cell : column) {
        cell = value;
        if (++repeats < stride) continue;
        repeats = 0;
        if (++value == extents[axis]) value = 0;
      }
    }
  }

  int64_t first() const { return first_; }
  size_t count() const { return count_; }
  void bind(const Expr& symbol, Column values) { symbols_[symbol] = std::move(values); }

  Column valuesOf(const Expr& expr) const {
    if (!expr.varies()) return Column(count_, evaluate(expr, bindings_));
    switch (expr.kind()) {
      case Expr::Kind::Sum: {
        Column total(count_, expr.offset());
        for (const Expr::Term& term : expr.terms()) {
          const Column values = valuesOf(term.monomial);
          for (size_t i = 0; i < count_; ++i) total[i] += term.coefficient * values[i];
        }
        return total;
      }
      case Expr::Kind::Product: return fold(expr, std::multiplies());
      case Expr::Kind::FloorDiv: return fold(expr, [](Cell a, Cell b) { return floorDiv(a, b); });
      case Expr::Kind::Mod: return fold(expr, [](Cell a, Cell b) { return floorMod(a, b); });
      case Expr::Kind::Min: return fold(expr, [](Cell a, Cell b) { return std::min(a, b); });
      case Expr::Kind::Max: return fold(expr, [](Cell a, Cell b) { return std::max(a, b); });
      default: return symbols_.at(expr);
    }
  }

 private:
  template <class Function>
  Column fold(const Expr& expr, Function function) const {
    Column total = valuesOf(expr.operands()[0]);
    for (size_t i = 1; i < expr.operands().size(); ++i) {
      std::ranges::transform(total, valuesOf(expr.operands()[i]), total.begin(), function);
    }
    return total;
  }

  int64_t first_;
  size_t count_;
  const Bindings& bindings_;
  std::unordered_map<Expr, Column> symbols_;
};

}  // namespace fusewright::sim
