#include "scheduler/stage/group.h"

#include <utility>

namespace fusewright {

Group groupOf(const BoundFusion& bound, const Operation& operation) {
  Group group;
  for (const IterDomain* axis : operation.domain.root()) {
    const Expr extent = bound.specialize(axis->extent());
    if (extent == 1) continue;
    group.extents.push_back(extent);
    group.reduced.push_back(
        axis->isReduction() ||
        (operation.runsAlongAxis() && axis == operation.domain.root()[operation.along]));
  }
  const bool reduces = operation.kind == Operation::Kind::Reduce;
  if (operation.takesRows()) group.reductions = {&operation};
  for (const TensorView* output : operation.outputs) group.stored.push_back({output, !reduces});
  return group;
}

std::vector<Expr> inSpaceOrder(const std::vector<Expr>& by_axis, const Group::Member& member) {
  std::vector<Expr> result = by_axis;
  for (size_t i = 0; i < member.order.size(); ++i) result[i] = by_axis[member.order[i]];
  return result;
}

bool spans(const Group& group, const Group::Member& member, size_t axis) {
  return member.per_element || group.reduced[axis] == member.per_column;
}

std::vector<Expr> extentsOf(const Group& group, const Group::Member& member) {
  std::vector<Expr> extents;
  for (size_t axis = 0; axis < group.extents.size(); ++axis) {
    if (spans(group, member, axis)) extents.push_back(group.extents[axis]);
  }
  return extents;
}

std::vector<Expr> spaceOf(const BoundFusion& bound, const Operation& operation) {
  std::vector<Expr> extents;
  for (const IterDomain* axis : operation.domain.root())
    extents.push_back(bound.specialize(axis->extent()));
  return extents;
}

std::vector<Expr> withoutOnes(std::vector<Expr> sizes) {
  std::erase(sizes, 1);
  return sizes;
}

bool fits(const BoundFusion& bound, const Group& group, const Group::Member& member) {
  if (const Operation& operation = *member.tensor->definition(); operation.scatters()) {
    return (group.reductions.empty() || group.runsAlongRows()) && group.product == nullptr &&
           withoutOnes(spaceOf(bound, operation)) == group.extents;
  }
  const std::vector<Expr> sizes = inSpaceOrder(bound.sizesOf(member.tensor), member);
  const std::vector<Expr> extents = extentsOf(group, member);
  if (member.is_leading) {
    std::vector<Expr> own = withoutOnes(sizes);
    const size_t along = std::ranges::find(group.reduced, true) - group.reduced.begin();
    if (own.size() != extents.size() || along == own.size()) return false;
    const Expr length = std::exchange(own[along], extents[along]);
    return own == extents && std::ranges::any_of(group.reductions, [&](const Operation* each) {
             return each->leading > 0 && length == each->leading;
           });
  }
  if (withoutOnes(sizes) == extents) return true;
  const std::vector<Expr> strides = inSpaceOrder(bound.stridesOf(member.tensor), member);
  const std::vector<Expr> packed = rowMajorStrides(sizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != 1 && strides[axis] != packed[axis]) return false;
  }
  return productOf(sizes) == productOf(extents);
}

std::vector<Expr> storeStrides(const BoundFusion& bound, const Group& group,
                               const Group::Member& member) {
  const std::vector<Expr> sizes = inSpaceOrder(bound.sizesOf(member.tensor), member);
  std::vector<Expr> strides = rowMajorStrides(extentsOf(group, member));
  if (withoutOnes(sizes) == extentsOf(group, member)) {
    const std::vector<Expr> own = inSpaceOrder(bound.stridesOf(member.tensor), member);
    strides.clear();
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] != 1) strides.push_back(own[axis]);
    }
  }
  for (size_t axis = 0; axis < group.extents.size(); ++axis) {
    if (!spans(group, member, axis))
      strides.insert(strides.begin() + static_cast<ptrdiff_t>(axis), 0);
  }
  return strides;
}

}  // namespace fusewright
