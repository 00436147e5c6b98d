// Elementwise operations. Shapes broadcast and types promote as in PyTorch.
#pragma once

#include <optional>
#include <type_traits>
#include <vector>

#include "ir/fusion.h"

namespace fusewright {

// A tensor, a scalar or a plain number.
class Val {
 public:
  Val(TensorView* tensor);
  template <class T>
    requires(!std::is_pointer_v<T> && std::is_constructible_v<Scalar, T>)
  Val(const T& scalar) : scalar_(scalar) {}

  TensorView* tensor() const { return tensor_; }  // null for a scalar
  const Scalar& scalar() const { return scalar_; }
  DataType dtype() const { return tensor_ != nullptr ? tensor_->dtype() : scalar_.dtype(); }

 private:
  TensorView* tensor_ = nullptr;
  Scalar scalar_ = 0;
};

// With scalars alone, the result has rank 0.
TensorView* pointwise(Opcode opcode, const std::vector<Val>& operands);

// One function for each row of base/opcodes.inc: neg(a), add(a, b), where(condition, a, b), ...
// At least one argument must be a tensor or a Scalar, so that exp(1.0) is still the C library's.
template <class... Ts>
concept GraphOperands =
    (std::is_constructible_v<Val, Ts> && ...) && !(std::is_arithmetic_v<Ts> && ...);

#define FW_OPCODE(Op, name, arity, ...)                        \
  template <class... Ts>                                       \
    requires(sizeof...(Ts) == (arity) && GraphOperands<Ts...>) \
  TensorView* name(const Ts&... operands) {                    \
    return pointwise(Opcode::Op, {Val(operands)...});          \
  }
#include "base/opcodes.inc"

// A copy.
TensorView* set(TensorView* x);

TensorView* castOp(DataType dtype, TensorView* x);

TensorView* square(TensorView* x);
TensorView* frac(TensorView* x);
TensorView* isfinite(TensorView* x);
TensorView* clamp(TensorView* x, const Val& low, const Val& high);
TensorView* lerp(TensorView* start, TensorView* end, const Val& weight);
// Unlike maximum and minimum, these give NaN only where both operands are NaN.
TensorView* fmax(TensorView* a, TensorView* b);
TensorView* fmin(TensorView* a, TensorView* b);
// By default an infinity becomes the type's finite number of greatest magnitude.
TensorView* nanToNum(TensorView* x, double nan = 0, std::optional<double> positive = std::nullopt,
                     std::optional<double> negative = std::nullopt);
// 0 below zero, `at_zero` at it and 1 above.
TensorView* heaviside(TensorView* x, const Val& at_zero);
// log(exp(a) + exp(b)), with no overflow.
TensorView* logaddexp(TensorView* a, TensorView* b);
// a * log(b), but 0 where a is 0 and b is not NaN.
TensorView* xlogy(TensorView* a, TensorView* b);
// The inverse of sigmoid.
TensorView* logit(TensorView* x);
// sin(pi x) / (pi x)
TensorView* sinc(TensorView* x);
TensorView* lcm(TensorView* a, TensorView* b);
// x * 2^exponent
TensorView* ldexp(TensorView* x, TensorView* exponent);
struct FrexpResult {
  TensorView* mantissa;  // of a magnitude in [0.5, 1), unless x is zero or not finite
  TensorView* exponent;  // int32
};
FrexpResult frexp(TensorView* x);
TensorView* logicalNot(TensorView* x);
TensorView* logicalAnd(TensorView* a, TensorView* b);
TensorView* logicalOr(TensorView* a, TensorView* b);
TensorView* logicalXor(TensorView* a, TensorView* b);

}  // namespace fusewright
