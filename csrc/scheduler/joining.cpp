#include "scheduler/joining.h"

#include <algorithm>
#include <functional>

namespace fusewright {
namespace {

// The order in which a tensor's axes stood before the latest permutation on its main path.
std::vector<size_t> orderBeforePermutation(const TensorView* tensor) {
  constexpr int kMostSteps = 32;
  const std::vector<Expr> own = AccessMap::identity(tensor->rank()).coordinates;
  for (int step = 0; step < kMostSteps && !tensor->isGiven() &&
                     tensor->definition()->kind != Operation::Kind::Reduce;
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
std::vector<Group> absorbed(const Situation& situation, Group main, const Group& other,
                            bool crosswise) {
  auto& reductions = crosswise ? main.column_reductions : main.reductions;
  reductions.insert(reductions.end(), other.reductions.begin(), other.reductions.end());
  for (Group::Member member : other.stored) {
    member.per_column = crosswise && !member.per_element;
    if (!fits(situation, main, member)) return {};
    main.stored.push_back(std::move(member));
  }
  if (other.product != nullptr) main.product = other.product;
  return {main};
}

std::vector<Group> withReduction(const Situation& situation, const Group& host,
                                 const Group& guest) {
  if (host.reductions.empty()) {
    Group elements = host;
    for (Group::Member& member : elements.stored) member.per_element = true;
    return absorbed(situation, guest, elements, false);
  }
  if (divideAlike(host, guest, false)) return absorbed(situation, host, guest, false);

  // Rows and columns at once, as in a norm's backward pass. The rows are the inner ones.
  const auto isPlain = [](const Operation* operation) { return operation->outputs.size() == 1; };
  const Group& inner = !host.reduced.empty() && host.reduced.back() ? host : guest;
  const Group& outer = &inner == &host ? guest : host;
  if (!divideAlike(host, guest, true) || countAlong(host, true) == 1 ||
      countAlong(host, false) == 1 || situation.valueOf(productOf(host.extents)) == 0 ||
      !std::ranges::all_of(outer.reductions, isPlain))
    return {};
  return absorbed(situation, inner, outer, true);
}

}  // namespace

std::vector<Group> joined(const Situation& situation, const Group& host, const Group& guest) {
  if (guest.product != nullptr) return {};
  if (!guest.reductions.empty()) return withReduction(situation, host, guest);
  const TensorView* tensor = guest.stored[0].tensor;
  std::vector<Group::Member> members = {{tensor, true}, {tensor, false}};
  if (!host.column_reductions.empty())
    members.push_back({.tensor = tensor, .per_element = false, .per_column = true});
  if (const std::vector<size_t> order = orderBeforePermutation(tensor);
      !order.empty() && !host.reductions.empty()) {
    members.push_back({tensor, true, order});
  }
  std::vector<Group> groups;
  for (const Group::Member& member : members) {
    if (fits(situation, host, member)) groups.emplace_back(host).stored.push_back(member);
  }
  return groups;
}

}  // namespace fusewright
