#include "device_lower/analysis/packing.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <optional>
#include <random>

#include "base/arithmetic.h"

namespace fusewright {
namespace {

using Constraint = PackingProblem::Constraint;

// A step is one comparison in a tight loop. Working out where an item may lie takes several.
constexpr int64_t kStepsPerVisit = 4;

// The least distance from `from` up to `to`, of at least `distance`, that a constraint allows.
int64_t nextAllowed(int64_t distance, int64_t from_size, int64_t to_size, int64_t period) {
  if (distance >= from_size || distance <= -to_size) return distance;
  if (period == Constraint::kNever) return from_size;
  if (period == Constraint::kSameOffset) return distance <= 0 ? 0 : from_size;
  return std::min(roundUp(distance, period), from_size);
}

// Whether any search can stop, and the best packing so far.
struct Progress {
  const PackingProblem& problem;
  int64_t steps_left;
  Packing best;

  bool isOver() const { return steps_left <= 0 || best.height <= problem.lower_bound; }

  void offer(const std::vector<int64_t>& offsets) {
    int64_t height = 0;
    for (size_t i = 0; i < offsets.size(); ++i) {
      height = std::max(height, offsets[i] + problem.items[i].size);
    }
    if (best.offsets.empty() || height < best.height) best = {offsets, height};
  }
};

// Fills memory from the bottom: the item that can lie lowest goes next, and an order breaks ties.
// It anneals the order, advancing one item at a time from where the packing is highest.
class OrderSearch {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): equal problems must give equal packings
  explicit OrderSearch(Progress& progress)
      : progress_(progress),
        items_(progress.problem.items),
        exclusive_(items_.size()),
        overlappable_(items_.size()) {
    for (const auto& [a, b, period] : progress.problem.constraints) {
      if (period == Constraint::kNever) {
        exclusive_[a].push_back(b);
        exclusive_[b].push_back(a);
      } else {
        overlappable_[a].push_back({b, period});
        overlappable_[b].push_back({a, period});
      }
    }
  }

  void run() {
    // Items with many conflicts, which as a rule live long, start at the bottom.
    std::vector<size_t> order(items_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return exclusive_[i].size(); });
    const auto budget = static_cast<double>(progress_.steps_left);
    std::vector<int64_t> offsets = fill(order);
    double cost = excess(offsets);
    while (!progress_.isOver()) {
      std::vector<size_t> changed = order;
      advance(pickCulprit(offsets), changed);
      std::vector<int64_t> trial = fill(changed);
      const double trial_cost = excess(trial);
      const double tolerance = kFirstTolerance * static_cast<double>(progress_.steps_left) / budget;
      if (trial_cost > cost * (1 + tolerance * randomFraction())) continue;
      order = std::move(changed);
      offsets = std::move(trial);
      cost = trial_cost;
    }
  }

 private:
  static constexpr double kFirstTolerance = 0.1;
  static constexpr int kCandidates = 9;
  static constexpr int64_t kPlaced = std::numeric_limits<int64_t>::max();

  struct Neighbour {
    size_t item;
    int64_t period;
  };

  // The standard distributions differ between libraries.
  double randomFraction() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

  // To an earlier place, mostly a much earlier one.
  void advance(size_t item, std::vector<size_t>& order) {
    const auto from = std::ranges::find(order, item);
    const auto places = static_cast<double>(from - order.begin() + 1);
    const auto to = static_cast<ptrdiff_t>(randomFraction() * randomFraction() * places);
    std::rotate(order.begin() + to, from, from + 1);
  }

  // An item that ends near the top, or one that conflicts with it.
  size_t pickCulprit(const std::vector<int64_t>& offsets) {
    std::array<size_t, kCandidates> candidates{};
    for (size_t& item : candidates) item = random_() % items_.size();
    const size_t high =
        std::ranges::max(candidates, {}, [&](size_t i) { return offsets[i] + items_[i].size; });
    const std::vector<size_t>& others = exclusive_[high];
    return random_() % 3 == 0 || others.empty() ? high : others[random_() % others.size()];
  }

  // Unlike the height, it falls whenever any one peak does.
  double excess(const std::vector<int64_t>& offsets) const {
    double total = 0;
    for (size_t i = 0; i < items_.size(); ++i) {
      const auto over =
          static_cast<double>(offsets[i] + items_[i].size - progress_.problem.lower_bound);
      if (over > 0) total += over * over * over;
    }
    return total;
  }

  // `offset`, or a higher one if the item's alignment or what it would overlap there forbids it.
  int64_t adjust(size_t item, int64_t offset, const std::vector<int64_t>& offsets) const {
    for (const auto& [other, period] : overlappable_[item]) {
      if (offsets[other] < 0) continue;
      offset = offsets[other] +
               nextAllowed(offset - offsets[other], items_[other].size, items_[item].size, period);
    }
    return items_[item].alignment == 1 ? offset : roundUp(offset, items_[item].alignment);
  }

  std::vector<int64_t> fill(const std::vector<size_t>& order) {
    const size_t count = items_.size();
    std::vector<size_t> rank(count);
    for (size_t i = 0; i < count; ++i) rank[order[i]] = i;

    std::vector<int64_t> offsets(count, -1);
    std::vector<int64_t> floors(count);  // by rank
    int64_t level = 0;
    auto next = floors.begin();
    for (size_t placed = 0; placed < count;) {
      next = std::find(next, floors.end(), level);
      if (next == floors.end()) next = std::ranges::min_element(floors);
      level = *next;
      const size_t item = order[next - floors.begin()];
      progress_.steps_left -= kStepsPerVisit * (1 + std::ssize(overlappable_[item])) +
                              std::ssize(items_) + std::ssize(exclusive_[item]);
      *next = adjust(item, level, offsets);
      if (*next != level) continue;
      offsets[item] = level;
      *next = kPlaced;
      ++placed;
      const int64_t end = level + items_[item].size;
      for (size_t other : exclusive_[item]) {
        floors[rank[other]] = std::max(floors[rank[other]], end);
      }
    }
    progress_.offer(offsets);
    return offsets;
  }

  Progress& progress_;
  const std::vector<PackingProblem::Item>& items_;
  std::vector<std::vector<size_t>> exclusive_;
  std::vector<std::vector<Neighbour>> overlappable_;
  std::mt19937_64 random_;
};

// Branch and bound. Every item lies as low as the decisions so far let it. Where two then break
// their constraint, any packing has them further apart one way or the other: two branches.
class ExactSearch {
 public:
  explicit ExactSearch(Progress& progress)
      : progress_(progress), items_(progress.problem.items), above_(items_.size()) {}

  void run() { search(std::vector<int64_t>(items_.size())); }

 private:
  // offset[to] >= offset[from] + distance
  struct Decision {
    size_t from;
    size_t to;
    int64_t distance;
  };

  Decision separate(size_t from, size_t to, int64_t period,
                    const std::vector<int64_t>& offsets) const {
    return {from, to,
            nextAllowed(offsets[to] - offsets[from], items_[from].size, items_[to].size, period)};
  }

  // Raises items until all decisions hold. False if that cannot beat the best packing, which also
  // ends a cycle of decisions.
  bool enforce(const Decision& first, std::vector<int64_t>& offsets) {
    pending_.assign(1, first);
    while (!pending_.empty()) {
      const auto [from, to, distance] = pending_.back();
      pending_.pop_back();
      if (offsets[to] >= offsets[from] + distance) continue;
      offsets[to] = roundUp(offsets[from] + distance, items_[to].alignment);
      progress_.steps_left -= kStepsPerVisit * (1 + std::ssize(above_[to]));
      if (offsets[to] + items_[to].size >= progress_.best.height || progress_.isOver())
        return false;
      pending_.insert(pending_.end(), above_[to].begin(), above_[to].end());
    }
    return true;
  }

  void search(const std::vector<int64_t>& offsets) {
    for (size_t i = 0; i < items_.size(); ++i) {
      if (offsets[i] + items_[i].size >= progress_.best.height) return;
    }
    // The clash that is dearest to resolve goes first, since it prunes the most.
    std::optional<std::array<Decision, 2>> branches;
    int64_t highest = -1;
    const auto top = [&](const Decision& decision) {
      return offsets[decision.from] + decision.distance + items_[decision.to].size;
    };
    for (const auto& [a, b, period] : progress_.problem.constraints) {
      std::array<Decision, 2> ways = {separate(a, b, period, offsets)};
      if (ways[0].distance == offsets[b] - offsets[a]) continue;
      ways[1] = separate(b, a, period, offsets);
      if (top(ways[1]) < top(ways[0])) std::swap(ways[0], ways[1]);
      if (top(ways[0]) <= highest) continue;
      highest = top(ways[0]);
      branches = ways;
    }
    progress_.steps_left -= kStepsPerVisit * std::ssize(progress_.problem.constraints);
    if (!branches) return progress_.offer(offsets);
    for (const Decision& decision : *branches) {
      if (progress_.isOver()) return;
      std::vector<int64_t> raised = offsets;
      above_[decision.from].push_back(decision);
      if (enforce(decision, raised)) search(raised);
      above_[decision.from].pop_back();
    }
  }

  Progress& progress_;
  const std::vector<PackingProblem::Item>& items_;
  std::vector<std::vector<Decision>> above_;  // by `from`
  std::vector<Decision> pending_;
};

// Past this many items the exact search never gets far enough to help.
constexpr size_t kMaxExactItems = 16;
constexpr int64_t kStepsBeforeExact = 100'000;

}  // namespace

Packing pack(const PackingProblem& problem, int64_t steps) {
  if (problem.items.empty()) return {};
  const int64_t exact_steps =
      problem.items.size() <= kMaxExactItems ? steps - std::min(steps / 4, kStepsBeforeExact) : 0;
  Progress progress{problem, steps - exact_steps};
  OrderSearch(progress).run();
  progress.steps_left += exact_steps;
  if (!progress.isOver()) ExactSearch(progress).run();
  return progress.best;
}

}  // namespace fusewright
