#include "ir/signature.h"

#include <algorithm>

#include "base/error.h"
#include "machine/target.h"

namespace fusewright {
namespace {

// What binding needs of an argument.
struct Layout {
  Shape sizes;
  Shape strides;
  int64_t symbol = 0;
};

std::string nameOf(const Signature& signature, size_t input) {
  return str("argument ", input, " (", signature.inputs[input].name, ")");
}

void checkCount(const Signature& signature, size_t count) {
  FW_CHECK(count == signature.inputs.size(), "the fusion takes ", signature.inputs.size(),
           signature.inputs.size() == 1 ? " argument" : " arguments", ", but got ", count);
}

// Strides that address nothing become contiguous ones, so that they never force a new kernel.
Shape canonicalStrides(const Layout& layout) {
  const bool is_empty = std::ranges::count(layout.sizes, 0) > 0;
  Shape strides = layout.strides;
  int64_t packed = 1;
  for (size_t axis = strides.size(); axis-- > 0;) {
    if (is_empty || layout.sizes[axis] == 1) strides[axis] = packed;
    packed = strides[axis] * layout.sizes[axis];
  }
  return strides;
}

void bindNewSymbols(const std::vector<Expr>& exprs, const Shape& values, Bindings& bindings) {
  for (size_t i = 0; i < exprs.size(); ++i) {
    if (exprs[i].kind() == Expr::Kind::Symbol) bindings.emplace(exprs[i], values[i]);
  }
}

Bindings bindLayouts(const Signature& signature, const std::vector<Layout>& layouts) {
  Bindings bindings = signature.launch_extents;
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Signature::Input& input = signature.inputs[i];
    FW_CHECK(layouts[i].sizes.size() == input.sizes.size(), nameOf(signature, i),
             " must have rank ", input.sizes.size(), ", but has rank ", layouts[i].sizes.size());
    bindNewSymbols(input.sizes, layouts[i].sizes, bindings);
    if (input.symbol) bindings.emplace(*input.symbol, layouts[i].symbol);
  }
  for (const Expr& division : signature.divisions) {
    // An empty tensor may be divided into no parts. A stride has no value yet.
    const int64_t dividend = tryEvaluate(division.operands()[0], bindings).value_or(0);
    FW_CHECK(dividend <= 0 || tryEvaluate(division.operands()[1], bindings) != 0, "the size ",
             division, " divides ", dividend, " by zero");
  }
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Shape expected = evaluate(signature.inputs[i].sizes, bindings);
    FW_CHECK(layouts[i].sizes == expected, nameOf(signature, i), " must have sizes ", expected,
             ", but has ", layouts[i].sizes);
  }
  for (const auto& [left, right, is_equality, what] : signature.requirements) {
    const int64_t a = evaluate(left, bindings);
    const int64_t b = evaluate(right, bindings);
    FW_CHECK(
        is_equality ? a == b : a <= b, what, ", but got ", a, " and ", b,
        is_equality && (a == 1 || b == 1)
            ? "; an axis broadcasts only if it is 1 in the graph, as in makeConcreteTensor({-1, 1})"
            : "");
  }
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Layout& layout = layouts[i];
    const Shape strides = canonicalStrides(layout);
    bindNewSymbols(signature.inputs[i].strides, strides, bindings);
    if (std::ranges::count(layout.sizes, 0) > 0) continue;
    const Shape expected = evaluate(signature.inputs[i].strides, bindings);
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      FW_CHECK(layout.sizes[axis] == 1 || strides[axis] == expected[axis], nameOf(signature, i),
               " must have strides ", expected, ", but has ", layout.strides,
               "; makeSymbolicTensor and makeConcreteTensor take any strides");
    }
  }
  return bindings;
}

// Conservative: true also for some layouts that interleave without meeting.
bool mayOverlapItself(const Shape& sizes, const Shape& strides) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return false;
    if (sizes[axis] > 1) axes.emplace_back(strides[axis], sizes[axis]);
  }
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

void checkOutputs(const Signature& signature, const Arguments& arguments,
                  const Bindings& bindings) {
  const auto checkWritten = [](const Tensor& layout, const auto& name) {
    FW_CHECK(!mayOverlapItself(layout.sizes(), layout.strides()), name(),
             " is written, but its elements overlap: it has sizes ", layout.sizes(),
             " and strides ", layout.strides());
  };
  for (const Signature::Output& output : signature.outputs) {
    const Shape sizes = evaluate(output.sizes, bindings);
    const Shape strides = evaluate(output.strides, bindings);
    const Tensor layout(nullptr, output.dtype, sizes, strides);  // throws if it is too large
    checkWritten(layout, [&] {
      return output.updates ? nameOf(signature, *output.updates) : "output " + output.name;
    });
  }
  for (const size_t input : signature.scattered)
    checkWritten(arguments[input].tensor(), [&] { return nameOf(signature, input); });
  for (const size_t changed : signature.changedInputs()) {
    const Tensor& target = arguments[changed].tensor();
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (i == changed || !arguments[i].isTensor()) continue;
      const int64_t shared = commonBytes(target, arguments[i].tensor());
      FW_CHECK(shared == 0, nameOf(signature, changed), " is updated in place, but overlaps ",
               nameOf(signature, i), " by ", shared, " bytes; pass a copy of one of them");
    }
  }
}

Layout layoutOf(const Signature& signature, size_t index, const Argument& argument) {
  const Signature::Input& input = signature.inputs[index];
  if (!input.is_tensor) {
    FW_CHECK(!argument.isTensor(), nameOf(signature, index),
             " must be a number, but is the tensor ", argument.tensor());
    FW_CHECK(isFloating(input.dtype) || !std::holds_alternative<double>(argument.number()),
             nameOf(signature, index), " must be of type ", input.dtype, ", but is the real ",
             argument.number());
    const int64_t value = toInt64(argument.number());
    FW_CHECK(value >= 0 || !input.symbol || !input.symbol->plainlyNonNegative(),
             nameOf(signature, index), " is a size, but is ", value);
    return {.symbol = value};
  }
  FW_CHECK(argument.isTensor(), nameOf(signature, index), " must be a tensor, but is the number ",
           argument.number());
  const Tensor& tensor = argument.tensor();
  FW_CHECK(tensor.dtype() == input.dtype, nameOf(signature, index), " must be of type ",
           input.dtype, ", but is ", tensor.dtype());
  const auto misalignment =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data()) % kMaxVectorBytes);
  FW_CHECK(misalignment % sizeOf(input.dtype) == 0, nameOf(signature, index),
           " is not aligned to its ", sizeOf(input.dtype), "-byte elements");
  return {tensor.sizes(), tensor.strides(), misalignment};
}

}  // namespace

std::vector<size_t> Signature::changedInputs() const {
  std::vector<size_t> changed = overwritten;
  for (const Output& output : outputs) {
    if (output.updates) changed.push_back(*output.updates);
  }
  for (const size_t input : scattered) {
    if (std::ranges::count(changed, input) == 0) changed.push_back(input);
  }
  return changed;
}

Bindings bindArguments(const Signature& signature, const Arguments& arguments) {
  checkCount(signature, arguments.size());
  std::vector<Layout> layouts;
  layouts.reserve(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i)
    layouts.push_back(layoutOf(signature, i, arguments[i]));
  Bindings bindings = bindLayouts(signature, layouts);
  checkOutputs(signature, arguments, bindings);
  return bindings;
}

Bindings bindSizes(const Signature& signature, const std::vector<Shape>& sizes) {
  checkCount(signature, sizes.size());
  std::vector<Layout> layouts;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Signature::Input& input = signature.inputs[i];
    if (input.is_tensor) {
      const Tensor shaped(nullptr, input.dtype, sizes[i], contiguousStrides(sizes[i]));
      layouts.push_back({shaped.sizes(), shaped.strides()});
    } else {
      FW_CHECK(!input.symbol || sizes[i].size() == 1, nameOf(signature, i),
               " is an integer, so give it as {value}");
      layouts.push_back({.symbol = input.symbol ? sizes[i][0] : 0});
    }
  }
  return bindLayouts(signature, layouts);
}

Shape evaluate(const std::vector<Expr>& exprs, const Bindings& bindings) {
  Shape values;
  values.reserve(exprs.size());
  for (const Expr& expr : exprs) values.push_back(evaluate(expr, bindings));
  return values;
}

}  // namespace fusewright
