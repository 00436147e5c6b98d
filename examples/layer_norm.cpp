// Defines a layer norm, schedules it by hand, runs it, validates it and prints its memory plan.
//
//   tools/run examples/layer_norm.cpp
//
// It runs on a GPU if there is one, and otherwise in the simulator. To see the generated code, set
// FUSEWRIGHT_DUMP=cuda_kernel.
#include <fusewright.h>

#include <iostream>

using namespace fusewright;

int main() {
  constexpr int64_t kWidth = 2048;
  constexpr int64_t kThreads = 128;
  constexpr int64_t kVector = 4;

  // The graph. The number of rows, given as -1, is known only at run time.
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigConcreteTensor({-1, kWidth});
  TensorView* weight = makeContigConcreteTensor({kWidth});
  TensorView* bias = makeContigConcreteTensor({kWidth});
  for (TensorView* input : {x, weight, bias}) fusion.addInput(input);

  TensorView* total = sum(x, {1});
  TensorView* centered = sub(x, unsqueeze(div(total, kWidth), 1));
  TensorView* squares = sum(square(centered), {1});
  TensorView* scale = rsqrt(add(div(squares, kWidth), 1e-5));
  TensorView* y = add(mul(mul(centered, unsqueeze(scale, 1)), weight), bias);
  fusion.addOutput(y);

  // Copies between global memory and the chip, which can be vectorized. The row is loaded once,
  // and waits in registers for its mean.
  TensorView* row = x->cacheAfter()->setLabel("row");
  const std::vector<TensorView*> copies = {row, weight->cacheAfter(), bias->cacheAfter(), y};
  y->cacheBefore()->setLabel("result");
  centered->setLabel("centered");

  // Shape the loops of one tensor, and let the others follow:
  //
  //   for each row            one block each
  //     for 4 steps
  //       for 128 threads
  //         for 4 elements    one 16-byte access
  y->split(1, kVector)->split(1, kThreads);
  transformAllLike(y);

  // Each thread first adds up its own elements. What remains of a sum runs across the threads.
  for (TensorView* reduction : {total, squares}) reduction->rFactor({1, 3});

  y->axis(0)->parallelize(ParallelType::BIDx);
  y->axis(2)->parallelize(ParallelType::TIDx);
  parallelizeAllLike(y);
  for (TensorView* copy : copies) copy->axis(-1)->parallelize(ParallelType::Vectorize);

  // Compute each value as late as possible, so that buffers are as small as they can be.
  inlineMost();

  const Shape sizes = {64, kWidth};
  const Arguments arguments = {Tensor::random(sizes), Tensor::random({kWidth}),
                               Tensor::random({kWidth})};
  KernelExecutor executor;
  executor.compile(fusion, arguments);
  const std::vector<Tensor> outputs = executor.run(arguments);

  // Throws if an element differs from what the unscheduled graph gives.
  testValidate(fusion, outputs, arguments);
  std::cout << "The layer norm of " << toString(outputs[0]) << " is right "
            << (gpuAvailable() ? "on the GPU" : "in the simulator") << ".\n\n"
            << toString(memoryPlan(executor.kernel(), {sizes, {kWidth}, {kWidth}}));
}
