#include "device_lower/analysis/promotion.h"

#include <algorithm>

#include "base/text.h"
#include "device_lower/analysis/liveness.h"

namespace fusewright {

std::vector<PlannedBarrier> promotedBarriers(const Outline& outline) {
  std::vector<Tenant> tenants = sharedTenants(outline, SharedHome::KernelTop);
  std::erase_if(tenants, [](const Tenant& tenant) { return tenant.sites.empty(); });
  std::ranges::stable_sort(tenants, {}, [](const Tenant& tenant) { return tenant.outer.first; });
  std::vector<Barrier> sure = outline.barriers;
  std::erase_if(sure, [&](const Barrier& barrier) { return !outline.isSure(barrier); });

  std::vector<PlannedBarrier> planned;
  for (const Tenant& next : tenants) {
    // A barrier ahead of an earlier write serves every interval that was open then.
    std::vector<std::string> freed;
    for (const Tenant& dead : tenants) {
      const auto isBetween = [&](const Barrier& barrier) {
        return dead.outer.last < barrier.position && barrier.position <= next.outer.first;
      };
      if (dead.promoted && dead.outer.last < next.outer.first &&
          std::ranges::none_of(sure, isBetween)) {
        freed.push_back(outline.kernel.buffers[dead.host].name);
      }
    }
    if (freed.empty()) continue;
    const Barrier place{
        *std::prev(std::ranges::upper_bound(outline.scopes[0].gaps, next.outer.first)), 0};
    sure.push_back(place);
    planned.push_back({place,
                       {.cause = kir::SyncCause::Promotion,
                        .reason = str("promoteReuse frees ", join(freed), " before ",
                                      outline.kernel.buffers[next.host].name, " is written")}});
  }
  return planned;
}

}  // namespace fusewright
