#include "device_lower/analysis/hazards.h"

#include <algorithm>

#include "base/error.h"

namespace fusewright {
namespace {

// Whether `barrier` runs whenever the site does, in the same iteration of the hazard's scope.
bool accompanies(const Outline& outline, const Barrier& barrier, size_t site_scope,
                 size_t other_scope) {
  for (size_t scope = barrier.scope; scope != 0; scope = outline.scopes[scope].parent) {
    if (outline.encloses(scope, site_scope) || outline.encloses(scope, other_scope)) return true;
    if (!outline.scopes[scope].is_sure) return false;
  }
  return true;
}

bool orders(const Outline& outline, const Hazard& hazard, const Barrier& barrier) {
  const Site& earlier = outline.sites[hazard.earlier];
  if (barrier.reach < hazard.reach || (barrier.roles & earlier.roles) == 0) return false;
  const Site& later = outline.sites[hazard.later];
  // Copies into one buffer may be in flight together, since they fill different stages.
  const bool refills = later.writes && later.access.buffer == earlier.access.buffer;
  const bool follows = (refills ? earlier.position : earlier.completes) < barrier.position;
  const bool precedes = barrier.position <= later.position;
  if (!hazard.crosses_back_edge)
    return follows && precedes && accompanies(outline, barrier, earlier.scope, later.scope);
  return outline.encloses(hazard.scope, barrier.scope) &&
         ((follows && accompanies(outline, barrier, earlier.scope, earlier.scope)) ||
          (precedes && accompanies(outline, barrier, later.scope, later.scope)));
}

// Each hazard of a scope allows a run of its gaps; in a loop, the run may wrap around.
class GapChooser {
 public:
  GapChooser(const Outline& outline, std::vector<Hazard> hazards)
      : outline_(outline), hazards_(std::move(hazards)) {
    for (const int position : outline.scopes[hazards_[0].scope].gaps) {
      gaps_.push_back({position, hazards_[0].scope, hazards_[0].reach,
                       outline.sites[hazards_[0].earlier].roles});
    }
  }

  // Greedy choice is best on a line. On a circle, try each way of serving one wrapping hazard.
  std::vector<Barrier> choose() const {
    const auto wrapping = std::ranges::find(hazards_, true, &Hazard::crosses_back_edge);
    if (wrapping == hazards_.end()) return sweep({}, 0);
    std::vector<Barrier> best;
    // Blocks wait for each other as late as they can, and so perhaps in the next iteration.
    const int latest = outline_.sites[wrapping->later].position;
    const size_t end = wrapping->reach == kir::SyncScope::Block
                           ? gaps_.size()
                           : std::ranges::count_if(
                                 gaps_, [&](const Barrier& gap) { return gap.position <= latest; });
    for (size_t tried = 1; tried <= gaps_.size(); ++tried) {
      const size_t gap = (end + gaps_.size() - tried) % gaps_.size();
      if (!orders(outline_, *wrapping, gaps_[gap])) continue;
      std::vector<Barrier> chosen = sweep({gaps_[gap]}, gap + 1);
      if (best.empty() || chosen.size() < best.size()) best = std::move(chosen);
    }
    return best;
  }

 private:
  // Puts a barrier in each gap that is the last chance for a hazard still open.
  std::vector<Barrier> sweep(std::vector<Barrier> chosen, size_t start) const {
    for (size_t step = 0; step < gaps_.size(); ++step) {
      const Barrier& here = gaps_[(start + step) % gaps_.size()];
      const Barrier& next = gaps_[(start + step + 1) % gaps_.size()];
      const auto endsHere = [&](const Hazard& hazard) {
        return orders(outline_, hazard, here) &&
               (step + 1 == gaps_.size() || !orders(outline_, hazard, next)) &&
               !isOrdered(outline_, hazard, chosen);
      };
      if (std::ranges::any_of(hazards_, endsHere)) chosen.push_back(here);
    }
    return chosen;
  }

  const Outline& outline_;
  std::vector<Hazard> hazards_;
  std::vector<Barrier> gaps_;
};

}  // namespace

std::vector<Hazard> orderings(const Outline& outline, size_t a, size_t b) {
  if (outline.sites[a].roles != outline.sites[b].roles) return {};
  if (a > b) std::swap(a, b);
  std::vector<Hazard> hazards;
  const size_t common = outline.commonScope(outline.sites[a].scope, outline.sites[b].scope);
  // The barrier between a copy and its reader stands in the loop of its wait.
  const size_t awaited_in =
      outline.commonScope(outline.sites[a].completes_in, outline.sites[b].scope);
  if (outline.sites[a].position < outline.sites[b].position)
    hazards.push_back({a, b, outline.sites[b].writes ? common : awaited_in, false});
  for (size_t scope = common; scope != 0; scope = outline.scopes[scope].parent) {
    if (!outline.scopes[scope].index) continue;
    hazards.push_back({b, a, scope, true});
    if (a != b) hazards.push_back({a, b, scope, true});
  }
  return hazards;
}

bool isOrdered(const Outline& outline, const Hazard& hazard, const std::vector<Barrier>& barriers) {
  return std::ranges::any_of(
      barriers, [&](const Barrier& barrier) { return orders(outline, hazard, barrier); });
}

std::vector<Barrier> fewestBarriers(const Outline& outline, std::vector<Hazard> hazards,
                                    std::vector<Barrier> existing) {
  const auto given = std::ssize(existing);
  const auto turn = [&](const Hazard& hazard) {
    return std::tuple(hazard.reach, hazard.scope, outline.sites[hazard.earlier].roles);
  };
  while (true) {
    std::erase_if(hazards,
                  [&](const Hazard& hazard) { return isOrdered(outline, hazard, existing); });
    if (hazards.empty()) return {existing.begin() + given, existing.end()};
    const auto next = turn(std::ranges::max(hazards, {}, turn));
    std::vector<Hazard> alike;
    std::ranges::copy_if(hazards, std::back_inserter(alike),
                         [&](const Hazard& hazard) { return turn(hazard) == next; });
    const Hazard first = alike[0];
    const std::vector<Barrier> chosen = GapChooser(outline, std::move(alike)).choose();
    FW_ASSERT(!chosen.empty(), "no place for the barrier so that ", describe(outline, first));
    existing.insert(existing.end(), chosen.begin(), chosen.end());
  }
}

std::string describe(const Outline& outline, const Hazard& hazard) {
  const Site& earlier = outline.sites[hazard.earlier];
  const Site& later = outline.sites[hazard.later];
  const std::string& first = outline.kernel.buffers[earlier.access.buffer].name;
  const std::string& second = outline.kernel.buffers[later.access.buffer].name;
  const std::string head = str(first, earlier.writes ? " is written" : " is read", " before ");
  const char* when = hazard.crosses_back_edge ? " in the next iteration" : "";
  if (first != second) return str(head, second, " takes its bytes", when);
  return str(head, "other ", hazard.reach == kir::SyncScope::Block ? "threads " : "blocks ",
             later.writes ? "overwrite" : "read", " it", when);
}

}  // namespace fusewright
