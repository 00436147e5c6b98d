// A matrix product on tensor cores, before and after its operand tiles are promoted and its result
// is swizzled.
//
//   tools/run examples/matmul_reuse.cpp
//
// The result goes through shared memory, so that the epilogue can write whole rows. By then the
// operand tiles are dead, and one barrier lets the result take their place.
#include <fusewright.h>

#include <iostream>

using namespace fusewright;

namespace {

void runAndShow(const char* title, const Fusion& fusion) {
  // The default allocator would promote unasked.
  const LowerOptions options = {.shared_allocator = SharedAllocator::Stack};
  testValidate(
      fusion,
      {Tensor::random({100, 136}, DataType::Half), Tensor::random({136, 120}, DataType::Half)},
      options);
  std::cout << "== " << title << " ==\n\n" << toString(memoryPlan(lower(fusion, options))) << "\n";
}

}  // namespace

int main() {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* a = makeContigConcreteTensor({100, 136}, DataType::Half);
  TensorView* b = makeContigConcreteTensor({136, 120}, DataType::Half);
  fusion.addInput(a);
  fusion.addInput(b);

  const MatmulTiles tiles = {.m = 128, .n = 128, .k = 32, .stages = 4};
  const TiledMatmul tiled = tiledMatmul(a, b, tiles);
  tiled.a->setLabel("A");
  tiled.b->setLabel("B");
  tiled.c->setLabel("C");
  TensorView* row = scheduleEpilogue(set(tiled.result), tiles);
  row->axis(-1)->parallelize(ParallelType::TryVectorize);
  fusion.addOutput(scheduleEpilogue(relu(row), tiles));
  row->inlineAt(-2);
  runAndShow("Before: four stages of A and B, and C beside them", fusion);

  tiled.a->promoteReuse();
  tiled.b->promoteReuse();
  tiled.c->swizzleStorage(128);  // as the first plan advises
  runAndShow("After: C lies over A and B, with no bank conflict", fusion);
}
