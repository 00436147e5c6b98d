#include "scheduler/recurrence_cells.h"

#include <cmath>

namespace fusewright::test {
namespace {

int64_t statesOf(Cell cell) { return cell == Cell::Lstm ? 2 : 1; }
int64_t gatesOf(Cell cell) { return cell == Cell::Lstm ? 4 : 1; }

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

std::unique_ptr<Fusion> defineCell(Cell cell, DataType dtype, bool is_cut) {
  auto fusion = std::make_unique<Fusion>();
  const FusionGuard guard(fusion.get());
  const auto input = [&](size_t rank, const char* label) {
    TensorView* tensor = makeSymbolicTensor(rank, dtype)->setLabel(label);
    fusion->addInput(tensor);
    return tensor;
  };
  TensorView* x = input(3, "x");
  std::vector<TensorView*> initial = {input(2, "h0")};
  if (cell == Cell::Lstm) initial.push_back(input(2, "c0"));
  TensorView* w_ih = input(2, "W_ih");
  TensorView* w_hh = input(2, "W_hh");
  TensorView* bias = input(1, "bias");
  const Recurrence all = recurrence(initial, {x}, [&](const auto& states, const auto& inputs) {
    TensorView* gates = add(linear(inputs[0], w_ih, bias), linear(states[0], w_hh));
    if (is_cut) fusion->cutAfter(gates);
    if (cell == Cell::Rnn) {
      TensorView* h = tanh(gates);
      return Recurrence{{h}, {h}};
    }
    const Expr hidden = states[0]->size(1);
    const auto gate = [&](int64_t i) { return slice(gates, {{}, {i * hidden, (i + 1) * hidden}}); };
    TensorView* c = add(mul(sigmoid(gate(1)), states[1]), mul(sigmoid(gate(0)), tanh(gate(2))));
    TensorView* h = mul(sigmoid(gate(3)), tanh(c));
    return Recurrence{{h, c}, {h}};
  });
  fusion->addOutput(all.outputs[0]);
  for (TensorView* last : all.states) fusion->addOutput(last);
  return fusion;
}

Tensor scaledNoise(const Shape& sizes, DataType dtype, double deviation, uint64_t seed) {
  std::vector<double> values = Tensor::random(sizes, DataType::Double, seed).values();
  for (double& value : values) value *= deviation;
  return Tensor::fromValues(sizes, values, dtype);
}

Arguments cellArguments(Cell cell, DataType dtype, const CellSizes& sizes) {
  const auto [length, batch, input, hidden] = sizes;
  const int64_t rows = gatesOf(cell) * hidden;
  Arguments arguments = {scaledNoise({length, batch, input}, dtype, 1, 1)};
  for (int64_t i = 0; i < statesOf(cell); ++i)
    arguments.emplace_back(scaledNoise({batch, hidden}, dtype, 0.5, 2 + i));
  // So small that errors die out, and so large that every term matters.
  for (const int64_t depth : {input, hidden})
    arguments.emplace_back(scaledNoise(
        {rows, depth}, dtype, 0.7 / std::sqrt(static_cast<double>(depth)), 4 + arguments.size()));
  arguments.emplace_back(scaledNoise({rows}, dtype, 0.2, 20));
  return arguments;
}

std::vector<std::vector<double>> cellInDoubles(Cell cell, const Arguments& arguments) {
  const Shape& sizes = arguments[0].tensor().sizes();
  const int64_t batch = sizes[1];
  const int64_t input = sizes[2];
  const int64_t hidden = arguments[1].tensor().sizes()[1];
  const auto values = [&](int64_t i) { return arguments[i].tensor().values(); };
  const std::vector<double> x = values(0);
  std::vector<double> h = values(1);
  std::vector<double> c = values(statesOf(cell));
  const std::vector<double> w_ih = values(statesOf(cell) + 1);
  const std::vector<double> w_hh = values(statesOf(cell) + 2);
  const std::vector<double> bias = values(statesOf(cell) + 3);
  std::vector<double> all;
  for (int64_t row = 0; row < sizes[0] * batch; ++row) {
    const int64_t first = row % batch * hidden;
    std::vector<double> gates = bias;
    for (int64_t j = 0; j < std::ssize(gates); ++j) {
      for (int64_t k = 0; k < input; ++k) gates[j] += w_ih[j * input + k] * x[row * input + k];
      for (int64_t k = 0; k < hidden; ++k) gates[j] += w_hh[j * hidden + k] * h[first + k];
    }
    for (int64_t j = 0; j < hidden; ++j) {
      double next = std::tanh(gates[j]);
      if (cell == Cell::Lstm) {
        c[first + j] = logistic(gates[hidden + j]) * c[first + j] +
                       logistic(gates[j]) * std::tanh(gates[2 * hidden + j]);
        next = logistic(gates[3 * hidden + j]) * std::tanh(c[first + j]);
      }
      all.push_back(h[first + j] = next);
    }
  }
  if (cell == Cell::Rnn) return {all, h};
  return {all, h, c};
}

}  // namespace fusewright::test
