// Composites against their textbook formulas. testValidate cannot judge these: the reference
// evaluates the same graph.

#include <cmath>
#include <map>
#include <numbers>

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ::testing::HasSubstr;
// Maps an element's row-major position to something about it.
using Indexer = std::function<size_t(size_t)>;

struct Normalized {
  Values output;
  Values mean;
  Values invstd;
};

Normalized normalizeByLoops(const Values& x, const Indexer& set_of, double eps, bool centre) {
  std::map<size_t, Values> sets;
  for (size_t i = 0; i < x.size(); ++i) sets[set_of(i)].push_back(x[i]);
  Normalized result;
  for (const auto& [set, members] : sets) {
    const auto count = static_cast<double>(members.size());
    double average = 0;
    double variance = 0;
    for (const double member : members) average += centre ? member / count : 0;
    for (const double member : members) variance += std::pow(member - average, 2) / count;
    result.mean.push_back(average);
    result.invstd.push_back(1 / std::sqrt(variance + eps));
  }
  for (size_t i = 0; i < x.size(); ++i) {
    result.output.push_back((x[i] - result.mean[set_of(i)]) * result.invstd[set_of(i)]);
  }
  return result;
}

class CompositeOps : public AutomaticTest {
 protected:
  void expectNorm(const NormResult& result, Normalized wanted, TensorView* weight, TensorView* bias,
                  const Indexer& parameter_of, Place place = Place::current()) {
    for (size_t i = 0; i < wanted.output.size(); ++i) {
      if (weight != nullptr) wanted.output[i] *= argumentOf(weight).values()[parameter_of(i)];
      if (bias != nullptr) wanted.output[i] += argumentOf(bias).values()[parameter_of(i)];
    }
    expectNear(result.output, wanted.output, 1e-5, 1, place);
    expectNear(result.invstd, wanted.invstd, 1e-5, 0, place);
    if (result.mean != nullptr) expectNear(result.mean, wanted.mean, 1e-5, 1, place);
  }
};

TEST_F(CompositeOps, Activations) {
  for (const auto& [dtype, tolerance] : {std::pair{Float, 1e-5}, {BFloat16, 5e-3}}) {
    TensorView* x = list({-100, -5, -2.5, -0.5, 0, 0.125, 1, 2.5, 5, 30, 100, kNan}, dtype);
    const auto like = [&, tolerance = tolerance](TensorView* result, double (*formula)(double),
                                                 Place place = Place::current()) {
      Values values = argumentOf(x).values();
      for (double& value : values) value = formula(value);
      expectNear(result, values, tolerance, 0.05, place);
    };
    like(leakyRelu(x, 0.1), [](double v) { return v > 0 ? v : 0.1 * v; });
    like(elu(x, 0.5), [](double v) { return v > 0 ? v : 0.5 * (std::exp(v) - 1); });
    like(silu(x), [](double v) { return v / (1 + std::exp(-v)); });
    like(softplus(x), [](double v) { return std::log(1 + std::exp(v)); });
    like(logSigmoid(x), [](double v) { return -std::log(1 + std::exp(-v)); });
    like(mish(x), [](double v) { return v * std::tanh(std::log(1 + std::exp(v))); });
    like(hardSigmoid(x), [](double v) { return v < -3 ? 0 : v > 3 ? 1 : v / 6 + 0.5; });
    like(hardSwish(x), [](double v) { return v < -3 ? 0 : v > 3 ? v : v * (v + 3) / 6; });
    like(gelu(x), [](double v) { return v / 2 * (1 + std::erf(v / std::sqrt(2))); });
    like(gelu(x, GeluKind::Tanh), [](double v) {
      return v / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v)));
    });
  }
}

TEST_F(CompositeOps, SoftmaxAlongEitherAxis) {
  TensorView* x = log(input({2, 3}, {1, 2, 5, 3, 0, 1}));
  expectNear(softmax(x, -1), {0.125, 0.25, 0.625, 0.75, 0, 0.25});
  expectNear(softmax(x, 0), {0.25, 1, 5.0 / 6, 0.75, 0, 1.0 / 6});
  expectNear(logSoftmax(x, 1), {std::log(0.125), std::log(0.25), std::log(0.625), std::log(0.75),
                                -kInf, std::log(0.25)});
}

TEST_F(CompositeOps, SoftmaxOfExtremeRows) {
  for (const DataType dtype : {Float, BFloat16}) {
    TensorView* x = input({5, 2}, {1e30, 1e30, -1e30, 0, -kInf, -kInf, kInf, 0, 0, kNan}, dtype);
    expectValues(softmax(x, 1), {0.5, 0.5, 0, 1, kNan, kNan, kNan, kNan, kNan, kNan});
  }
}

// Were the product fused into the subtraction, the maximum would not give exactly zero.
TEST_F(CompositeOps, SoftmaxOfAHugelyScaledInput) {
  expectValues(softmax(mul(list({0.3, 1.7, -2.1}), list({3.3e13})), 0), {0, 1, 0});
}

TEST_F(CompositeOps, CrossEntropy) {
  TensorView* logits = add(log(input({3, 3}, {1, 2, 5, 3, 0, 1, 1, 1, 1})), 10);
  expectNear(crossEntropy(logits, list({1, 0, -100}, Int64)), {std::log(4), std::log(4.0 / 3), 0});
  expectNear(crossEntropy(logits, list({0, 1, 2}, Int32), 0), {0, kInf, std::log(3)});
  EXPECT_THAT(errorOf([&] { compute(crossEntropy(logits, list({0, 3, 0}, Int64))); }),
              HasSubstr("an index"));
}

TEST_F(CompositeOps, LayerAndRmsNorm) {
  TensorView* x = randomInput({3, 4, 5});
  TensorView* weight = randomInput({4, 5});
  TensorView* bias = randomInput({4, 5});
  const Values values = argumentOf(x).values();
  const Indexer sample = [](size_t i) { return i / 20; };
  const Indexer feature = [](size_t i) { return i % 20; };
  expectNorm(layerNorm(x, 2, weight, bias, 0.25), normalizeByLoops(values, sample, 0.25, true),
             weight, bias, feature);
  expectNorm(layerNorm(x, 2, nullptr, bias), normalizeByLoops(values, sample, 1e-5, true), nullptr,
             bias, feature);
  expectNorm(rmsNorm(x, 2, weight, scalarInput(0.5)), normalizeByLoops(values, sample, 0.5, false),
             weight, nullptr, feature);
}

TEST_F(CompositeOps, BatchAndGroupNorm) {
  TensorView* x = randomInput({3, 6, 5});
  TensorView* weight = randomInput({6});
  TensorView* bias = randomInput({6});
  const Values values = argumentOf(x).values();
  const Indexer channel = [](size_t i) { return i / 5 % 6; };
  const Indexer group = [](size_t i) { return i / 15; };
  expectNorm(batchNorm(x, weight, bias, 0.25), normalizeByLoops(values, channel, 0.25, true),
             weight, bias, channel);
  expectNorm(groupNorm(x, 2, weight, bias, 0.25), normalizeByLoops(values, group, 0.25, true),
             weight, bias, channel);
}

}  // namespace
}  // namespace fusewright::test
