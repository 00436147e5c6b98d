#include "device_lower/analysis/overlaps.h"

#include <numeric>

#include "device_lower/analysis/ownership.h"

namespace fusewright {
namespace {

using Constraint = PackingProblem::Constraint;

// kSameOffset is 0, which absorbs any period in a least common multiple.
int64_t stricter(int64_t a, int64_t b) {
  return a == Constraint::kNever || b == Constraint::kNever ? Constraint::kNever : std::lcm(a, b);
}

void addHazards(const Outline& outline, const Ownership& ownership, size_t a, size_t b,
                Overlap& overlap) {
  if (!outline.sites[a].writes && !outline.sites[b].writes) return;
  std::vector<Hazard> open = orderings(outline, a, b);
  std::erase_if(open,
                [&](const Hazard& hazard) { return isOrdered(outline, hazard, outline.barriers); });
  if (open.empty()) return;
  int64_t period = Constraint::kNever;
  if (const auto periods = ownership.threadPeriods(a, b)) {
    period = 1;
    for (const Expr& each : *periods)
      period = stricter(period, each.asConstant().value_or(Constraint::kSameOffset));
  }
  for (const Hazard& hazard : open) overlap.hazards.push_back({hazard, period});
}

}  // namespace

int64_t Overlap::period(const Outline& outline, const std::vector<Barrier>& added) const {
  int64_t result = is_impossible ? Constraint::kNever : 1;
  for (const OpenHazard& open : hazards) {
    if (!isOrdered(outline, open.hazard, added)) result = stricter(result, open.period);
  }
  return result;
}

std::vector<Overlap> possibleOverlaps(const Outline& outline, const std::vector<Tenant>& tenants) {
  const Ownership ownership(outline);
  std::vector<Overlap> overlaps;
  for (size_t i = 0; i < tenants.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const bool i_is_later = tenants[i].outer.first >= tenants[j].outer.first;
      Overlap& overlap = overlaps.emplace_back(Overlap{
          i_is_later ? j : i, i_is_later ? i : j, tenants[i].outer.overlaps(tenants[j].outer)});
      if (overlap.is_impossible) continue;
      for (const size_t a : tenants[i].sites) {
        for (const size_t b : tenants[j].sites) addHazards(outline, ownership, a, b, overlap);
      }
    }
  }
  return overlaps;
}

}  // namespace fusewright
