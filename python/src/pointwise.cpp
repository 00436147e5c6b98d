// ops/pointwise.h
#include <absl/strings/ascii.h>

#include "module.h"

namespace fusewright::python {
namespace {

constexpr std::array kOpcodes = {
#define FW_OPCODE(Op, ...) Opcode::Op,
#include "base/opcodes.inc"
};

std::string snakeCase(std::string_view name) {
  std::string result;
  for (const char c : name) {
    if (absl::ascii_isupper(c)) result += '_';
    result += absl::ascii_tolower(c);
  }
  return result;
}

void bindOpcode(nb::module_& m, Opcode op) {
  const std::string name = snakeCase(info(op).name);
  if (info(op).arity == 1) {
    m.def(name.c_str(), [op](const Val& a) { return pointwise(op, {a}); }, "a"_a);
  } else if (info(op).arity == 2) {
    m.def(
        name.c_str(), [op](const Val& a, const Val& b) { return pointwise(op, {a, b}); }, "a"_a,
        "b"_a);
  } else {
    m.def(
        name.c_str(),
        [op](const Val& a, const Val& b, const Val& c) { return pointwise(op, {a, b, c}); }, "a"_a,
        "b"_a, "c"_a);
  }
}

TensorView* pointwiseByName(const std::string& name, const std::vector<Val>& operands) {
  for (const Opcode opcode : kOpcodes) {
    if (snakeCase(info(opcode).name) == name) return pointwise(opcode, operands);
  }
  throw Error(str("there is no pointwise operation '", name, "'"));
}

}  // namespace

void bindPointwise(nb::module_& m) {
  using Unary = TensorView* (*)(TensorView*);
  using Binary = TensorView* (*)(TensorView*, TensorView*);
  for (const Opcode opcode : kOpcodes) bindOpcode(m, opcode);
  m.def("pointwise", &pointwiseByName, "name"_a, "operands"_a);
  m.def("set", &set, "x"_a);
  m.def(
      "cast_op", [](AnyDataType dtype, TensorView* x) { return castOp(dtype, x); }, "dtype"_a,
      "x"_a);
  m.def("square", &square, "x"_a);
  m.def("frac", &frac, "x"_a);
  m.def("isfinite", Unary{&isfinite}, "x"_a);
  m.def("clamp", &clamp, "x"_a, "low"_a, "high"_a);
  m.def("lerp", &lerp, "start"_a, "end"_a, "weight"_a);
  m.def("fmax", Binary{&fmax}, "a"_a, "b"_a);
  m.def("fmin", Binary{&fmin}, "a"_a, "b"_a);
  m.def("nan_to_num", &nanToNum, "x"_a, "nan"_a = 0.0, "positive"_a = nb::none(),
        "negative"_a = nb::none());
  m.def("heaviside", &heaviside, "x"_a, "at_zero"_a);
  m.def("logaddexp", &logaddexp, "a"_a, "b"_a);
  m.def("xlogy", &xlogy, "a"_a, "b"_a);
  m.def("logit", &logit, "x"_a);
  m.def("sinc", &sinc, "x"_a);
  m.def("lcm", Binary{&lcm}, "a"_a, "b"_a);
  m.def("ldexp", Binary{&ldexp}, "x"_a, "exponent"_a);
  m.def(
      "frexp",
      [](TensorView* x) {
        const auto [mantissa, exponent] = frexp(x);
        return std::tuple(mantissa, exponent);
      },
      "x"_a, "The mantissa and the exponent.");
  m.def("logical_not", &logicalNot, "x"_a);
  m.def("logical_and", &logicalAnd, "a"_a, "b"_a);
  m.def("logical_or", &logicalOr, "a"_a, "b"_a);
  m.def("logical_xor", &logicalXor, "a"_a, "b"_a);
}

}  // namespace fusewright::python
