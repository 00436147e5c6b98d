// relu(a @ transpose(b)) on sm_90, with warp specialization, scheduled by hand.
//
// Persistent blocks walk over the tiles. One warp copies the operands, eight multiply them, and
// four finish one tile while the next is multiplied. The schedule only says which role computes
// which tensor: lowering adds the mbarriers, and the simulator checks them.
#pragma once

#include <fusewright.h>

namespace roles_example {

using namespace fusewright;
using enum ParallelType;

inline constexpr int64_t kM = 256, kN = 256, kK = 256;
inline constexpr int64_t kSide = 128, kStep = 64, kBlocks = 3;

// Makes the first axis, a tile's number, into [block, turn], and binds the others in order.
inline TensorView* bindLoops(TensorView* tensor, const std::vector<ParallelType>& types) {
  tensor->split(0, kBlocks)->reorder({{1, 0}})->axis(0)->parallelize(BIDx);
  for (int64_t i = 0; i < std::ssize(types); ++i) tensor->axis(i + 2)->parallelize(types[i]);
  return tensor;
}

// [tile, step, 128, 64], which the copy engine brings into one of three slots.
inline TensorView* operand(TensorView* matrix, const std::vector<TilePart>& tiles,
                           const char* label) {
  TensorView* copy = tile(matrix, {tiles, {{1, kK / kStep, kStep}}, {{0, kSide}}, {{1, kStep}}});
  copy->setLabel(label)->setMemoryType(MemoryType::Shared)->swizzleStorage(128);
  return bindLoops(copy, {Serial, Bulk, Bulk})->inlineAt(3)->circularBuffer(3)->setRole(1);
}

// Makes axes `m` and `m + 1` into [2 groups, 4 warps, 32 lanes, 16, 2, 2], as wgmma holds them.
inline TensorView* inFragments(TensorView* tensor, int64_t m) {
  tensor->split(m + 1, 2)->split(m + 1, 4)->split(m, 8)->split(m, 2)->split(m, 4);
  return tensor->reorder({{m + 3, m + 2}, {m + 5, m + 3}, {m + 4, m + 4}})->merge(m + 2);
}

inline void define(Fusion& fusion) {
  const FusionGuard guard(&fusion);
  TensorView* a = makeContigConcreteTensor({kM, kK}, DataType::BFloat16);
  TensorView* b = makeContigConcreteTensor({kN, kK}, DataType::BFloat16);
  fusion.addInput(a);
  fusion.addInput(b);
  const TilePart down = {0, kM / kSide, kSide};
  TensorView* a_tiles = operand(a, {down, {std::nullopt, kN / kSide}}, "A");
  TensorView* b_tiles = operand(b, {{std::nullopt, kM / kSide}, {0, kN / kSide, kSide}}, "B");

  // Role 0 multiplies, and stages each tile in C.
  TensorView* total = contract(a_tiles, {0, 1, 2, 4}, b_tiles, {0, 1, 3, 4}, {1, 4});
  inFragments(total->split(4, 16), 2)->reorder({{8, 5}});
  bindLoops(total, {Serial, TIDz, TIDy, TIDx, Unroll, GroupMma, GroupMma, GroupMma, GroupMma});
  TensorView* c = castOp(DataType::BFloat16, total);
  c->setLabel("C")->setMemoryType(MemoryType::Shared)->padStorage(64, 8);
  inFragments(c, 1)->reorder({{5, 3}, {3, 5}});
  bindLoops(c, {TIDz, TIDy, Unroll, Unroll, TIDx, Vectorize});
  for (TensorView* tensor : {total, c}) tensor->inlineAt(2);

  // Role 2 reads whole rows of C, and stores them.
  const TileLayout layout = {{down, {1, kN / kSide, kSide}}, {{0, kSide}}, {{1, kSide}}};
  TensorView* rows = untile(c, layout, {kM, kN});
  TensorView* result = relu(rows);
  TensorView* stored = set(result)->setRole(2);
  fusion.addOutput(stored);
  for (TensorView* tensor : {rows, result, stored}) {
    tensor->split(1, kSide)->split(0, kSide)->reorder({{2, 1}})->merge(0)->split(2, 4)->split(1, 4);
    bindLoops(tensor, {Serial, TIDy, TIDx, tensor == result ? Unroll : Vectorize});
  }
  for (TensorView* tensor : {rows, result}) tensor->inlineAt(5);
}

}  // namespace roles_example
