// Backward composites against central differences of the forward ones, in double.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

class Gradients : public AutomaticTest {
 protected:
  TensorView* real(const Shape& sizes) { return randomInput(sizes, DataType::Double); }

  // Each pair is an input and the claimed gradient, by it, of sum(y * grad).
  void expectGradients(TensorView* y,
                       const std::vector<std::pair<TensorView*, TensorView*>>& claims,
                       Place place = Place::current()) {
    constexpr double kStep = 1e-5;
    FusionExecutorCache forward = cacheFor({y});
    const Values weights = argumentOf(grad).values();
    const auto lossAt = [&](const Tensor& tensor, int64_t position, double value) {
      tensor.set(position, value);
      const Values outputs = forward.run(arguments)[0].values();
      double loss = 0;
      for (size_t i = 0; i < outputs.size(); ++i) loss += outputs[i] * weights[i];
      return loss;
    };
    for (const auto& [source, claim] : claims) {
      const Tensor& tensor = argumentOf(source);
      Values slopes;
      for (int64_t i = 0; i < tensor.numel(); ++i) {
        const double value = toDouble(tensor.get(i));
        const double above = lossAt(tensor, i, value + kStep);
        slopes.push_back((above - lossAt(tensor, i, value - kStep)) / (2 * kStep));
        tensor.set(i, value);
      }
      expectNear(claim, slopes, 1e-7, 1, place);
    }
  }

  void expectGradients(const NormResult& forward, const NormGradients& backward, TensorView* weight,
                       TensorView* bias, Place place = Place::current()) {
    std::vector claims = {std::pair{x, backward.grad_input}, {weight, backward.grad_weight}};
    if (bias != nullptr) claims.emplace_back(bias, backward.grad_bias);
    expectGradients(forward.output, claims, place);
  }

  TensorView* x = real({2, 4, 3});
  TensorView* grad = real({2, 4, 3});
};

TEST_F(Gradients, OfActivations) {
  expectGradients(gelu(x), {{x, geluBackward(grad, x)}});
  expectGradients(gelu(x, GeluKind::Tanh), {{x, geluBackward(grad, x, GeluKind::Tanh)}});
  expectGradients(silu(x), {{x, siluBackward(grad, x)}});
}

TEST_F(Gradients, OfSoftmax) {
  TensorView* y = softmax(x, 1);
  expectGradients(y, {{x, softmaxBackward(grad, y, 1)}});
  TensorView* logs = logSoftmax(x, -1);
  expectGradients(logs, {{x, logSoftmaxBackward(grad, logs, -1)}});
}

TEST_F(Gradients, OfLayerNorm) {
  TensorView* weight = real({4, 3});
  TensorView* bias = real({4, 3});
  const NormResult y = layerNorm(x, 2, weight, bias, 0.1);
  expectGradients(y, layerNormBackward(grad, x, 2, y.mean, y.invstd, weight), weight, bias);
}

TEST_F(Gradients, OfLayerNormWithNoWeight) {
  const NormResult y = layerNorm(x, 1, nullptr, nullptr, 0.1);
  const NormGradients gradients = layerNormBackward(grad, x, 1, y.mean, y.invstd, nullptr);
  EXPECT_EQ(gradients.grad_weight, nullptr);
  expectGradients(y.output, {{x, gradients.grad_input}});
}

TEST_F(Gradients, OfRmsNorm) {
  TensorView* weight = real({3});
  const NormResult y = rmsNorm(x, 1, weight, 0.1);
  expectGradients(y, rmsNormBackward(grad, x, 1, y.invstd, weight), weight, nullptr);
}

TEST_F(Gradients, OfBatchNorm) {
  TensorView* weight = real({4});
  TensorView* bias = real({4});
  const NormResult y = batchNorm(x, weight, bias, 0.1);
  expectGradients(y, batchNormBackward(grad, x, y.mean, y.invstd, weight), weight, bias);
}

TEST_F(Gradients, OfGroupNorm) {
  TensorView* weight = real({4});
  TensorView* bias = real({4});
  const NormResult y = groupNorm(x, 2, weight, bias, 0.1);
  expectGradients(y, groupNormBackward(grad, x, 2, y.mean, y.invstd, weight), weight, bias);
}

}  // namespace
}  // namespace fusewright::test
