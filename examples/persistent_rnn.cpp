// h[t] = tanh(W_ih x[t] + W_hh h[t-1]) in one launch. Each block keeps its rows of both weights in
// shared memory for all steps, and the blocks meet at a grid barrier once a step.
#include <fusewright.h>

#include <cmath>
#include <iostream>

using namespace fusewright;

namespace {

// Scaled so that the state neither dies out nor saturates.
Tensor randomWeight(int64_t size) {
  const Tensor weight = Tensor::random({size, size});
  for (int64_t i = 0; i < weight.numel(); ++i)
    weight.set(i, toDouble(weight.get(i)) * 0.7 / std::sqrt(static_cast<double>(size)));
  return weight;
}

}  // namespace

int main() {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeSymbolicTensor(3)->setLabel("x");  // [time, batch, input]
  TensorView* h0 = makeSymbolicTensor(2)->setLabel("h0");
  TensorView* w_ih = makeSymbolicTensor(2)->setLabel("W_ih");
  TensorView* w_hh = makeSymbolicTensor(2)->setLabel("W_hh");
  for (TensorView* input : {x, h0, w_ih, w_hh}) fusion.addInput(input);

  const Recurrence rnn = recurrence({h0}, {x}, [&](const auto& states, const auto& inputs) {
    TensorView* h = tanh(add(linear(inputs[0], w_ih), linear(states[0]->setLabel("h"), w_hh)));
    return Recurrence{.states = {h}, .outputs = {h}};
  });
  fusion.addOutput(rnn.outputs[0]);  // [time, batch, hidden]

  constexpr int64_t kHidden = 1000;
  const Arguments arguments = {Tensor::random({6, 1, kHidden}), Tensor::random({1, kHidden}),
                               randomWeight(kHidden), randomWeight(kHidden)};
  FusionExecutorCache cache(fusion);
  const ExecutionPlan plan = cache.plan(arguments);
  std::cout << plan.explanation << '\n';
  // A GPU with too little shared memory runs it step by step, and the explanation says so.
  if (plan.steps[0].kernel)
    std::cout << toString(memoryPlanAt(*plan.steps[0].kernel, bindSteps(plan, arguments)[0]));

  testValidate(fusion, cache.run(arguments), arguments);
  std::cout << "All steps match the reference.\n";
}
