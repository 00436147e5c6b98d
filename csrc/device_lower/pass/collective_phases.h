// Writes out one reduction across threads and blocks as shuffles and scratch buffers.
#pragma once

#include <vector>

#include "kernel_ir/kernel.h"

namespace fusewright {

// With more scratch than this, elements take turns through it and pay barriers instead of bytes.
inline constexpr int64_t kMostScratchBytes = int64_t{48} * 1024;

struct CollectivePhases {
  // Each but the last ends with writes that the next one reads across a barrier.
  std::vector<kir::Body> phases;
  int64_t scratch_bytes;  // in shared memory, roughly
};

// Adds the buffers to the kernel.
CollectivePhases phasesOf(kir::Kernel& kernel, const kir::Collective& collective);

}  // namespace fusewright
