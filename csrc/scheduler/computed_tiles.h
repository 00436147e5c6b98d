// tiledMatmul for the automatic scheduler, whose first operand may be computed on its way to
// shared memory.
#pragma once

#include <functional>

#include "scheduler/tiled_matmul.h"

namespace fusewright {

// The axes of an operand's tiles: their number, the step, and then those within one.
struct TileSpace {
  std::vector<Expr> sizes;
  AccessMap map;  // to the operand's element. Where it is not valid, the tile must hold zero.
  int64_t run;    // a thread takes so many neighbours along the last axis
  // For a load with these axes, but with one element for `repeat` along the last. It is fetched
  // some steps ahead. Gives the registers that it arrives in.
  std::function<TensorView*(TensorView* load, int64_t repeat)> schedule_load;
};
// Gives the tiles' values, folded.
using ComputeTiles = std::function<TensorView*(const TileSpace&)>;

// If `compute` is given, `a` only gives the shape and the type. `bias` may be null.
TiledMatmul tiledMatmul(TensorView* a, TensorView* b, TensorView* bias, const MatmulTiles& tiles,
                        const ComputeTiles& compute);

}  // namespace fusewright
