// Writes out one reduction across threads and blocks as shuffles and scratch buffers.
#pragma once

#include <vector>

#include "kernel_ir/kernel.h"
#include "machine/machine.h"

namespace fusewright {

struct CollectivePhases {
  // Each but the last ends with writes that the next one reads across a barrier.
  std::vector<kir::Body> phases;
  int64_t scratch_bytes;  // in shared memory, roughly
};

// Adds the buffers to the kernel.
CollectivePhases phasesOf(kir::Kernel& kernel, const kir::Collective& collective);

}  // namespace fusewright
