#include "ir/replay.h"

#include <algorithm>
#include <map>

#include "ir/fusion.h"
#include "symbolic/facts.h"

namespace fusewright {
namespace {

Expr rowMajorPosition(const std::vector<Expr>& coordinates, const Axes& axes) {
  Expr position = 0;
  for (size_t i = 0; i < axes.size(); ++i)
    position = rejoin(position * axes[i]->extent() + coordinates[i]);
  return position;
}

// The axis that merges `axes` in order, if the domain has one.
IterDomain* mergedAxis(const Domain& domain, Axes axes) {
  for (size_t i = 0; i + 1 < axes.size();) {
    const Transform* merge = domain.consumerOf(axes[i]);
    if (merge != nullptr && merge->outer == axes[i] && merge->inner == axes[i + 1]) {
      axes[i] = merge->whole;
      axes.erase(axes.begin() + static_cast<ptrdiff_t>(i) + 1);
      i = 0;
    } else {
      ++i;
    }
  }
  return axes.size() == 1 ? axes[0] : nullptr;
}

// Follows the source's transforms on the target, reusing those that the target has.
class Follower {
 public:
  Follower(const Crossing& crossing, bool may_transform)
      : crossing_(crossing), target_(crossing.target().domain), may_transform_(may_transform) {}

  // False if the target had a transform in the way.
  bool follow(const Axes& loop_axes) {
    const Domain& source = crossing_.source().domain;
    const Axes wanted = source.ancestry(loop_axes);
    const auto isWanted = [&](const IterDomain* axis) {
      return std::ranges::count(wanted, axis) > 0;
    };
    for (const AxisGroup& group : correspondingAxes(crossing_)) {
      const IterDomain* from = mergedAxis(source, group.source);
      if (from == nullptr || !isWanted(from)) continue;
      IterDomain* to = mergedAxis(target_, group.target);
      if (to == nullptr) {
        to = group.target[0];
        for (size_t i = 1; i < group.target.size() && to != nullptr; ++i)
          to = merge(to, group.target[i]);
      }
      if (to != nullptr) map_[from] = to;
    }
    for (const Transform& transform : source.transforms()) {
      if (!isWanted(transform.whole)) continue;
      transform.isSplit() ? followSplit(transform) : followMerge(transform);
    }
    return agrees_ && std::ranges::all_of(loop_axes, [&](const IterDomain* axis) {
             return counterpart(axis) == nullptr || target_.isLoopAxis(counterpart(axis));
           });
  }

  IterDomain* counterpart(const IterDomain* axis) const {
    const auto found = map_.find(axis);
    return found == map_.end() ? nullptr : found->second;
  }
  const AxisMap& map() const { return map_; }

 private:
  // In the target's coordinates, if it has them all and keeps them apart from `whole`.
  std::optional<Expr> offsetOf(const Transform& split, IterDomain* whole) const {
    if (split.offset == 0 || whole->isBroadcast()) return 0;
    const Axes& from = crossing_.source().domain.root();
    const Axes& to = target_.root();
    const Axes sources = target_.ancestry({whole});
    Substitution renamed;
    for (size_t i = 0; i < from.size(); ++i) {
      if (!split.offset.contains(coordinate(i))) continue;
      const auto twin = std::ranges::find(to, counterpart(from[i]));
      if (twin == to.end() || (*twin)->type() != IterType::Iteration ||
          std::ranges::count(sources, *twin) > 0)
        return std::nullopt;
      renamed.emplace(coordinate(i), coordinate(twin - to.begin()));
    }
    return substitute(split.offset, renamed);
  }

  void followSplit(const Transform& split) {
    IterDomain* whole = counterpart(split.whole);
    if (whole == nullptr) return;
    const std::optional<Expr> offset = offsetOf(split, whole);
    if (!offset) return;
    const Transform* existing = target_.consumerOf(whole);
    if (existing == nullptr ? !may_transform_
                            : existing->kind != split.kind || existing->factor != split.factor ||
                                  existing->offset != *offset) {
      agrees_ = false;
      return;
    }
    const Transform twin = existing != nullptr
                               ? *existing
                               : target_.split(whole, split.factor,
                                               split.kind == Transform::Kind::InnerSplit, *offset);
    map_[split.outer] = twin.outer;
    map_[split.inner] = twin.inner;
  }

  void followMerge(const Transform& transform) {
    IterDomain* outer = counterpart(transform.outer);
    IterDomain* inner = counterpart(transform.inner);
    if (outer == nullptr && inner == nullptr) return;
    IterDomain* whole = outer != nullptr ? outer : inner;
    if (outer != nullptr && inner != nullptr) {
      whole = merge(outer, inner);
    } else if (crossing_.to_producer) {
      // The producer lacks one side. A placeholder stands in, for lowering to widen.
      IterDomain*& lacking = outer == nullptr ? outer : inner;
      const Transform* existing = target_.consumerOf(whole);
      if (existing == nullptr && may_transform_) lacking = target_.addPlaceholder();
      if (existing != nullptr && !existing->isSplit()) {
        IterDomain* other = outer == nullptr ? existing->outer : existing->inner;
        if (other != whole && other->isBroadcast()) lacking = other;
      }
      agrees_ &= lacking != nullptr;
      whole = lacking != nullptr ? merge(outer, inner) : nullptr;
    }
    if (whole != nullptr) map_[transform.whole] = whole;
  }

  IterDomain* merge(IterDomain* outer, IterDomain* inner) {
    if (outer->isReduction() != inner->isReduction()) return nullptr;
    if (IterDomain* existing = mergedAxis(target_, {outer, inner})) return existing;
    if (may_transform_ && target_.isLoopAxis(outer) && target_.isLoopAxis(inner)) {
      return target_.merge(outer, inner).whole;
    }
    agrees_ = false;
    return nullptr;
  }

  Crossing crossing_;
  Domain& target_;
  bool may_transform_;
  bool agrees_ = true;
  AxisMap map_;
};

}  // namespace

std::vector<AxisGroup> correspondingAxes(const Crossing& crossing) {
  if (crossing.producer().scatters()) return {};  // its loops do not run over its result
  const Axes& roots = crossing.consumer->domain.root();
  const Axes& logical = crossing.producer().domain.logical();
  std::vector<Expr> coordinates = crossing.consumer->operands[crossing.operand].map.coordinates;
  for (Expr& each : coordinates) each = crossing.consumer->fusion().resolve(each);

  // The producer's axes, by the set of the consumer's axes that they depend on.
  std::map<uint64_t, std::vector<size_t>> dependents;
  uint64_t used = 0;
  for (size_t i = 0; i < logical.size(); ++i) {
    uint64_t mask = 0;
    for (size_t k = 0; k < roots.size(); ++k) {
      if (coordinates[i].contains(coordinate(k))) mask |= uint64_t{1} << k;
    }
    used |= mask;
    if (mask != 0) dependents[mask].push_back(i);
  }
  // A stretched broadcast axis is read at 0, and operands align from the last axis.
  for (size_t i = 0; i < logical.size(); ++i) {
    if (!logical[i]->isBroadcast() || coordinates[i] != 0 || i + roots.size() < logical.size())
      continue;
    const uint64_t mask = uint64_t{1} << (i + roots.size() - logical.size());
    if ((used & mask) == 0) dependents[mask].push_back(i);
  }

  std::vector<AxisGroup> groups;
  for (const auto& [mask, members] : dependents) {
    if (std::ranges::count_if(dependents,
                              [&, m = mask](const auto& other) { return other.first & m; }) > 1)
      continue;
    AxisGroup group;
    std::vector<Expr> own;
    std::vector<Expr> read;
    for (size_t k = 0; k < roots.size(); ++k) {
      if ((mask >> k & 1) == 0) continue;
      group.source.push_back(roots[k]);
      own.push_back(coordinate(k));
    }
    for (const size_t i : members) {
      group.target.push_back(logical[i]);
      read.push_back(coordinates[i]);
    }
    if (own.size() + read.size() > 2 &&
        rowMajorPosition(own, group.source) != rowMajorPosition(read, group.target)) {
      continue;
    }
    if (!crossing.to_producer) std::swap(group.source, group.target);
    groups.push_back(std::move(group));
  }
  return groups;
}

AxisMap matchAxes(const Crossing& crossing) {
  Follower follower(crossing, /*may_transform=*/false);
  follower.follow(crossing.source().domain.loop());
  return follower.map();
}

namespace {

size_t replayOnce(const Crossing& crossing, size_t position) {
  Operation& target = crossing.target();
  const Axes before = target.domain.loop();
  Axes leading = crossing.source().domain.loop();
  leading.resize(position);

  std::optional<Follower> follower(std::in_place, crossing, /*may_transform=*/true);
  if (!follower->follow(leading)) {
    target.domain.reset();
    follower.emplace(crossing, /*may_transform=*/true).follow(leading);
  }
  Axes loop;
  for (const IterDomain* axis : leading) {
    IterDomain* twin = follower->counterpart(axis);
    if (target.domain.isLoopAxis(twin)) loop.push_back(twin);
  }
  const size_t shared = loop.size();
  for (IterDomain* axis : target.domain.loop()) {
    if (std::ranges::count(loop, axis) == 0) loop.push_back(axis);
  }
  if (target.kind == Operation::Kind::Stack) {
    std::ranges::stable_partition(
        loop, [&](const IterDomain* axis) { return axis == target.domain.root()[0]; });
  }
  const size_t unchanged = std::ranges::mismatch(before, loop).in1 - before.begin();
  target.inline_position = std::min(target.inline_position, unchanged);
  target.compute_with = std::min(target.compute_with, unchanged);
  target.domain.setLoop(std::move(loop));
  return shared;
}

}  // namespace

size_t replay(const Crossing& crossing, size_t position) {
  const size_t shared = replayOnce(crossing, position);
  // A state and its Carry share a buffer, so what one gets the other must get too.
  Operation& target = crossing.target();
  const size_t all = target.domain.loop().size();
  if (target.kind == Operation::Kind::Carry) replayOnce({&target, 1, /*to_producer=*/true}, all);
  if (target.kind != Operation::Kind::State) return shared;
  for (Operation* use : target.fusion().usesOf(target.outputs[0])) {
    if (use->kind == Operation::Kind::Carry) replayOnce({use, 1, /*to_producer=*/false}, all);
  }
  return shared;
}

}  // namespace fusewright
