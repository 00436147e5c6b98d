// Neural-network operations, written with the others. They compute in float and give the type of
// their main operand. A weight or bias may be null.
#pragma once

#include "ops/pointwise.h"

namespace fusewright {

enum class GeluKind : uint8_t { Exact, Tanh };

TensorView* relu(TensorView* x);
TensorView* leakyRelu(TensorView* x, const Scalar& slope);
TensorView* silu(TensorView* x);
TensorView* siluBackward(TensorView* grad, TensorView* x);
TensorView* softplus(TensorView* x);
TensorView* elu(TensorView* x, const Scalar& alpha = 1.0);
TensorView* hardSigmoid(TensorView* x);
TensorView* hardSwish(TensorView* x);
TensorView* mish(TensorView* x);
TensorView* logSigmoid(TensorView* x);
TensorView* gelu(TensorView* x, GeluKind kind = GeluKind::Exact);
TensorView* geluBackward(TensorView* grad, TensorView* x, GeluKind kind = GeluKind::Exact);

struct DropoutResult {
  TensorView* output;
  TensorView* mask;  // true where kept
};
DropoutResult dropout(TensorView* x, double probability, const Scalar& seed, const Scalar& offset);

TensorView* softmax(TensorView* x, int64_t axis);
TensorView* logSoftmax(TensorView* x, int64_t axis);
// `y` is the forward result.
TensorView* softmaxBackward(TensorView* grad, TensorView* y, int64_t axis);
TensorView* logSoftmaxBackward(TensorView* grad, TensorView* y, int64_t axis);
// One loss for each target; classes are the last axis of `logits`. An ignored target gives 0.
TensorView* crossEntropy(TensorView* logits, TensorView* target, int64_t ignore_index = -100);

// `mean` and `invstd` are float, and keep the normalized axes with extent 1.
struct NormResult {
  TensorView* output;
  TensorView* mean;  // null for rmsNorm
  TensorView* invstd;
};
// `grad_weight` is null if there is no weight.
struct NormGradients {
  TensorView* grad_input;
  TensorView* grad_weight;
  TensorView* grad_bias;  // null for rmsNorm
};

// Over the last `normalized_rank` axes.
NormResult layerNorm(TensorView* x, int64_t normalized_rank, TensorView* weight, TensorView* bias,
                     const Scalar& eps = 1e-5);
NormResult rmsNorm(TensorView* x, int64_t normalized_rank, TensorView* weight,
                   const Scalar& eps = 1e-6);
// Channels are axis 1. It uses the batch's own statistics, as in training.
NormResult batchNorm(TensorView* x, TensorView* weight, TensorView* bias, const Scalar& eps = 1e-5);
// Channels are axis 1. The statistics have shape [batch, groups, 1, ...].
NormResult groupNorm(TensorView* x, int64_t groups, TensorView* weight, TensorView* bias,
                     const Scalar& eps = 1e-5);

// `mean` and `invstd` are shaped as the forward operation gives them.
NormGradients layerNormBackward(TensorView* grad, TensorView* x, int64_t normalized_rank,
                                TensorView* mean, TensorView* invstd, TensorView* weight);
NormGradients rmsNormBackward(TensorView* grad, TensorView* x, int64_t normalized_rank,
                              TensorView* invstd, TensorView* weight);
NormGradients batchNormBackward(TensorView* grad, TensorView* x, TensorView* mean,
                                TensorView* invstd, TensorView* weight);
NormGradients groupNormBackward(TensorView* grad, TensorView* x, int64_t groups, TensorView* mean,
                                TensorView* invstd, TensorView* weight);

}  // namespace fusewright
