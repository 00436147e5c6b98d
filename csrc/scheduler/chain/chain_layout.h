// How a chain's tensors are dealt out. They begin with [batch, tile of rows].
//
// Tensor cores give lane 4g + t the rows g + 8h and the columns 8j + 2t + e, for h and e below 2.
// A block is 4 x 8 x warps threads, so that a row lies in the four lanes along TIDx.
#pragma once

#include "scheduler/chain/chain_writer.h"
#include "scheduler/loops.h"

namespace fusewright {

// The elements in a swizzled line of 128 bytes.
inline constexpr int64_t kPanelWidth = 64;

class ChainLayout {
 public:
  explicit ChainLayout(const ChainTiles& tiles) : tiles_(tiles) {}

  // [batch, tile, row], or with columns after those, and then a product's depth.
  TensorView* inFragments(TensorView* tensor, ParallelType pairs = ParallelType::Unroll) const;
  // [batch, panel, row, 64], with a tile after the batch if it is resident.
  TensorView* asOperand(TensorView* tensor, bool is_resident) const;
  // [batch, column]
  TensorView* asColumns(TensorView* tensor) const;
  // An output of [batch, rows], or of [batch, rows, width] whose contiguous axis is `inner`.
  TensorView* asRows(TensorView* tensor) const;
  TensorView* asResult(TensorView* tensor, int64_t inner, ParallelType lanes) const;

 private:
  int64_t registersOfRole() const;
  void arrange(Loops& loops, IterDomain* batch, IterDomain* tile, Loops::Bound inner) const;
  Loops::Bound overThreads(Loops& loops, IterDomain* elements, ParallelType lanes) const;

  ChainTiles tiles_;
};

}  // namespace fusewright
