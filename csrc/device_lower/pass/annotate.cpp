#include "device_lower/pass/annotate.h"

#include <algorithm>

#include "device_lower/analysis/liveness.h"
#include "kernel_ir/launch.h"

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

void chooseIndexType(kir::Kernel& kernel, PassContext& context) {
  const std::optional<Bindings>& example = context.assumptions.example();
  bool is_known = example.has_value();
  if (!is_known) {
    is_known = kir::symbolsOf(kernel).empty() &&
               std::ranges::all_of(kernel.launch.values,
                                   [](const Expr& dim) { return dim.asConstant().has_value(); });
  }
  kernel.index_type = is_known && kir::indicesFitInt32(kernel, example.value_or(Bindings{}))
                          ? DataType::Int32
                          : DataType::Int64;
}

}  // namespace fusewright
