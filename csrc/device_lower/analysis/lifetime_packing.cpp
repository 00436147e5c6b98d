#include "device_lower/analysis/lifetime_packing.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <utility>

#include "device_lower/analysis/skyline.h"

namespace fusewright {
namespace {

// Counts time in sections: the moments at which the live items are not all live at another too.
std::vector<LiveItem> inSections(std::vector<LiveItem> items) {
  std::vector<std::pair<int64_t, bool>> events;  // the time, and whether an item begins
  for (const LiveItem& item : items)
    events.insert(events.end(), {{item.begin, true}, {item.end, false}});
  std::ranges::sort(events);
  std::vector<int64_t> moments;
  for (size_t i = 0; i + 1 < events.size(); ++i) {
    if (events[i].second && !events[i + 1].second) moments.push_back(events[i].first);
  }
  for (LiveItem& item : items) {
    for (int64_t* time : {&item.begin, &item.end})
      *time = std::ranges::lower_bound(moments, *time) - moments.begin();
  }
  return items;
}

PackingProblem conflictsOf(const std::vector<LiveItem>& items,
                           const std::vector<size_t>& by_birth) {
  PackingProblem problem{.lower_bound = mostLiveAtOnce(items)};
  for (size_t a = 0; a < by_birth.size(); ++a) {
    const LiveItem& item = items[by_birth[a]];
    problem.items.push_back({item.size});
    for (size_t b = a + 1; b < by_birth.size() && items[by_birth[b]].begin < item.end; ++b)
      problem.constraints.push_back({a, b});
  }
  return problem;
}

// Items that are placed as one rectangle.
struct Bundle : LiveItem {
  std::vector<std::pair<size_t, int64_t>> members;  // each with its offset in the bundle
};

// Restarts a skyline search with other bundles, priorities and capacities, always on the highest
// of the runs of items that no lifetime links.
class Restarts {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): equal problems must give equal packings
  Restarts(const std::vector<LiveItem>& items, Packing& best, int64_t steps)
      : items_(inSections(items)),
        bound_(mostLiveAtOnce(items)),
        best_(best),
        skyline_(std::ranges::max(items_, {}, &LiveItem::end).end, steps) {}

  void run(const std::vector<size_t>& by_birth) {
    const std::vector<std::vector<size_t>> runs = unlinkedRuns(items_, by_birth);
    std::vector<int64_t> heights;
    heights.reserve(runs.size());
    for (const std::vector<size_t>& each : runs) heights.push_back(heightOf(each));
    for (int64_t attempt = 1; best_.height > bound_ && skyline_.hasStepsLeft(); ++attempt) {
      const size_t highest = std::ranges::max_element(heights) - heights.begin();
      tryOnce(runs[highest], attempt);
      heights[highest] = heightOf(runs[highest]);
      best_.height = std::ranges::max(heights);
    }
  }

 private:
  // The standard distributions differ between libraries.
  double fraction() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

  int64_t heightOf(const std::vector<size_t>& run) const {
    int64_t height = 0;
    for (const size_t i : run) height = std::max(height, best_.offsets[i] + items_[i].size);
    return height;
  }

  // Joins two bundles whose keys agree, where the first's is `tail` and the second's `head`.
  template <class Key>
  bool joinPairs(std::vector<Bundle>& bundles, const Key& tail, const Key& head, double refused) {
    std::multimap<std::pair<int64_t, int64_t>, size_t> waiting;
    for (size_t i = 0; i < bundles.size(); ++i) waiting.emplace(head(bundles[i]), i);
    for (size_t i = 0; i < bundles.size(); ++i) {
      Bundle& first = bundles[i];
      if (first.members.empty()) continue;
      auto [found, end] = waiting.equal_range(tail(first));
      while (found != end && (found->second == i || bundles[found->second].members.empty()))
        ++found;
      if (found == end || !verdicts_.try_emplace(found->first, fraction() >= refused).first->second)
        continue;
      Bundle& second = bundles[found->second];
      waiting.erase(found);
      const bool is_stacked = first.end == second.end;
      for (const auto& [item, offset] : std::exchange(second.members, {}))
        first.members.emplace_back(item, offset + (is_stacked ? first.size : 0));
      first.size += is_stacked ? second.size : 0;
      first.end = second.end;
    }
    skyline_.charge(kStepsToBundle * std::ssize(bundles));
    return std::erase_if(bundles, [](const Bundle& each) { return each.members.empty(); }) > 0;
  }

  // An item takes over from one of its size that ends where it begins, and items of one lifetime
  // are stacked. That leaves far fewer choices, but may lose the best, so a part is `refused`.
  std::vector<Bundle> bundled(const std::vector<size_t>& run, double refused) {
    verdicts_.clear();
    std::vector<Bundle> bundles;
    for (const size_t i : run) {
      bundles.push_back({items_[i], {{i, 0}}});
      std::swap(bundles.back(), bundles[random_() % bundles.size()]);
    }
    using Key = std::pair<int64_t, int64_t> (*)(const Bundle&);
    const Key death = [](const Bundle& each) { return std::pair(each.end, each.size); };
    const Key birth = [](const Bundle& each) { return std::pair(each.begin, each.size); };
    const Key life = [](const Bundle& each) { return std::pair(each.begin, each.end); };
    for (bool has_joined = true; has_joined;) {
      has_joined =
          joinPairs(bundles, death, birth, refused) || joinPairs(bundles, life, life, refused);
    }
    std::ranges::stable_sort(bundles, {}, &LiveItem::begin);
    return bundles;
  }

  void tryOnce(const std::vector<size_t>& run, int64_t attempt) {
    const std::vector<Bundle> bundles = bundled(run, std::pow(fraction(), 10));
    const double part = random_() % 2 == 0 ? 0 : (1 + fraction()) / 2;
    Skyline::Attempt plan{
        .capacity =
            bound_ + static_cast<int64_t>(part * static_cast<double>(best_.height - 1 - bound_)),
        .most_failures = std::ssize(bundles) * std::min<int64_t>(attempt & -attempt, 4),
        .by_level = random_() % 2 == 0};
    const double weight_of_size = fraction();
    for (const Bundle& bundle : bundles) {
      const auto length = static_cast<double>(bundle.end - bundle.begin);
      plan.items.push_back(bundle);
      plan.priorities.push_back(2 * (1 - weight_of_size) * std::log(length) + fraction() +
                                weight_of_size * std::log(static_cast<double>(bundle.size)));
    }
    const std::optional<std::vector<int64_t>> offsets = skyline_.search(std::move(plan));
    for (size_t i = 0; offsets && i < bundles.size(); ++i) {
      for (const auto& [item, offset] : bundles[i].members)
        best_.offsets[item] = (*offsets)[i] + offset;
    }
  }

  static constexpr int64_t kStepsToBundle = 100;

  std::vector<LiveItem> items_;
  int64_t bound_;
  Packing& best_;
  Skyline skyline_;
  std::map<std::pair<int64_t, int64_t>, bool> verdicts_;  // whether bundles of a key are joined
  std::mt19937_64 random_;
};

}  // namespace

int64_t mostLiveAtOnce(const std::vector<LiveItem>& items) {
  std::map<int64_t, int64_t> changes;
  for (const auto& [begin, end, size] : items) {
    changes[begin] += size;
    changes[end] -= size;
  }
  int64_t live = 0;
  int64_t most = 0;
  for (const auto& [time, change] : changes) most = std::max(most, live += change);
  return most;
}

int64_t planningStepsFor(size_t items) {
  constexpr int64_t kStepsForEachPair = 2'000;
  constexpr int64_t kMostSteps = 60'000'000;
  const auto count = static_cast<int64_t>(items);
  return std::min(kLoweringPackingSteps + count * count * kStepsForEachPair, kMostSteps);
}

Packing packLifetimes(const std::vector<LiveItem>& items, int64_t steps) {
  if (items.empty()) return {};
  std::vector<size_t> by_birth(items.size());
  std::iota(by_birth.begin(), by_birth.end(), 0);
  std::ranges::stable_sort(by_birth, {}, [&](size_t i) { return items[i].begin; });
  const int64_t first_steps = std::min(steps, kLoweringPackingSteps);
  const Packing first = pack(conflictsOf(items, by_birth), first_steps);
  Packing best = first;
  for (size_t i = 0; i < items.size(); ++i) best.offsets[by_birth[i]] = first.offsets[i];
  Restarts(items, best, steps - first_steps).run(by_birth);
  return best;
}

}  // namespace fusewright
