// One kernel before and after promoteReuse, which trades a barrier for shared memory.
//
//   tools/run examples/promote_reuse.cpp
//
// A block transposes a matrix twice, each time through a shared tile. The first tile is dead when
// the second is written, but only for the thread that is writing: others may still be reading it.
// So the two can share their bytes only if a barrier lies between them.
#include <fusewright.h>

#include <iostream>

using namespace fusewright;

namespace {

// An odd size puts the elements of a column in different banks.
constexpr int64_t kSize = 127;

void runAndShow(const char* title, const Fusion& fusion) {
  // Left to itself, the planner would add this barrier unasked, since it admits more blocks.
  const LowerOptions options = {.automatic_promotion = false};
  testValidate(fusion, {Tensor::random({4, kSize, kSize})}, options);
  std::cout << "== " << title << " ==\n\n" << toString(memoryPlan(lower(fusion, options))) << "\n";
}

}  // namespace

int main() {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigConcreteTensor({4, kSize, kSize});
  fusion.addInput(x);

  // A folded transpose has no buffer: it only changes the index at which its consumer reads.
  TensorView* first = set(x)->setLabel("first tile");
  TensorView* held = add(transpose(first)->fold(), x)->setLabel("in registers");
  TensorView* second = tanh(held)->setLabel("second tile");
  TensorView* y = set(transpose(second)->fold());
  fusion.addOutput(y);

  // A block for each matrix, and a thread for each column of every second row.
  for (TensorView* tensor : {first, held, second, y}) {
    tensor->split(1, 2);
    tensor->axis(0)->parallelize(ParallelType::BIDx);
    tensor->axis(2)->parallelize(ParallelType::TIDy);
    tensor->axis(3)->parallelize(ParallelType::TIDx);
  }
  first->setMemoryType(MemoryType::Shared);
  second->setMemoryType(MemoryType::Shared);
  runAndShow("Before: each tile has its own bytes", fusion);

  first->promoteReuse();
  runAndShow("After: one more barrier, half the memory, and twice the blocks", fusion);
}
