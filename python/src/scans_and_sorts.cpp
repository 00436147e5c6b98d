// ops/scan.h and sort.h
#include "module.h"

namespace fusewright::python {
namespace {

std::tuple<TensorView*, TensorView*> asTuple(const ValuesAndIndices& result) {
  return {result.values, result.indices};
}

Tensors scanByCallable(const Tensors& tuple, int64_t axis,
                       const nb::typed<nb::callable, Tensors(Tensors, Tensors)>& merge,
                       const std::vector<Scalar>& identity) {
  std::vector<Number> numbers;
  for (const Scalar& each : identity) {
    FW_CHECK(each.asNumber() != nullptr, "associative_scan: the identity must be numbers");
    numbers.push_back(*each.asNumber());
  }
  const auto call = [&](const Tensors& earlier, const Tensors& later) {
    const nb::object returned = merge(earlier, later);
    Tensors results;
    FW_CHECK(nb::try_cast(returned, results),
             "associative_scan: the merge must return a list of tensors, but returned ",
             nb::repr(returned).c_str());
    return results;
  };
  // Python owns it, since the callable may keep its tensors.
  const nb::object scratch = nb::type<Fusion>()();
  return associativeScan(tuple, axis, call, numbers, nb::cast<Fusion*>(scratch));
}

}  // namespace

void bindScansAndSorts(nb::module_& m) {
  m.def("cumsum", &cumsum, "x"_a, "axis"_a);
  m.def("cumprod", &cumprod, "x"_a, "axis"_a);
  m.def("logcumsumexp", &logcumsumexp, "x"_a, "axis"_a);
  m.def(
      "cummax", [](TensorView* x, int64_t axis) { return asTuple(cummax(x, axis)); }, "x"_a,
      "axis"_a);
  m.def(
      "cummin", [](TensorView* x, int64_t axis) { return asTuple(cummin(x, axis)); }, "x"_a,
      "axis"_a);
  m.def("associative_scan", &scanByCallable, "tensors"_a, "axis"_a, "merge"_a,
        "identity"_a = std::vector<Scalar>{},
        "`merge(earlier, later)` takes two lists of tensors of rank 0, and gives one.");
  m.def(
      "sort",
      [](TensorView* x, int64_t axis, bool descending, bool with_indices) {
        return asTuple(sort(x, axis, {descending, with_indices}));
      },
      "x"_a, "axis"_a, "descending"_a = false, "with_indices"_a = true,
      "The values and their indices, which are None without `with_indices`.");
  m.def("argsort", &argsort, "x"_a, "axis"_a, "descending"_a = false);
  m.def(
      "topk",
      [](TensorView* x, int64_t k, int64_t axis, bool descending, bool with_indices) {
        return asTuple(topk(x, k, axis, {descending, with_indices}));
      },
      "x"_a, "k"_a, "axis"_a, "descending"_a = true, "with_indices"_a = true);
  m.def(
      "longest_sort_in_block",
      [](AnyDataType dtype, bool with_indices) { return longestSortInBlock(dtype, with_indices); },
      "dtype"_a, "with_indices"_a);
}

}  // namespace fusewright::python
