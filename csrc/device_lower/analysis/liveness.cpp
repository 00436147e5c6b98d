#include "device_lower/analysis/liveness.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace fusewright {
namespace {

void extend(Interval& interval, const Interval& more) {
  if (more.last < more.first) return;
  const bool is_empty = interval.last < interval.first;
  interval =
      is_empty ? more
               : Interval{std::min(interval.first, more.first), std::max(interval.last, more.last)};
}

}  // namespace

std::vector<bool> usedByOtherRoles(const Outline& outline) {
  std::vector<bool> is_used(outline.kernel.buffers.size());
  for (const Site& site : outline.sites) {
    if (site.roles != kir::kMainRole) is_used[site.access.buffer] = true;
  }
  return is_used;
}

std::vector<Lifetime> lifetimesOf(const Outline& outline, SharedHome home) {
  std::vector<Lifetime> lifetimes(outline.kernel.buffers.size());
  const std::vector<bool> leaves_main_role = usedByOtherRoles(outline);
  for (const Site& site : outline.sites) {
    const kir::BufferId buffer = site.access.buffer;
    const bool at_top = (home == SharedHome::KernelTop || leaves_main_role[buffer]) &&
                        outline.kernel.buffers[buffer].memory == MemoryType::Shared;
    const size_t allocated_in =
        outline.commonScope(at_top ? 0 : outline.home_of[buffer], site.scope);
    Interval widened{site.position, site.position};
    extend(lifetimes[buffer].inner, widened);
    for (size_t scope = site.scope; scope != allocated_in; scope = outline.scopes[scope].parent) {
      if (outline.scopes[scope].index) widened = outline.scopes[scope].span;
    }
    // Another block may write it at any time, and an mbarrier's bytes may serve nothing else.
    const kir::Buffer& about = outline.kernel.buffers[buffer];
    if (about.holds_mbarriers || (about.memory == MemoryType::Shared && about.crosses_blocks))
      widened = outline.scopes[0].span;
    if (about.memory == MemoryType::Shared && site.roles != kir::kMainRole) {
      const auto isMain = [&](size_t other) {
        return outline.sites[other].roles == kir::kMainRole;
      };
      if (site.writes) widened.first = 0;
      // Only a write that the main role waits for is known to have ended.
      if (!site.writes || std::ranges::none_of(outline.sites_of[buffer], isMain))
        widened.last = outline.scopes[0].span.last;
    }
    extend(lifetimes[buffer].outer, widened);
  }
  return lifetimes;
}

std::vector<Tenant> sharedTenants(const Outline& outline, SharedHome home) {
  const std::vector<kir::Buffer>& buffers = outline.kernel.buffers;
  const std::vector<Lifetime> lifetimes = lifetimesOf(outline, home);
  std::vector<Tenant> tenants;
  for (kir::BufferId id = 0; id < buffers.size(); ++id) {
    if (buffers[id].memory == MemoryType::Shared && !buffers[id].alias) tenants.push_back({id});
  }
  for (kir::BufferId id = 0; id < buffers.size(); ++id) {
    if (buffers[id].memory != MemoryType::Shared) continue;
    Tenant& tenant = *std::ranges::find(tenants, outline.kernel.hostOf(id), &Tenant::host);
    extend(tenant.outer, lifetimes[id].outer);
    tenant.promoted |= buffers[id].promote_reuse;
    tenant.sites.insert(tenant.sites.end(), outline.sites_of[id].begin(),
                        outline.sites_of[id].end());
  }
  return tenants;
}

int64_t mostBytesLive(const std::vector<Tenant>& tenants, const std::vector<int64_t>& sizes) {
  int64_t most = 0;
  for (const Tenant& born : tenants) {
    int64_t padded = 0;
    int64_t widest_padding = 0;
    for (size_t i = 0; i < tenants.size(); ++i) {
      if (!tenants[i].outer.overlaps({born.outer.first, born.outer.first})) continue;
      padded += roundUp(sizes[i], kSharedAlignment);
      widest_padding = std::max(widest_padding, roundUp(sizes[i], kSharedAlignment) - sizes[i]);
    }
    most = std::max(most, padded - widest_padding);
  }
  return most;
}

}  // namespace fusewright
