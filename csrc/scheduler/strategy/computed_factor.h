// A product's factor that is computed from its loads, as 4-bit weights are unpacked and scaled.
#pragma once

#include "scheduler/computed_tiles.h"
#include "scheduler/emit/kernel_writer.h"

namespace fusewright {

// Writes node `factor` of the product's stage in the axes of its tiles. `place` takes an expression
// of the stage to the coordinates of the operand, as a matrix.
TensorView* computeFactor(KernelWriter& writer, const Stage& stage, Stage::NodeId factor,
                          const std::function<Expr(const Expr&)>& place, const TileSpace& space);

}  // namespace fusewright
