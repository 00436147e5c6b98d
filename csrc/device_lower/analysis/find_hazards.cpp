#include "device_lower/analysis/find_hazards.h"

#include <algorithm>

#include "device_lower/analysis/ownership.h"

namespace fusewright {
namespace {

kir::SyncScope reachOf(const kir::Kernel& kernel, const kir::Buffer& buffer) {
  if (!buffer.crosses_blocks) return kir::SyncScope::Block;
  const bool is_one_cluster =
      kernel.cluster && std::ranges::all_of(kBlockTypes, [&](ParallelType type) {
        return type == kernel.cluster || kernel.launch[type] == 1;
      });
  return buffer.memory == MemoryType::Shared || is_one_cluster ? kir::SyncScope::Cluster
                                                               : kir::SyncScope::Grid;
}

class HazardFinder {
 public:
  HazardFinder(const Outline& outline, const std::vector<Barrier>& barriers)
      : outline_(outline), barriers_(barriers), ownership_(outline) {}

  std::vector<Hazard> find() {
    const std::vector<kir::Buffer>& buffers = outline_.kernel.buffers;
    for (kir::BufferId a = 0; a < buffers.size(); ++a) {
      if (buffers[a].memory == MemoryType::Local || buffers[a].input) continue;
      between(a, a, 0);
      for (kir::BufferId b = 0; b < a && buffers[a].memory == MemoryType::Shared; ++b) {
        if (buffers[b].memory != MemoryType::Shared) continue;
        if (const std::optional<Expr> distance = distanceIfOverlapping(a, b))
          between(a, b, *distance);
      }
    }
    return std::move(hazards_);
  }

 private:
  std::optional<Expr> distanceIfOverlapping(kir::BufferId a, kir::BufferId b) const {
    const kir::Kernel& kernel = outline_.kernel;
    if (kernel.hostOf(a) == kernel.hostOf(b)) return 0;
    const kir::Buffer& first = kernel.buffers[kernel.hostOf(a)];
    const kir::Buffer& second = kernel.buffers[kernel.hostOf(b)];
    if (!first.offset || !second.offset) return std::nullopt;
    Expr distance = *first.offset - *second.offset;
    if (distance == 0) return distance;
    Facts facts;
    for (const kir::Buffer& buffer : kernel.buffers) {
      if (buffer.memory == MemoryType::Shared && distance.kind() != Expr::Kind::Constant)
        facts.assume(atMost(0, buffer.elements));
    }
    const auto shown = [&](const Condition& condition) {
      return Facts().proves(condition) || facts.proves(condition);
    };
    if (shown(atMost(second.bytes(), distance)) || shown(atMost(first.bytes(), -distance)))
      return std::nullopt;
    return distance;
  }

  // A global element has one writer, who is also the one to read it back while accumulating.
  bool isByItsWriter(const Site& site) const {
    return std::ranges::any_of(outline_.sites_of[site.access.buffer], [&](size_t other) {
      const Site& write = outline_.sites[other];
      return write.writes && write.position == site.position && write.access == site.access;
    });
  }

  bool changesHands(kir::BufferId buffer) const {
    return std::ranges::any_of(outline_.sites_of[buffer], [&](size_t site) {
      return outline_.sites[site].roles != outline_.kernel.buffers[buffer].roles;
    });
  }

  void between(kir::BufferId a, kir::BufferId b, const Expr& distance) {
    const kir::Buffer& buffer = outline_.kernel.buffers[a];
    // An alias promises the same threads throughout. One that breaks the promise gets no credit.
    const bool is_alias = a != b && outline_.kernel.hostOf(a) == outline_.kernel.hostOf(b);
    const bool trusts_owners =
        !buffer.crosses_blocks && (!is_alias || ownership_.keepsOwners(a, b));
    for (const size_t i : outline_.sites_of[a]) {
      for (const size_t j : outline_.sites_of[b]) {
        const Site& first = outline_.sites[i];
        const Site& second = outline_.sites[j];
        if ((a == b && j > i) || (!first.writes && !second.writes)) continue;
        if (buffer.memory == MemoryType::Global && isByItsWriter(first) && isByItsWriter(second))
          continue;
        betweenSites(i, j, distance, trusts_owners, reachOf(outline_.kernel, buffer));
      }
    }
  }

  void betweenSites(size_t a, size_t b, const Expr& distance, bool trusts_owners,
                    kir::SyncScope reach) {
    std::vector<Hazard> open = orderings(outline_, a, b);
    for (Hazard& hazard : open) hazard.reach = reach;
    std::erase_if(open, [&](const Hazard& hazard) {
      const Site& earlier = outline_.sites[hazard.earlier];
      const bool is_other_half = outline_.kernel.buffers[earlier.access.buffer].alternates &&
                                 !earlier.writes && !hazard.crosses_back_edge;
      // Each iteration writes to another block of the cluster.
      const std::optional<Expr>& index = outline_.scopes[hazard.scope].index;
      const bool is_other_block = hazard.crosses_back_edge && earlier.access.block == index &&
                                  outline_.sites[hazard.later].access.block == index;
      // Another role has read the slot between the two.
      const bool is_next_turn =
          hazard.crosses_back_edge && changesHands(earlier.access.buffer) &&
          earlier.access.buffer == outline_.sites[hazard.later].access.buffer &&
          outline_.encloses(hazard.scope, outline_.home_of[earlier.access.buffer]);
      return is_other_half || is_other_block || is_next_turn ||
             (earlier.is_bulk &&
              earlier.access.buffer == outline_.sites[hazard.later].access.buffer) ||
             isOrdered(outline_, hazard, barriers_);
    });
    if (open.empty()) return;
    const auto agrees = [&](const Expr& period) { return divideTerms(distance, period).rest == 0; };
    if (trusts_owners) {
      const auto periods = ownership_.threadPeriods(a, b);
      if (periods && std::ranges::all_of(*periods, agrees)) return;
    }
    for (const Hazard& hazard : open) {
      // Iterations that touch different bytes need nothing between them.
      const std::optional<Expr> period =
          hazard.crosses_back_edge
              ? ownership_.period(a, b, outline_.scopes[hazard.scope].index.value_or(0))
              : std::nullopt;
      if (!period || !agrees(*period)) hazards_.push_back(hazard);
    }
  }

  const Outline& outline_;
  const std::vector<Barrier>& barriers_;
  Ownership ownership_;
  std::vector<Hazard> hazards_;
};

}  // namespace

std::vector<Hazard> findHazards(const Outline& outline, const std::vector<Barrier>& barriers) {
  return HazardFinder(outline, barriers).find();
}

}  // namespace fusewright
