#include "scheduler/partition/joining.h"

#include <algorithm>
#include <functional>

namespace fusewright {
namespace {

// The order in which a tensor's axes stood before the latest permutation on its main path.
std::vector<size_t> orderBeforePermutation(const TensorView* tensor) {
  constexpr int kMostSteps = 32;
  const std::vector<Expr> own = AccessMap::identity(tensor->rank()).coordinates;
  for (int step = 0; step < kMostSteps && !tensor->isGiven() && !tensor->definition()->takesRows();
       ++step) {
    const std::vector<Operand>& operands = tensor->definition()->operands;
    const auto main = std::ranges::find_if(operands, [&](const Operand& operand) {
      return operand.tensor != nullptr && std::ranges::is_permutation(operand.map.coordinates, own);
    });
    if (main == operands.end()) break;
    if (main->map.coordinates != own) {
      std::vector<size_t> order;
      for (const Expr& each : main->map.coordinates)
        order.push_back(std::ranges::find(own, each) - own.begin());
      return order;
    }
    tensor = main->tensor;
  }
  return {};
}

Expr countAlong(const Group& group, bool reduced) {
  Expr count = 1;
  for (size_t axis = 0; axis < group.extents.size(); ++axis) {
    if (group.reduced[axis] == reduced) count = count * group.extents[axis];
  }
  return count;
}

// Whether both divide the same elements into the same two parts; `crosswise`, each reduces the
// part that the other keeps. Spaces that differ by a reshape must have one part ahead of the other.
bool divideAlike(const Group& a, Group b, bool crosswise) {
  if (crosswise) b.reduced.flip();
  if (a.extents == b.extents) return a.reduced == b.reduced;
  const auto bothAre = [&](const auto& order) {
    return std::ranges::is_sorted(a.reduced, order) && std::ranges::is_sorted(b.reduced, order);
  };
  return (bothAre(std::less{}) || bothAre(std::greater{})) &&
         countAlong(a, true) == countAlong(b, true) && countAlong(a, false) == countAlong(b, false);
}

// In the space of `main`, if all that `other` stores fits there.
std::vector<Group> absorbed(const BoundFusion& bound, Group main, const Group& other,
                            bool crosswise) {
  auto& reductions = crosswise ? main.column_reductions : main.reductions;
  reductions.insert(reductions.end(), other.reductions.begin(), other.reductions.end());
  for (Group::Member member : other.stored) {
    member.per_column = crosswise && !member.per_element;
    if (!fits(bound, main, member)) return {};
    main.stored.push_back(std::move(member));
  }
  if (other.product != nullptr) main.product = other.product;
  return {main};
}

std::vector<Group> withReduction(const BoundFusion& bound, const Group& into, const Group& added) {
  if (into.reductions.empty()) {
    Group elements = into;
    for (Group::Member& member : elements.stored) member.per_element = true;
    return absorbed(bound, added, elements, false);
  }
  if (divideAlike(into, added, false)) return absorbed(bound, into, added, false);

  // Rows and columns at once, as in a norm's backward pass. The rows are the inner ones.
  const auto isPlain = [](const Operation* operation) { return operation->outputs.size() == 1; };
  const Group& inner = !into.reduced.empty() && into.reduced.back() ? into : added;
  const Group& outer = &inner == &into ? added : into;
  if (!divideAlike(into, added, true) || countAlong(into, true) == 1 ||
      countAlong(into, false) == 1 ||
      !bound.holds(atMost(1, productOf(into.extents)), "sum rows and columns at once") ||
      !std::ranges::all_of(outer.reductions, isPlain))
    return {};
  return absorbed(bound, inner, outer, true);
}

}  // namespace

std::vector<Group> joined(const BoundFusion& bound, const Group& into, const Group& added) {
  if (added.product != nullptr) return {};
  if (!added.reductions.empty()) {
    std::vector<Group> groups = withReduction(bound, into, added);
    std::erase_if(groups, [](const Group& group) {
      return group.runsAlongRows() &&
             (std::ranges::count(group.reduced, true) != 1 || group.product != nullptr ||
              !group.column_reductions.empty());
    });
    return groups;
  }
  const TensorView* tensor = added.stored[0].tensor;
  std::vector<Group::Member> members = {{tensor, true}, {tensor, false}};
  if (into.runsAlongRows())
    members.push_back({.tensor = tensor, .per_element = true, .is_leading = true});
  if (!into.column_reductions.empty())
    members.push_back({.tensor = tensor, .per_element = false, .per_column = true});
  if (const std::vector<size_t> order = orderBeforePermutation(tensor);
      !order.empty() && !into.reductions.empty()) {
    members.push_back({tensor, true, order});
  }
  std::vector<Group> groups;
  for (const Group::Member& member : members) {
    if (fits(bound, into, member)) groups.emplace_back(into).stored.push_back(member);
  }
  return groups;
}

}  // namespace fusewright
