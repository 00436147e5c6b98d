// The single words that kernels use for grid barriers and for reporting faults. They last as long
// as the process, so that a launch need not clear one, and a CUDA graph may keep its address.
#pragma once

#include <string>
#include <vector>

#include "runtime/device_memory.h"

namespace fusewright::runtime {

// A barrier leaves its word ready for the next, so kernels that cannot run at once may share one:
// those of one stream. It is 0 if there is none to spare, and during a capture, whose graph may be
// launched on any stream.
CUdeviceptr barrierWordOf(const Queue& queue);

// A word of host memory, which any GPU can write, for kernels that have these messages.
CUdeviceptr faultWordFor(const Gpu& gpu, const std::vector<std::string>& messages);
// Clears a word that a kernel has set, and throws its message.
void checkFaultWords();

}  // namespace fusewright::runtime
