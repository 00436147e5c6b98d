#include "device_lower/arena_plan.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "device_lower/analysis/lifetime_packing.h"

namespace fusewright {
namespace {

// What the arena may add to the peak, for the allocations that it saves.
constexpr int64_t kAllowedBytes = int64_t{1} << 20;
constexpr int64_t kAllowedPercent = 2;

int64_t alignedBytes(const MemoryPlan::Buffer& buffer) {
  return roundUp(buffer.bytes, ArenaPlan::kAlignment);
}

// Of the buffers in the arena and of those outside it, for each step.
struct LiveBytes {
  std::vector<int64_t> inside;
  std::vector<int64_t> outside;

  explicit LiveBytes(const ArenaPlan& plan)
      : inside(plan.steps.size() + 1), outside(plan.steps.size() + 1) {
    for (const MemoryPlan::Buffer& buffer : plan.buffers) {
      std::vector<int64_t>& changes = buffer.note.empty() ? inside : outside;
      changes[buffer.lifetime.inner.first] += alignedBytes(buffer);
      changes[buffer.lifetime.inner.last + 1] -= alignedBytes(buffer);
    }
    std::partial_sum(inside.begin(), inside.end(), inside.begin());
    std::partial_sum(outside.begin(), outside.end(), outside.begin());
  }
};

bool raisesPeak(const LiveBytes& live, int64_t arena, const std::vector<int64_t>& argument_bytes) {
  int64_t apart = 0;
  int64_t together = 0;
  for (size_t step = 0; step < argument_bytes.size(); ++step) {
    const int64_t others = argument_bytes[step] + live.outside[step];
    apart = std::max(apart, others + live.inside[step]);
    together = std::max(together, others + arena);
  }
  return together - apart > kAllowedBytes + apart / 100 * kAllowedPercent;
}

// Returns the arena's size.
int64_t assignOffsets(const std::vector<MemoryPlan::Buffer*>& members) {
  std::vector<LiveItem> items;
  for (const MemoryPlan::Buffer* member : members) {
    const Interval& live = member->lifetime.inner;
    items.push_back({live.first, live.last + 1, alignedBytes(*member)});
  }
  const Packing packing = packLifetimes(items, planningStepsFor(items.size()));
  for (size_t i = 0; i < members.size(); ++i) members[i]->offset = packing.offsets[i];
  return packing.height;
}

}  // namespace

ArenaPlan planArena(std::vector<std::string> steps, std::vector<MemoryPlan::Buffer> buffers,
                    const std::vector<int64_t>& argument_bytes) {
  ArenaPlan plan{std::move(steps), std::move(buffers)};
  std::vector<MemoryPlan::Buffer*> members;
  for (MemoryPlan::Buffer& buffer : plan.buffers) {
    if (buffer.note.empty() && buffer.bytes == 0) buffer.note = "empty";
    if (buffer.note.empty()) members.push_back(&buffer);
  }
  std::ranges::stable_sort(members, {}, &MemoryPlan::Buffer::bytes);
  const std::vector<int64_t> arguments_kept(plan.steps.size());
  for (;;) {
    const LiveBytes live(plan);
    const auto fits = [&](int64_t arena) {
      return !raisesPeak(live, arena, argument_bytes) && !raisesPeak(live, arena, arguments_kept);
    };
    plan.lower_bound_bytes = std::ranges::max(live.inside);
    if (fits(plan.lower_bound_bytes)) {
      plan.bytes = assignOffsets(members);
      plan.peak_bytes = plan.bytes + std::ranges::max(live.outside);
      if (fits(plan.bytes)) return plan;
    }
    // With no members it fits.
    for (const int64_t largest = members.back()->bytes;
         !members.empty() && members.back()->bytes == largest; members.pop_back()) {
      members.back()->offset.reset();
      members.back()->note = "it would raise the peak in the arena";
    }
  }
}

}  // namespace fusewright
