// ops/create.h, movement.h and reduction.h
#include "module.h"

namespace fusewright::python {
namespace {

template <class First>
void bindMaker(nb::module_& m, const char* name, TensorView* (*make)(First, DataType),
               const char* first) {
  m.def(
      name, [make](First shape, AnyDataType dtype) { return make(shape, dtype); }, nb::arg(first),
      "dtype"_a = DataType::Float);
}

void bindCreation(nb::module_& m) {
  bindMaker(m, "make_symbolic_tensor", &makeSymbolicTensor, "rank");
  bindMaker(m, "make_contig_tensor", &makeContigTensor, "rank");
  bindMaker(m, "make_concrete_tensor", &makeConcreteTensor, "sizes");
  bindMaker(m, "make_contig_concrete_tensor", &makeContigConcreteTensor, "sizes");
  bindMaker(m, "zeros", &zeros, "sizes");
  bindMaker(m, "ones", &ones, "sizes");
  m.def("make_scalar", [](AnyDataType dtype) { return makeScalar(dtype); }, "dtype"_a);
  m.def(
      "full",
      [](const Exprs& sizes, const Scalar& value, AnyDataType dtype) {
        return full(sizes, value, dtype);
      },
      "sizes"_a, "value"_a, "dtype"_a = DataType::Float);
  m.def(
      "iota",
      [](const Expr& length, const Scalar& start, const Scalar& step, AnyDataType dtype) {
        return iota(length, start, step, dtype);
      },
      "length"_a, "start"_a = 0, "step"_a = 1, "dtype"_a = DataType::Int64);
  m.def(
      "uniform",
      [](const Exprs& sizes, const Scalar& seed, const Scalar& offset, AnyDataType dtype) {
        return uniform(sizes, seed, offset, dtype);
      },
      "sizes"_a, "seed"_a, "offset"_a, "dtype"_a = DataType::Float);
}

TensorView* sliceByTuples(
    TensorView* x, const std::vector<std::tuple<Expr, std::optional<Expr>, int64_t>>& ranges) {
  std::vector<Slice> slices;
  for (const auto& [start, stop, step] : ranges) slices.push_back({start, stop, step});
  return slice(x, slices);
}

void bindMovement(nb::module_& m) {
  m.def("broadcast", &broadcast, "x"_a, "is_new"_a);
  m.def("unsqueeze", &unsqueeze, "x"_a, "axis"_a);
  m.def("squeeze", &squeeze, "x"_a, "axes"_a);
  m.def("expand", &expand, "x"_a, "sizes"_a);
  m.def("permute", &permute, "x"_a, "order"_a);
  m.def("transpose", &transpose, "x"_a, "a"_a = -2, "b"_a = -1);
  m.def("reshape", &reshape, "x"_a, "sizes"_a);
  m.def("flatten", &flatten, "x"_a, "first"_a = 0, "last"_a = -1);
  m.def("flip", &flip, "x"_a, "axes"_a);
  m.def("as_strided", &asStrided, "x"_a, "sizes"_a, "strides"_a, "offset"_a = 0);
  m.def("slice", &sliceByTuples, "x"_a, "ranges"_a, "A (start, stop, step) for each leading axis.");
  m.def("unfold", &unfold, "x"_a, "axis"_a, "size"_a, "step"_a = 1, "dilation"_a = 1);
  m.def("pad", &pad, "x"_a, "widths"_a, "value"_a = 0);
  m.def("pad_by_edges", &padByEdges, "x"_a, "axis"_a, "before"_a, "after"_a, "reflects"_a = false);
  m.def("cat", &cat, "pieces"_a, "axis"_a);
  m.def("gather", &gather, "x"_a, "axis"_a, "index"_a);
  m.def("index_select", &indexSelect, "x"_a, "axis"_a, "index"_a);
  m.def("index_copy", &indexCopy, "x"_a, "axis"_a, "index"_a, "values"_a,
        "Gives the new value of `x`. An input is written in place.");
  m.def("index_add", &indexAdd, "x"_a, "axis"_a, "index"_a, "values"_a);
  nb::enum_<Combiner>(m, "Combiner")
      .value("Sum", Combiner::Sum)
      .value("Product", Combiner::Product)
      .value("Max", Combiner::Max)
      .value("Min", Combiner::Min);
  for (const auto& [name, function] :
       {std::pair("scatter", &scatter), std::pair("index_scatter", &indexScatter)}) {
    m.def(
        name,
        [define = function](TensorView* x, int64_t axis, TensorView* index, TensorView* values,
                            std::optional<Combiner> combiner, std::optional<TensorView*> mask) {
          return define(x, axis, index, values, {combiner, mask.value_or(nullptr)});
        },
        "x"_a, "axis"_a, "index"_a, "values"_a, "combiner"_a = nb::none(), "mask"_a = nb::none());
  }
  m.def("embedding", &embedding, "weight"_a, "index"_a);
}

void bindReductions(nb::module_& m) {
  const auto define = [&](const char* name,
                          TensorView* (*reduce)(TensorView*, const Shape&, bool)) {
    m.def(name, reduce, "x"_a, "axes"_a, "keep_dim"_a = false);
  };
  define("sum", &sum);
  define("prod", &prod);
  define("max", &max);
  define("min", &min);
  define("any", &any);
  define("all", &all);
  define("argmax", &argmax);
  define("argmin", &argmin);
  define("mean", &mean);

  m.def("var", &var, "x"_a, "axes"_a, "correction"_a = 1, "keep_dim"_a = false);
  m.def(
      "welford",
      [](TensorView* x, const Shape& axes) {
        const WelfordResult result = Welford(x, axes);
        return std::tuple(result.avg, result.var_sum, result.n);
      },
      "x"_a, "axes"_a, "The mean, the sum of squared deviations, and the count.");
  m.def(
      "max_and_sum_exp",
      [](TensorView* x, const Shape& axes) {
        const MaxSumResult result = maxAndSumExp(x, axes);
        return std::tuple(result.max, result.sum);
      },
      "x"_a, "axes"_a, "The maximum, and the sum of exp(x - maximum), in one pass.");
  m.def("reduced_count", &reducedCount, "x"_a, "axes"_a);
}

}  // namespace

void bindOperations(nb::module_& m) {
  bindCreation(m);
  bindMovement(m);
  bindReductions(m);
}

}  // namespace fusewright::python
