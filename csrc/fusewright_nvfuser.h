// nvFuser's spellings of what Fusewright has under other names. Include it after fusewright.h, and
// write `using namespace nvfuser;`. docs/nvfuser.md lists what still differs.
#pragma once

#include <concepts>
#include <limits>
#include <unordered_set>
#include <vector>

#include "base/error.h"
#include "ir/inlining.h"
#include "ir/propagate.h"
#include "ops/create.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"

namespace fusewright {

using UnaryOpType = Opcode;
using TernaryOpType = Opcode;

struct BinaryOpType {
  using enum Opcode;
  static constexpr Opcode Max = Maximum;
  static constexpr Opcode Min = Minimum;
  static constexpr Opcode LT = Lt;
  static constexpr Opcode LE = Le;
  static constexpr Opcode GT = Gt;
  static constexpr Opcode GE = Ge;
  static constexpr Opcode NE = Ne;
};

inline TensorView* unaryOp(Opcode type, const Val& a) { return pointwise(type, {a}); }
inline TensorView* binaryOp(Opcode type, const Val& a, const Val& b) {
  return pointwise(type, {a, b});
}
inline TensorView* ternaryOp(Opcode type, const Val& a, const Val& b, const Val& c) {
  return pointwise(type, {a, b, c});
}

// `initial` joins the result once, so the operation's identity changes nothing.
inline TensorView* reductionOp(Opcode type, const std::vector<int64_t>& axes, const Scalar& initial,
                               TensorView* x, bool keep_dim = false) {
  const bool is_extreme = type == Opcode::Maximum || type == Opcode::Minimum;
  FW_CHECK(is_extreme || type == Opcode::Add || type == Opcode::Mul,
           "reductionOp takes Add, Mul, Max or Min, but got ", type);
  TensorView* result = type == Opcode::Add       ? sum(x, axes, keep_dim)
                       : type == Opcode::Mul     ? prod(x, axes, keep_dim)
                       : type == Opcode::Maximum ? max(x, axes, keep_dim)
                                                 : min(x, axes, keep_dim);
  if (const Number* number = initial.asNumber()) {
    // The type's lowest finite number is the usual way to write the identity of a maximum.
    const double far = x->dtype() == DataType::Double ? std::numeric_limits<double>::max()
                                                      : std::numeric_limits<float>::max();
    const double value = toDouble(*number);
    const bool is_identity = !is_extreme ? value == (type == Opcode::Mul ? 1 : 0)
                                         : (type == Opcode::Maximum ? -value : value) >= far;
    if (is_identity) return result;
  }
  return pointwise(type, {result, initial});
}

// IrBuilder::create<Val>(2.0) is that number, and IrBuilder::create<Val>(DataType::Double) an
// input.
struct IrBuilder {
  template <std::same_as<Val>>
  static Scalar create(const Scalar& value, DataType /*dtype*/ = DataType::Double) {
    return value;
  }
  template <std::same_as<Val>>
  static Scalar create(DataType dtype) {
    return makeScalar(dtype);
  }
};

struct NamedScalar {
  static Expr getParallelDim(ParallelType type) { return parallelDim(type); }
};

struct TransformPropagator {
  explicit TransformPropagator(TensorView* reference) : reference(reference) {}
  TensorView* reference;
};
using TransformPropagatorWithCheck = TransformPropagator;

struct MaxLogicalDomainInfoSpanningTree {
  explicit MaxLogicalDomainInfoSpanningTree(TensorView* /*reference*/) {}
  static void traverse(const TransformPropagator* propagator) {
    transformAllLike(propagator->reference);
  }
};

namespace scheduler_utils {
using fusewright::parallelizeAllLike;
}

inline void inlineAllAt(TensorView* reference, int64_t position, bool /*best_effort*/) {
  inlineAllAt(reference, position);
}

// Templates, so that a braced list still means a vector.
template <std::same_as<std::unordered_set<TensorView*>> Set>
void inlineSelectedAt(const Set& selected, TensorView* reference, int64_t position,
                      bool best_effort = false) {
  inlineSelectedAt({selected.begin(), selected.end()}, reference, position, best_effort);
}
template <std::same_as<std::unordered_set<TensorView*>> Set>
void inlineMost(const Set& tensors) {
  inlineMost({tensors.begin(), tensors.end()});
}

}  // namespace fusewright

namespace nvfuser {
using namespace fusewright;
}
