#include "device_lower/pass/annotate.h"

#include <algorithm>

#include "device_lower/analysis/liveness.h"

namespace fusewright {

void annotateBuffers(kir::Kernel& kernel, PassContext& /*context*/) {
  const Outline outline(kernel);
  const bool is_stack = kernel.shared_allocator == SharedAllocator::Stack;
  const std::vector<Lifetime> lifetimes =
      lifetimesOf(outline, is_stack ? SharedHome::KernelTop : SharedHome::Allocation);
  for (kir::BufferId id = 0; id < kernel.buffers.size(); ++id) {
    kir::Buffer& buffer = kernel.buffers[id];
    kir::Buffer& host = kernel.buffers[kernel.hostOf(id)];
    buffer.lifetime = lifetimes[id];
    buffer.offset = host.offset;
    for (const size_t site : outline.sites_of[id]) {
      const int bytes =
          std::min<int>(outline.sites[site].access.width * sizeOf(buffer.dtype), kMaxVectorBytes);
      buffer.alignment = std::max(buffer.alignment, bytes);
    }
    host.alignment = std::max(host.alignment, buffer.alignment);
  }
}

}  // namespace fusewright
