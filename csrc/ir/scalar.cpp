#include "ir/scalar.h"

#include "base/error.h"

namespace fusewright {

Scalar::Scalar(const Expr& expr) : value_(expr) {
  if (const auto constant = expr.asConstant()) value_ = Number(*constant);
}

DataType Scalar::dtype() const {
  if (const Parameter* parameter = asParameter()) return parameter->dtype;
  const Number* number = asNumber();
  if (number == nullptr || std::holds_alternative<int64_t>(*number)) return DataType::Int64;
  return std::holds_alternative<bool>(*number) ? DataType::Bool : DataType::Double;
}

Scalar::operator Expr() const {
  FW_CHECK(dtype() == DataType::Int64,
           "an extent, a position or a split factor must be an integer, but ", *this, " is a ",
           dtype());
  return asExpr() != nullptr ? *asExpr() : Expr(toInt64(*asNumber()));
}

std::string toString(const Scalar& scalar) {
  if (const Parameter* parameter = scalar.asParameter()) return str("s", parameter->id);
  return scalar.asExpr() != nullptr ? toString(*scalar.asExpr()) : toString(*scalar.asNumber());
}

}  // namespace fusewright
