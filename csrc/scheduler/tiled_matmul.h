// A matrix product, rewritten with explicit tile axes and scheduled for tensor cores. The automatic
// scheduler uses it, and so can a hand schedule.
#pragma once

#include "ir/fusion.h"

namespace fusewright {

struct MatmulTiles {
  // A block's tile: m and n are 64, 128 or 256, and k is 32 or 64. If warps_n is 1, n may also be
  // 192, or with b_along_k 16 or 32.
  int64_t m = 128;
  int64_t n = 128;
  int64_t k = 32;
  int64_t stages = 4;
  // How the tile is dealt out. With `on_hopper`, warps_m is a multiple of 4 and warps_n is 1.
  int64_t warps_m = 2;
  int64_t warps_n = 2;
  // wgmma fed by the copy engine, for aligned operands on sm_90; else mma.sync fed by cp.async.
  bool on_hopper = false;
  // Whether k is each operand's contiguous axis. Any layout is right, but the true one is fast.
  bool a_along_k = true;
  bool b_along_k = false;
  DataType result = DataType::Float;
  bool pads_result = false;  // against bank conflicts in the epilogue
  bool spans_rows = false;   // the result has at most n columns, so an epilogue may reduce its rows

  // With `on_hopper`, a warp of role 1 copies the operands.
  bool has_copy_role = false;
  // With that role, so many persistent blocks walk over the tiles. With 0 each tile has a block.
  int64_t blocks = 0;
  // With that role, so many warps of role 2 run the epilogue while the next tile is multiplied: 1
  // to 4, or 8 if as many multiply. With 0 the warps that multiply run it.
  int64_t epilogue_warps = 0;
  // Tiles are taken in bands of so many across, so that those at work share their operands in the
  // L2 cache. With 0 one band has them all.
  int64_t band = 0;
};

struct TiledMatmul {
  // In shared memory.
  TensorView* a;
  TensorView* b;
  TensorView* c;
  // The product, read from `c`. What is computed from it needs scheduleEpilogue.
  TensorView* result;
};

// Of half or bfloat16 inputs, or folded views of them: [M, K] and [K, N], or both with a batch axis
// ahead.
TiledMatmul tiledMatmul(TensorView* a, TensorView* b, const MatmulTiles& tiles);
// With a real `bias` of [N], which is added before the result is rounded.
TiledMatmul tiledMatmul(TensorView* a, TensorView* b, TensorView* bias, const MatmulTiles& tiles);

// For a tensor whose loop axes are the result's, or with `has_columns` false all but its last:
// gives each tile to its block, each row to a warp, and a few columns to each thread. The loops are
// then [blocks, serial, unrolled, threads..., columns]; the last may be vectorized. Persistent
// blocks have their loop over the tiles after the first.
TensorView* scheduleEpilogue(TensorView* tensor, const MatmulTiles& tiles, bool has_columns = true);

}  // namespace fusewright
