// Expr and Scalar.
#include <absl/strings/ascii.h>

#include <algorithm>

#include "module.h"

namespace fusewright::python {
namespace {

// The name reaches generated CUDA. No keyword, and no name of the compiler's, ends in "_".
Expr userSymbol(const std::string& name, bool is_signed) {
  const auto fits = [](unsigned char c) { return absl::ascii_isalnum(c) || c == '_'; };
  FW_CHECK(!name.empty() && absl::ascii_isalpha(name[0]) && std::ranges::all_of(name, fits),
           "a symbol's name is a letter, then letters, digits and underscores, but got '", name,
           "'");
  return Expr::symbol(name + (is_signed ? "_signed_" : "_"),
                      is_signed ? Expr::Role::Integer : Expr::Role::Size);
}

Expr divisor(const Expr& expr) {
  FW_CHECK(expr.asConstant().value_or(1) > 0, "a divisor must be positive, but is ", expr);
  return expr;
}

// An integer Scalar computes as the Expr that it stands for.
template <class T>
void defineArithmetic(nb::class_<Box<T>>& type) {
  using Binary = Expr (*)(const Expr&, const Expr&);
  const auto define = [&](const char* name, const char* reflected, Binary apply) {
    type.def(
        name, [apply](const Box<T>& a, const AnyExpr& b) { return apply(a.value, b.value); },
        nb::is_operator());
    type.def(
        reflected, [apply](const Box<T>& b, const AnyExpr& a) { return apply(a.value, b.value); },
        nb::is_operator());
  };
  define("__add__", "__radd__", [](const Expr& a, const Expr& b) { return a + b; });
  define("__sub__", "__rsub__", [](const Expr& a, const Expr& b) { return a - b; });
  define("__mul__", "__rmul__", [](const Expr& a, const Expr& b) { return a * b; });
  define("__floordiv__", "__rfloordiv__",
         [](const Expr& a, const Expr& b) { return floorDiv(a, divisor(b)); });
  define("__mod__", "__rmod__",
         [](const Expr& a, const Expr& b) { return floorMod(a, divisor(b)); });
  type.def("__neg__", [](const Box<T>& a) {
    const Expr expr = a.value;
    return -expr;
  });
  type.def("__repr__", [](const Box<T>& a) { return toString(a.value); });
}

}  // namespace

void bindScalars(nb::module_& m) {
  nb::class_<Box<Expr>> expr(m, "Expr", "An integer expression of sizes. `==` compares forms.");
  nb::class_<Box<Scalar>> scalar(m, "Scalar", "A constant, an Expr, or an input that is a number.");

  expr.def(nb::init<Expr>(), "value"_a)
      .def_static("symbol", &userSymbol, "name"_a, "signed"_a = false,
                  "A size, never negative unless `signed`. Symbols of one name are equal.")
      .def_prop_ro("constant", [](const Box<Expr>& a) { return a.value.asConstant(); })
      .def(
          "__eq__", [](const Box<Expr>& a, const AnyExpr& b) { return a.value == b.value; },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__",
           [](const Box<Expr>& a) {
             const std::optional<int64_t> constant = a.value.asConstant();
             return constant ? nb::hash(nb::int_(*constant))
                             : static_cast<Py_hash_t>(a.value.hash() >> 1);
           })
      .def("__bool__", [](const Box<Expr>& a) {
        FW_CHECK(a.value.asConstant(), "whether ", a.value, " is zero is not known until a run");
        return a.value != 0;
      });
  defineArithmetic(expr);

  scalar.def(nb::init<Scalar>(), "value"_a)
      .def_prop_ro("dtype", [](const Box<Scalar>& a) { return a.value.dtype(); })
      .def_prop_ro("expr", [](const Box<Scalar>& a) { return a.value.operator Expr(); })
      .def("__bool__", [](const Box<Scalar>& a) {
        FW_CHECK(a.value.asNumber(), "whether ", a.value, " is zero is not known until a run");
        return toDouble(*a.value.asNumber()) != 0;
      });
  defineArithmetic(scalar);

  m.def(
      "coordinate", [](size_t axis) { return coordinate(axis); }, "axis"_a,
      "The position on an axis, for the `start` of split_aligned only.");
  m.def("min_of", &minOf, "a"_a, "b"_a);
  m.def("max_of", &maxOf, "a"_a, "b"_a);
  m.def(
      "ceil_div", [](const Expr& a, const Expr& b) { return ceilDiv(a, divisor(b)); }, "a"_a,
      "b"_a);
}

}  // namespace fusewright::python
