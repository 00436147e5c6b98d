// How the library's types cross to Python. Every file of the module includes this, so that all
// agree.
#pragma once

#include <fusewright.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace fusewright::python {

namespace nb = nanobind;
using namespace nb::literals;

// The Python class of a type whose parameters also accept other things.
template <class T>
struct Box {
  T value;
};

// A parameter that takes a DataType or a torch.dtype.
struct AnyDataType {
  DataType value;
  operator DataType() const { return value; }
};

// A parameter that also takes an expression of coordinates, which is no size and no value.
struct AnyExpr {
  Expr value;
};

// A target, or its name.
using AnyTarget = std::variant<Target, std::string>;
inline Target targetOf(const AnyTarget& target) {
  const auto* name = std::get_if<std::string>(&target);
  return name != nullptr ? Target::named(*name) : std::get<Target>(target);
}

using Exprs = std::vector<Expr>;
using Tensors = std::vector<TensorView*>;

// Each is empty if the object is of no type that it accepts. None leaves a Python error set.
std::optional<Number> numberFrom(nb::handle object);
std::optional<Scalar> scalarFrom(nb::handle object);
std::optional<Expr> exprFrom(nb::handle object);
std::optional<AnyExpr> anyExprFrom(nb::handle object);
std::optional<Val> valFrom(nb::handle object);
std::optional<AnyDataType> dataTypeFrom(nb::handle object);

// As PyTorch calls it: "float32".
const char* torchNameOf(DataType type);

template <class T, std::optional<T> (*Convert)(nb::handle)>
struct ConvertingCaster {
  using Value = T;
  template <class>
  using Cast = T;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle object, uint32_t /*flags*/,
                   nb::detail::cleanup_list* /*cleanup*/) noexcept {
    value = Convert(object);
    return value.has_value();
  }
  static nb::handle from_cpp(const T& result, nb::rv_policy /*policy*/,
                             nb::detail::cleanup_list* cleanup) noexcept {
    return nb::detail::make_caster<Box<T>>::from_cpp(Box<T>{result}, nb::rv_policy::move, cleanup);
  }
  explicit operator T() { return *value; }

  std::optional<T> value;
};

}  // namespace fusewright::python

// The two names are those of a parameter and of a result, in signatures and stubs.
#define FW_CASTER(Type, convert, accepted, returned)                                          \
  template <>                                                                                 \
  struct nanobind::detail::type_caster<fusewright::Type>                                      \
      : fusewright::python::ConvertingCaster<fusewright::Type, fusewright::python::convert> { \
    static constexpr auto Name = io_name(accepted, returned);                                 \
  }

FW_CASTER(Expr, exprFrom, "Expr | Scalar | int", "Expr");
FW_CASTER(python::AnyExpr, anyExprFrom, "Expr | Scalar | int", "Expr");
FW_CASTER(Scalar, scalarFrom, "Scalar | Expr | float", "Scalar");
FW_CASTER(Val, valFrom, "TensorView | Scalar | Expr | float", "TensorView");
FW_CASTER(python::AnyDataType, dataTypeFrom, "DataType | torch.dtype", "DataType");

// A tensor belongs to its fusion, so its Python object keeps the fusion's alive.
template <>
struct nanobind::detail::type_caster<fusewright::TensorView>
    : type_caster_base<fusewright::TensorView> {
  // Within a list, nanobind would make None a null pointer.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): casters are matched statically
  bool from_python(handle object, uint32_t flags, cleanup_list* cleanup) noexcept {
    return !object.is_none() && type_caster_base::from_python(object, flags, cleanup);
  }
  static handle from_cpp(const fusewright::TensorView* tensor, rv_policy /*policy*/,
                         cleanup_list* cleanup) noexcept {
    if (tensor == nullptr) return none().release();
    const handle result = type_caster_base::from_cpp(tensor, rv_policy::reference, cleanup);
    if (result.is_valid()) keep_alive_obj(result, find(tensor->fusion()));
    return result;
  }
};
