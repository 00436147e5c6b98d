// Writes a chain as a recurrence over tiles of its columns, scheduled with the public primitives.
#pragma once

#include "scheduler/chain/chain.h"
#include "scheduler/emit/kernel_writer.h"

namespace fusewright {

struct ChainTiles {
  int64_t rows;  // 16 for each warp
  int64_t columns;
  int64_t slots;
  // wgmma fed by a role that copies in bulk; else mma.sync fed by cp.async.
  bool on_hopper;
  int64_t batches_together = 1;  // whose blocks run side by side, and share the L2 cache
};

// Adds an output for each store of the graph's stage, in order.
void writeChain(KernelWriter& writer, const KernelGraph& graph, const ChainTiles& tiles);

}  // namespace fusewright
