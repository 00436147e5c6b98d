#include "device_lower/front/stored_axes.h"

#include <algorithm>

#include "symbolic/slacks.h"

namespace fusewright {
namespace {

bool isAmong(const Axes& axes, const IterDomain* axis) {
  return std::ranges::count(axes, axis) > 0;
}

bool isExpandedAlong(const Operation& operation, const Expr& along, const ExpandedAxes& known) {
  bool inherits = operation.role == Operation::Role::Expand;
  for (const auto& [tensor, map, scalar] : operation.operands) {
    if ((scalar.asExpr() != nullptr && scalar.asExpr()->contains(along)) ||
        dependsOn(map.valid, along))
      return false;
    for (size_t i = 0; i < map.coordinates.size(); ++i) {
      if (!map.coordinates[i].contains(along)) continue;
      const auto theirs = known.find(tensor->definition());
      if (theirs == known.end() || !isAmong(theirs->second, tensor->domain().logical()[i]))
        return false;
      inherits = true;
    }
  }
  return inherits;
}

// Whether a vector or a tile of `operation` may cover several values of `position`.
bool isTakenAtOnce(const LoopNests& nests, const Operation* operation, const Expr& position) {
  const LoopNests::Placement& placement = nests.placementOf(operation);
  return std::ranges::any_of(placement.levels, [&](const LoopNests::Level& level) {
    const ParallelType type = nests.loop(level.loop).type;
    if (level.axis == nullptr || !isVector(type)) return isTile(type);
    return std::ranges::any_of(symbolsOf(*placement.forms.form(level.axis)), [&](const Expr& each) {
      return each.varies() && position.contains(each);
    });
  });
}

}  // namespace

ExpandedAxes expandedAxesOf(const Fusion& fusion, const LoopNests& nests) {
  ExpandedAxes expanded;
  for (const Operation* operation : fusion.operations()) {
    if ((operation->kind != Operation::Kind::Move &&
         operation->kind != Operation::Kind::Pointwise) ||
        (expanded.empty() && operation->role != Operation::Role::Expand))
      continue;
    const Axes& root = operation->domain.root();
    for (size_t i = 0; i < root.size(); ++i) {
      if (!root[i]->isBroadcast() && isExpandedAlong(*operation, coordinate(i), expanded))
        expanded[operation].push_back(root[i]);
    }
  }
  for (auto& entry : expanded) {
    const Operation* operation = entry.first;
    const Axes& root = operation->domain.root();
    // Position 0 of an aligned split may lie outside the axis.
    const bool has_offset = std::ranges::any_of(
        operation->domain.transforms(), [](const Transform& each) { return each.offset != 0; });
    std::erase_if(entry.second, [&](const IterDomain* axis) {
      const size_t i = std::ranges::find(root, axis) - root.begin();
      return operation->folded || has_offset || isTakenAtOnce(nests, operation, coordinate(i)) ||
             std::ranges::any_of(nests.usesOf(operation), [&](const LoopNests::Use& use) {
               return isTakenAtOnce(nests, use.reader, use.read.coordinates[i]);
             });
    });
  }
  return expanded;
}

StoredAxes arrangeAxes(const Domain& domain, const Axes& loops, const Axes& expanded,
                       bool may_join) {
  const auto comesFrom = [&](IterDomain* axis, bool from_expanded) {
    return std::ranges::any_of(domain.ancestry({axis}), [&](const IterDomain* source) {
      return isAmong(domain.root(), source) && !source->isBroadcast() &&
             isAmong(expanded, source) == from_expanded;
    });
  };
  const auto isMixed = [&](IterDomain* axis) {
    return comesFrom(axis, true) && comesFrom(axis, false);
  };
  Axes order = domain.allocation();
  if (order.empty() && !expanded.empty() && std::ranges::any_of(loops, isMixed))
    order = domain.logical();

  // Axes that a merge has mixed are held whole together, or not at all.
  Axes apart = domain.loop();
  std::erase_if(apart, [&](const IterDomain* axis) {
    return may_join && (isAmong(loops, axis) || axis->isBroadcast());
  });
  for (size_t known = 0; known < apart.size(); ++known) {
    for (IterDomain* axis : order) {
      const Axes parts = domain.loopAxesOf(axis);
      if (!isAmong(parts, apart[known])) continue;
      for (IterDomain* part : parts) {
        if (!isAmong(apart, part)) apart.push_back(part);
      }
    }
  }
  Axes axes = loops;
  for (IterDomain* axis : order) {
    const Axes parts = domain.loopAxesOf(axis);
    const bool is_whole = !isAmong(apart, parts[0]);
    for (IterDomain* part : parts) {
      if (std::erase(axes, part) > 0 && !is_whole) axes.push_back(part);
    }
    if (is_whole && !axis->isBroadcast()) axes.push_back(axis);
  }
  StoredAxes stored;
  for (IterDomain* axis : axes) {
    const bool is_expanded = !expanded.empty() && !comesFrom(axis, false);
    (is_expanded ? stored.left_out : stored.axes).push_back(axis);
  }
  return stored;
}

}  // namespace fusewright
