// When each buffer's contents matter.
#pragma once

#include <vector>

#include "device_lower/analysis/outline.h"

namespace fusewright {

// Where a shared buffer counts as allocated. Registers always count at their Allocate.
enum class SharedHome : uint8_t { KernelTop, Allocation };

// By buffer. The inner interval spans its accesses. The outer one widens each access to the
// outermost loop that encloses it but not the allocation.
//
// Positions tell the time of the main role. Another role may write at any time before that, and
// read at any time after, and the outer interval says so. Where two do not overlap, the main role
// is thus the last to use the one and the first to use the other.
std::vector<Lifetime> lifetimesOf(const Outline& outline, SharedHome home);

// By buffer: whether any role but the main one reads or writes it.
std::vector<bool> usedByOtherRoles(const Outline& outline);

// A shared buffer that owns its storage, together with its guests.
struct Tenant {
  kir::BufferId host;
  Interval outer;
  bool promoted = false;
  std::vector<size_t> sites;
};
// In order of definition.
std::vector<Tenant> sharedTenants(const Outline& outline, SharedHome home);

// The least height of any packing: the most bytes live at once, all but the topmost padded.
int64_t mostBytesLive(const std::vector<Tenant>& tenants, const std::vector<int64_t>& sizes);

inline constexpr int kSharedAlignment = 16;

}  // namespace fusewright
