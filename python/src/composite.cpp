// ops/composite.h. Its structs become tuples.
#include "module.h"
#include "ops/define.h"

namespace fusewright::python {
namespace {

using MaybeTensor = std::optional<TensorView*>;

TensorView* orNull(const MaybeTensor& tensor) { return tensor.value_or(nullptr); }

auto asTuple(const NormResult& result) {
  return std::tuple(result.output, result.mean, result.invstd);
}
auto asTuple(const NormGradients& result) {
  return std::tuple(result.grad_input, MaybeTensor(result.grad_weight), result.grad_bias);
}

void bindNorms(nb::module_& m) {
  const char* doc = "The output, the mean and the inverse standard deviation.";
  m.def(
      "layer_norm",
      [](TensorView* x, int64_t rank, MaybeTensor weight, MaybeTensor bias, const Scalar& eps) {
        return asTuple(layerNorm(x, rank, orNull(weight), orNull(bias), eps));
      },
      "x"_a, "normalized_rank"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "eps"_a = 1e-5,
      doc);
  m.def(
      "rms_norm",
      [](TensorView* x, int64_t rank, MaybeTensor weight, const Scalar& eps) {
        const NormResult result = rmsNorm(x, rank, orNull(weight), eps);
        return std::tuple(result.output, result.invstd);
      },
      "x"_a, "normalized_rank"_a, "weight"_a = nb::none(), "eps"_a = 1e-6,
      "The output and the inverse root mean square.");
  m.def(
      "batch_norm",
      [](TensorView* x, MaybeTensor weight, MaybeTensor bias, const Scalar& eps) {
        return asTuple(batchNorm(x, orNull(weight), orNull(bias), eps));
      },
      "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "eps"_a = 1e-5, doc);
  m.def(
      "group_norm",
      [](TensorView* x, int64_t groups, MaybeTensor weight, MaybeTensor bias, const Scalar& eps) {
        return asTuple(groupNorm(x, groups, orNull(weight), orNull(bias), eps));
      },
      "x"_a, "groups"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "eps"_a = 1e-5, doc);
}

void bindNormGradients(nb::module_& m) {
  const char* doc = "The gradients of the input, of the weight if there is one, and of the bias.";
  m.def(
      "layer_norm_backward",
      [](TensorView* grad, TensorView* x, int64_t rank, TensorView* mean, TensorView* invstd,
         MaybeTensor weight) {
        return asTuple(layerNormBackward(grad, x, rank, mean, invstd, orNull(weight)));
      },
      "grad"_a, "x"_a, "normalized_rank"_a, "mean"_a, "invstd"_a, "weight"_a = nb::none(), doc);
  m.def(
      "rms_norm_backward",
      [](TensorView* grad, TensorView* x, int64_t rank, TensorView* invstd, MaybeTensor weight) {
        const NormGradients result = rmsNormBackward(grad, x, rank, invstd, orNull(weight));
        return std::tuple(result.grad_input, MaybeTensor(result.grad_weight));
      },
      "grad"_a, "x"_a, "normalized_rank"_a, "invstd"_a, "weight"_a = nb::none(),
      "The gradients of the input, and of the weight if there is one.");
  m.def(
      "batch_norm_backward",
      [](TensorView* grad, TensorView* x, TensorView* mean, TensorView* invstd,
         MaybeTensor weight) {
        return asTuple(batchNormBackward(grad, x, mean, invstd, orNull(weight)));
      },
      "grad"_a, "x"_a, "mean"_a, "invstd"_a, "weight"_a = nb::none(), doc);
  m.def(
      "group_norm_backward",
      [](TensorView* grad, TensorView* x, int64_t groups, TensorView* mean, TensorView* invstd,
         MaybeTensor weight) {
        return asTuple(groupNormBackward(grad, x, groups, mean, invstd, orNull(weight)));
      },
      "grad"_a, "x"_a, "groups"_a, "mean"_a, "invstd"_a, "weight"_a = nb::none(), doc);
}

}  // namespace

void bindComposites(nb::module_& m) {
  m.def("relu", &relu, "x"_a);
  m.def("leaky_relu", &leakyRelu, "x"_a, "slope"_a);
  m.def("silu", &silu, "x"_a);
  m.def("silu_backward", &siluBackward, "grad"_a, "x"_a);
  m.def("softplus", &softplus, "x"_a);
  m.def("elu", &elu, "x"_a, "alpha"_a = 1.0);
  m.def("hard_sigmoid", &hardSigmoid, "x"_a);
  m.def("hard_swish", &hardSwish, "x"_a);
  m.def("mish", &mish, "x"_a);
  m.def("log_sigmoid", &logSigmoid, "x"_a);
  m.def("gelu", &gelu, "x"_a, "kind"_a = GeluKind::Exact);
  m.def("gelu_backward", &geluBackward, "grad"_a, "x"_a, "kind"_a = GeluKind::Exact);
  m.def(
      "dropout",
      [](TensorView* x, double probability, const Scalar& seed, const Scalar& offset) {
        const DropoutResult result = dropout(x, probability, seed, offset);
        return std::tuple(result.output, result.mask);
      },
      "x"_a, "probability"_a, "seed"_a, "offset"_a, "The output, and a mask of what was kept.");
  m.def("_bounded_mean", &boundedMean, "x"_a, "axes"_a,
        "The mean that a norm takes, with its axes kept.");
  m.def("softmax", &softmax, "x"_a, "axis"_a);
  m.def("log_softmax", &logSoftmax, "x"_a, "axis"_a);
  m.def("softmax_backward", &softmaxBackward, "grad"_a, "y"_a, "axis"_a);
  m.def("log_softmax_backward", &logSoftmaxBackward, "grad"_a, "y"_a, "axis"_a);
  m.def("cross_entropy", &crossEntropy, "logits"_a, "target"_a, "ignore_index"_a = -100);
  bindNorms(m);
  bindNormGradients(m);
}

}  // namespace fusewright::python
