#include "device_lower/pass/barriers.h"

#include <algorithm>

#include "base/text.h"
#include "device_lower/analysis/find_hazards.h"
#include "device_lower/pass/barrier_edits.h"

namespace fusewright {
namespace {

constexpr size_t kMostReasonsShown = 3;

kir::Sync explain(const Outline& outline, const Barrier& barrier,
                  const std::vector<Hazard>& hazards, const std::vector<Barrier>& all) {
  std::vector<Barrier> others = all;
  std::erase_if(others, [&](const Barrier& each) { return each.position == barrier.position; });
  kir::Sync sync{barrier.reach, kir::SyncCause::Overlap};
  std::vector<std::string> reasons;
  for (const Hazard& hazard : hazards) {
    if (hazard.scope != barrier.scope || !isOrdered(outline, hazard, {barrier})) continue;
    const Site& earlier = outline.sites[hazard.earlier];
    const Site& later = outline.sites[hazard.later];
    if (earlier.access.buffer == later.access.buffer) sync.cause = kir::SyncCause::DataFlow;
    // Across a back-edge, what matters is a read before the next write that nothing else guards.
    if (hazard.crosses_back_edge && !reasons.empty() &&
        (earlier.writes || isOrdered(outline, hazard, others)))
      continue;
    const std::string reason = describe(outline, hazard);
    if (reasons.size() < kMostReasonsShown && std::ranges::count(reasons, reason) == 0)
      reasons.push_back(reason);
  }
  sync.reason = join(reasons, "; ");
  return sync;
}

}  // namespace

void insertBarriers(kir::Kernel& kernel, PassContext& /*context*/) {
  openBranches(kernel.body);
  kir::number(kernel.body);
  const Outline outline(kernel);
  std::vector<Hazard> hazards = findHazards(outline, outline.barriers);
  std::ranges::stable_sort(hazards, {}, [&](const Hazard& hazard) {
    return std::pair(hazard.crosses_back_edge,
                     hazard.crosses_back_edge && outline.sites[hazard.earlier].writes);
  });
  std::vector<PlannedBarrier> planned;
  const std::vector<Barrier> barriers = fewestBarriers(outline, hazards, outline.barriers);
  for (const Barrier& barrier : barriers) {
    planned.push_back({barrier, explain(outline, barrier, hazards, barriers)});
  }
  insertPlanned(kernel, planned);
}

}  // namespace fusewright
