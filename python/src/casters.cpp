#include "casters.h"

#include <array>

namespace fusewright::python {
namespace {

// In the order of DataType.
constexpr std::array kTorchNames = {
    "bool",     "uint8",   "int8",    "int16",         "int32",       "int64",         "float16",
    "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"};

template <class T>
const T* unbox(nb::handle object) {
  Box<T>* box = nullptr;
  return nb::try_cast(object, box, false) && box != nullptr ? &box->value : nullptr;
}

}  // namespace

std::optional<Number> numberFrom(nb::handle object) {
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (PyLong_Check(object.ptr())) {
    int overflow = 0;
    const int64_t integer = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    if (overflow == 0) return integer;
  }
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  return std::nullopt;
}

std::optional<Scalar> scalarFrom(nb::handle object) {
  if (const std::optional<Number> number = numberFrom(object)) return Scalar(*number);
  if (const Expr* expr = unbox<Expr>(object); expr != nullptr && !expr->varies())
    return Scalar(*expr);
  if (const Scalar* scalar = unbox<Scalar>(object)) return *scalar;
  return std::nullopt;
}

std::optional<Expr> exprFrom(nb::handle object) {
  const std::optional<Scalar> scalar = scalarFrom(object);
  if (!scalar || scalar->dtype() != DataType::Int64) return std::nullopt;
  return scalar->operator Expr();
}

std::optional<AnyExpr> anyExprFrom(nb::handle object) {
  if (const Expr* expr = unbox<Expr>(object)) return AnyExpr{*expr};
  if (const std::optional<Expr> expr = exprFrom(object)) return AnyExpr{*expr};
  return std::nullopt;
}

std::optional<Val> valFrom(nb::handle object) {
  TensorView* tensor = nullptr;
  if (nb::try_cast(object, tensor, false)) return Val(tensor);
  if (const std::optional<Scalar> scalar = scalarFrom(object)) return Val(*scalar);
  return std::nullopt;
}

// By name, so that PyTorch need not be imported.
std::optional<AnyDataType> dataTypeFrom(nb::handle object) {
  DataType type{};
  if (nb::try_cast(object, type, false)) return AnyDataType{type};
  try {
    if (!std::string_view(nb::inst_name(object).c_str()).ends_with("dtype")) return std::nullopt;
    const std::string name = nb::repr(object).c_str();
    for (size_t i = 0; i < kTorchNames.size(); ++i) {
      if (name == str("torch.", kTorchNames[i])) return AnyDataType{static_cast<DataType>(i)};
    }
  } catch (const nb::python_error&) {
    return std::nullopt;
  }
  return std::nullopt;
}

const char* torchNameOf(DataType type) { return kTorchNames.at(static_cast<size_t>(type)); }

}  // namespace fusewright::python
