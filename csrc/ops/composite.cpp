#include "ops/composite.h"

#include <numbers>
#include <numeric>

#include "base/error.h"
#include "ops/create.h"
#include "ops/define.h"
#include "ops/movement.h"
#include "ops/reduction.h"

namespace fusewright {
namespace {

using AxisList = std::vector<int64_t>;

// The tanh form of GELU is x * sigmoid(x * (kGeluLinear + kGeluCubic * x^2)), because
// 1 + tanh(u) == 2 * sigmoid(2u). That has no cancellation at negative x.
constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = kGeluLinear * 0.044715;

TensorView* widen(TensorView* x, const char* operation) {
  return inType(realComputeType(x, operation), x);
}

TensorView* geluTanhGate(TensorView* x, TensorView* squared) {
  return sigmoid(mul(x, fma(squared, kGeluCubic, kGeluLinear)));
}

AxisList axisRange(int64_t first, int64_t end) {
  AxisList axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

AxisList lastAxes(TensorView* x, int64_t count, const char* operation) {
  FW_CHECK(count >= 1 && count <= nonNull(x, operation)->rank(), operation,
           ": cannot normalize the last ", count, " axes of a tensor of rank ",
           nonNull(x, operation)->rank());
  return axisRange(x->rank() - count, x->rank());
}

AxisList allButChannels(TensorView* x, const char* operation) {
  FW_CHECK(nonNull(x, operation)->rank() >= 2, operation, " needs a batch and a channel axis, but ",
           describe(x), " has rank ", x->rank());
  AxisList axes = axisRange(1, x->rank());
  axes[0] = 0;
  return axes;
}

TensorView* alongChannels(TensorView* vector, int64_t rank) {
  if (vector == nullptr) return nullptr;
  std::vector<bool> is_new(rank, true);
  is_new[1] = false;
  return broadcast(vector, is_new);
}

// [N, C, ...] as [N, groups, C / groups, ...].
TensorView* inGroups(TensorView* x, int64_t groups) {
  FW_CHECK(groups >= 1, "groupNorm needs at least one group, but got ", groups);
  std::vector<Expr> sizes = x->sizes();
  sizes[1] = floorDiv(sizes[1], groups);
  sizes.insert(sizes.begin() + 1, groups);
  return reshape(x, sizes);
}

TensorView* affine(TensorView* x, TensorView* weight, TensorView* bias) {
  weight = inType(x->dtype(), weight);
  bias = inType(x->dtype(), bias);
  if (weight != nullptr && bias != nullptr) return fma(x, weight, bias);
  if (weight != nullptr) return mul(x, weight);
  return bias != nullptr ? add(x, bias) : x;
}

// The variance comes from the centred values: a sum of squares would cancel.
NormResult standardize(TensorView* x, const AxisList& axes, const Scalar& eps, bool centre) {
  TensorView* average = centre ? boundedMean(x, axes) : nullptr;
  TensorView* centred = centre ? sub(x, average) : x;
  TensorView* invstd = rsqrt(add(mean(square(centred), axes, true), eps));
  return {mul(centred, invstd), average, invstd};
}

TensorView* standardized(TensorView* x, TensorView* average, TensorView* invstd) {
  return mul(average != nullptr ? sub(x, average) : x, invstd);
}

// The gradient of `standardize`, given that of its result.
TensorView* standardizeBackward(TensorView* grad, TensorView* normed, TensorView* invstd,
                                const AxisList& axes, bool centre) {
  TensorView* projection = mean(mul(grad, normed), axes, true);
  TensorView* centred = centre ? sub(grad, mean(grad, axes, true)) : grad;
  return mul(fma(normed, neg(projection), centred), invstd);
}

NormGradients withAffineGradients(TensorView* grad_input, TensorView* grad, TensorView* normed,
                                  TensorView* x, TensorView* weight, const AxisList& others,
                                  bool has_bias) {
  const DataType parameter_type = weight != nullptr ? weight->dtype() : x->dtype();
  return {inType(x->dtype(), grad_input),
          weight != nullptr ? inType(parameter_type, sum(mul(grad, normed), others)) : nullptr,
          has_bias ? inType(parameter_type, sum(grad, others)) : nullptr};
}

NormGradients rowNormBackward(const char* operation, TensorView* grad, TensorView* x, int64_t rank,
                              TensorView* average, TensorView* invstd, TensorView* weight) {
  const AxisList axes = lastAxes(x, rank, operation);
  TensorView* wide_grad = widen(grad, operation);
  TensorView* normed = standardized(widen(x, operation), average, invstd);
  TensorView* grad_input = standardizeBackward(affine(wide_grad, weight, nullptr), normed, invstd,
                                               axes, average != nullptr);
  return withAffineGradients(grad_input, wide_grad, normed, x, weight,
                             axisRange(0, x->rank() - rank), average != nullptr);
}

}  // namespace

TensorView* relu(TensorView* x) { return maximum(x, 0); }

TensorView* leakyRelu(TensorView* x, const Scalar& slope) {
  return where(gt(x, 0), x, mul(x, slope));
}

TensorView* silu(TensorView* x) {
  TensorView* wide = widen(x, "silu");
  return inType(x->dtype(), mul(wide, sigmoid(wide)));
}

TensorView* softplus(TensorView* x) {
  TensorView* wide = widen(x, "softplus");
  return inType(x->dtype(), where(gt(wide, 20), wide, log1p(exp(wide))));
}

TensorView* siluBackward(TensorView* grad, TensorView* x) {
  TensorView* wide = widen(x, "siluBackward");
  TensorView* gate = sigmoid(wide);
  TensorView* scaled = mul(widen(grad, "siluBackward"), gate);
  return inType(x->dtype(), mul(scaled, fma(wide, sub(1, gate), 1)));
}

TensorView* elu(TensorView* x, const Scalar& alpha) {
  TensorView* wide = widen(x, "elu");
  return inType(x->dtype(), where(gt(wide, 0), wide, mul(expm1(wide), alpha)));
}

TensorView* hardSigmoid(TensorView* x) {
  TensorView* wide = widen(x, "hardSigmoid");
  return inType(x->dtype(), div(clamp(add(wide, 3), 0, 6), 6));
}

TensorView* hardSwish(TensorView* x) {
  TensorView* wide = widen(x, "hardSwish");
  return inType(x->dtype(), mul(wide, hardSigmoid(wide)));
}

TensorView* mish(TensorView* x) {
  TensorView* wide = widen(x, "mish");
  return inType(x->dtype(), mul(wide, tanh(softplus(wide))));
}

TensorView* logSigmoid(TensorView* x) {
  TensorView* wide = widen(x, "logSigmoid");
  return inType(x->dtype(), sub(minimum(wide, 0), log1p(exp(neg(abs(wide))))));
}

TensorView* gelu(TensorView* x, GeluKind kind) {
  TensorView* wide = widen(x, "gelu");
  return inType(x->dtype(), mul(wide, kind == GeluKind::Tanh ? geluTanhGate(wide, square(wide))
                                                             : normalCdf(wide)));
}

TensorView* geluBackward(TensorView* grad, TensorView* x, GeluKind kind) {
  TensorView* wide = widen(x, "geluBackward");
  TensorView* squared = square(wide);
  TensorView* gate = nullptr;
  TensorView* gate_slope = nullptr;
  if (kind == GeluKind::Tanh) {
    gate = geluTanhGate(wide, squared);
    TensorView* spread = mul(gate, sub(1, gate));
    gate_slope = mul(spread, fma(squared, 3 * kGeluCubic, kGeluLinear));
  } else {
    gate = normalCdf(wide);
    gate_slope = mul(exp(mul(squared, -0.5)), std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  }
  TensorView* slope = fma(wide, gate_slope, gate);
  return inType(x->dtype(), mul(widen(grad, "geluBackward"), slope));
}

DropoutResult dropout(TensorView* x, double probability, const Scalar& seed, const Scalar& offset) {
  FW_CHECK(probability >= 0 && probability <= 1,
           "dropout: the probability must lie in [0, 1], but is ", probability);
  TensorView* wide = widen(x, "dropout");
  const FusionGuard guard(x->fusion());
  TensorView* mask = ge(uniform(x->sizes(), seed, offset), probability);
  return {inType(x->dtype(), mul(mul(wide, mask), probability == 1 ? 0 : 1 / (1 - probability))),
          mask};
}

TensorView* softmax(TensorView* x, int64_t axis) {
  TensorView* wide = widen(x, "softmax");
  TensorView* weights = exp(sub(wide, max(wide, {axis}, true)));
  return inType(x->dtype(), mul(weights, reciprocal(sum(weights, {axis}, true))));
}

TensorView* logSoftmax(TensorView* x, int64_t axis) {
  TensorView* wide = widen(x, "logSoftmax");
  TensorView* shifted = sub(wide, max(wide, {axis}, true));
  return inType(x->dtype(), sub(shifted, log(sum(exp(shifted), {axis}, true))));
}

TensorView* softmaxBackward(TensorView* grad, TensorView* y, int64_t axis) {
  TensorView* wide_grad = widen(grad, "softmaxBackward");
  TensorView* wide_y = widen(y, "softmaxBackward");
  return inType(y->dtype(), mul(wide_y, sub(wide_grad, sum(mul(wide_grad, wide_y), {axis}, true))));
}

TensorView* logSoftmaxBackward(TensorView* grad, TensorView* y, int64_t axis) {
  TensorView* wide_grad = widen(grad, "logSoftmaxBackward");
  TensorView* total = neg(sum(wide_grad, {axis}, true));
  return inType(y->dtype(), fma(exp(widen(y, "logSoftmaxBackward")), total, wide_grad));
}

TensorView* crossEntropy(TensorView* logits, TensorView* target, int64_t ignore_index) {
  TensorView* wide = widen(logits, "crossEntropy");
  FW_CHECK(nonNull(target, "crossEntropy")->rank() + 1 == logits->rank(),
           "crossEntropy: the target must have rank ", logits->rank() - 1, ", but has rank ",
           target->rank());
  TensorView* highest = max(wide, {-1});
  TensorView* log_total = log(sum(exp(sub(wide, unsqueeze(highest, -1))), {-1}));
  TensorView* classes = inType(DataType::Int64, target);
  TensorView* ignored = eq(classes, ignore_index);
  TensorView* picked = squeeze(gather(wide, -1, unsqueeze(where(ignored, 0, classes), -1)), {-1});
  return inType(logits->dtype(), where(ignored, 0, sub(log_total, sub(picked, highest))));
}

NormResult layerNorm(TensorView* x, int64_t normalized_rank, TensorView* weight, TensorView* bias,
                     const Scalar& eps) {
  const AxisList axes = lastAxes(x, normalized_rank, "layerNorm");
  NormResult result = standardize(widen(x, "layerNorm"), axes, eps, true);
  result.output = inType(x->dtype(), affine(result.output, weight, bias));
  return result;
}

NormResult rmsNorm(TensorView* x, int64_t normalized_rank, TensorView* weight, const Scalar& eps) {
  const AxisList axes = lastAxes(x, normalized_rank, "rmsNorm");
  NormResult result = standardize(widen(x, "rmsNorm"), axes, eps, false);
  result.output = inType(x->dtype(), affine(result.output, weight, nullptr));
  return result;
}

NormResult batchNorm(TensorView* x, TensorView* weight, TensorView* bias, const Scalar& eps) {
  const AxisList axes = allButChannels(x, "batchNorm");
  NormResult result = standardize(widen(x, "batchNorm"), axes, eps, true);
  TensorView* scale = alongChannels(weight, x->rank());
  result.output = inType(x->dtype(), affine(result.output, scale, alongChannels(bias, x->rank())));
  return result;
}

NormResult groupNorm(TensorView* x, int64_t groups, TensorView* weight, TensorView* bias,
                     const Scalar& eps) {
  allButChannels(x, "groupNorm");
  NormResult result =
      standardize(inGroups(widen(x, "groupNorm"), groups), axisRange(2, x->rank() + 1), eps, true);
  TensorView* normed = reshape(result.output, x->sizes());
  TensorView* scale = alongChannels(weight, x->rank());
  result.output = inType(x->dtype(), affine(normed, scale, alongChannels(bias, x->rank())));
  return result;
}

NormGradients layerNormBackward(TensorView* grad, TensorView* x, int64_t normalized_rank,
                                TensorView* mean, TensorView* invstd, TensorView* weight) {
  return rowNormBackward("layerNormBackward", grad, x, normalized_rank,
                         nonNull(mean, "layerNormBackward"), invstd, weight);
}

NormGradients rmsNormBackward(TensorView* grad, TensorView* x, int64_t normalized_rank,
                              TensorView* invstd, TensorView* weight) {
  return rowNormBackward("rmsNormBackward", grad, x, normalized_rank, nullptr, invstd, weight);
}

NormGradients batchNormBackward(TensorView* grad, TensorView* x, TensorView* mean,
                                TensorView* invstd, TensorView* weight) {
  constexpr const char* kName = "batchNormBackward";
  const AxisList axes = allButChannels(x, kName);
  TensorView* wide_grad = widen(grad, kName);
  TensorView* normed = standardized(widen(x, kName), nonNull(mean, kName), invstd);
  // The weight is the same throughout a channel, so the gradients of weight and bias serve as the
  // input's two sums.
  TensorView* projection = sum(mul(wide_grad, normed), axes);
  TensorView* total = sum(wide_grad, axes);
  const auto average = [&](TensorView* each) {
    return alongChannels(div(each, reducedCount(x, axes)), x->rank());
  };
  TensorView* residue = fma(normed, neg(average(projection)), sub(wide_grad, average(total)));
  TensorView* scale =
      affine(inType(normed->dtype(), invstd), alongChannels(weight, x->rank()), nullptr);
  const DataType parameter_type = weight != nullptr ? weight->dtype() : x->dtype();
  return {inType(x->dtype(), mul(residue, scale)),
          weight != nullptr ? inType(parameter_type, projection) : nullptr,
          inType(parameter_type, total)};
}

NormGradients groupNormBackward(TensorView* grad, TensorView* x, int64_t groups, TensorView* mean,
                                TensorView* invstd, TensorView* weight) {
  constexpr const char* kName = "groupNormBackward";
  const AxisList others = allButChannels(x, kName);
  TensorView* wide_grad = widen(grad, kName);
  TensorView* normed =
      standardized(inGroups(widen(x, kName), groups), nonNull(mean, kName), invstd);
  TensorView* scaled =
      inGroups(affine(wide_grad, alongChannels(weight, x->rank()), nullptr), groups);
  TensorView* grad_input = reshape(
      standardizeBackward(scaled, normed, invstd, axisRange(2, x->rank() + 1), true), x->sizes());
  return withAffineGradients(grad_input, wide_grad, reshape(normed, x->sizes()), x, weight, others,
                             true);
}

}  // namespace fusewright
