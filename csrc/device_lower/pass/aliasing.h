// Gives a later buffer (the guest) an earlier one's storage (the host), at the cost of no barrier.
// Both need the same memory, element count and element width. A guest never hosts.
#pragma once

#include "device_lower/pass_context.h"

namespace fusewright {

// For registers and shared buffers that share loops, and take turns within each iteration.
void aliasInner(kir::Kernel& kernel, PassContext& context);

// For registers whose outer intervals are disjoint. Shared buffers are left to the allocator.
void aliasOuter(kir::Kernel& kernel, PassContext& context);

// What stands against `guest` taking the storage of `host`, whose inner intervals are disjoint.
std::optional<std::string> objectionToAlias(kir::Kernel kernel, kir::BufferId guest,
                                            kir::BufferId host);

}  // namespace fusewright
