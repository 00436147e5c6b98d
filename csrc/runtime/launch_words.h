// The single words that kernels use for grid barriers and for reporting faults. Their memory lasts
// as long as the process, so that a launch need not clear one, and a CUDA graph may keep its
// address.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/device_memory.h"

namespace fusewright::runtime {

// A barrier leaves its word ready for the next, so kernels that cannot run at once may share one:
// those of one stream. A captured launch gets its own, since its graph may be launched on any
// stream. It is 0 if there is none to spare.
CUdeviceptr barrierWordOf(const Queue& queue);

// A word of host memory, which any GPU can write, for kernels that have these messages. Once
// nothing holds it and its fault has been thrown, it may go to other messages.
std::shared_ptr<const uint32_t> faultWordFor(const Gpu& gpu,
                                             const std::vector<std::string>& messages);
// Clears a word that a kernel has set, and throws its message.
void checkFaultWords();

}  // namespace fusewright::runtime
