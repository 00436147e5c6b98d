#include "scheduler/stage/windows.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace fusewright {
namespace {

// Loads that are further apart have too little in common.
constexpr int64_t kWidestHalo = 32;

std::optional<Window> windowOf(const Stage& stage, Stage::NodeId id) {
  const Stage::Node& node = stage.nodes[id];
  if (!node.isPlainLoad()) return std::nullopt;
  Window window{node.source, {}, {{id}}};
  for (const Expr& at : node.coordinates) {
    Window::Side side{.base = at - at.offset(), .lowest = at.offset(), .highest = at.offset()};
    Expr shift = at.offset();
    for (size_t axis = 0; axis < stage.extents.size(); ++axis) {
      const Expr own = coordinate(axis);
      const int64_t step =
          (substitute(at, {{own, 1}}) - substitute(at, {{own, 0}})).asConstant().value_or(0);
      if (step == 0 || (!stage.reduced[axis] && (side.axis || step < 0))) continue;
      // With a stride of 0 it is loaded once a row, outside the loop over the taps.
      if (stage.reduced[axis] && !node.per_element) return std::nullopt;
      side.base = side.base - step * own;
      if (stage.reduced[axis]) {
        (step < 0 ? side.lowest : side.highest) += step * (stage.extents[axis].offset() - 1);
        shift = shift + step * own;
      } else {
        side.axis = axis;
        side.step = step;
      }
    }
    if (side.base.varies()) return std::nullopt;
    window.sides.push_back(std::move(side));
    window.loads[0].shifts.push_back(std::move(shift));
  }
  return window;
}

bool takesIn(Window& window, const Window& other) {
  const auto isNear = [](const Window::Side& a, const Window::Side& b) {
    return a.axis == b.axis && a.step == b.step && a.base == b.base &&
           (a.axis ? std::max(a.highest, b.highest) - std::min(a.lowest, b.lowest) <= kWidestHalo
                   : a.lowest == b.lowest && a.highest == b.highest);
  };
  if (window.source != other.source || !std::ranges::equal(window.sides, other.sides, isNear))
    return false;
  for (size_t i = 0; i < window.sides.size(); ++i) {
    window.sides[i].lowest = std::min(window.sides[i].lowest, other.sides[i].lowest);
    window.sides[i].highest = std::max(window.sides[i].highest, other.sides[i].highest);
  }
  window.loads.push_back(other.loads[0]);
  return true;
}

bool isConstant(const Stage& stage, Stage::NodeId id) {
  const Stage::Node& node = stage.nodes[id];
  return node.kind == Stage::Node::Kind::Cast
             ? isConstant(stage, node.operands[0])
             : node.kind == Stage::Node::Kind::Scalar && node.scalar.asNumber() != nullptr;
}

bool continuesChain(const Stage& stage, Stage::NodeId id, Stage::NodeId last) {
  const Stage::Node& node = stage.nodes[id];
  const auto isBound = [&](const Condition& each) {
    return inTermsOfSource(stage, last, each.slack).has_value();
  };
  return node.kind != Stage::Node::Kind::Reduce && node.kind != Stage::Node::Kind::Load &&
         std::ranges::count(node.operands, last) > 0 &&
         std::ranges::all_of(
             node.operands,
             [&](Stage::NodeId each) { return each == last || isConstant(stage, each); }) &&
         std::ranges::all_of(node.guards | std::views::join, isBound);
}

}  // namespace

bool Window::slidesAlong(size_t axis) const {
  // Long windows that do not overlap are rows like any others.
  constexpr int64_t kLongestStep = 4;
  return std::ranges::any_of(sides, [&](const Side& side) {
    return side.axis == axis && side.highest > side.lowest &&
           (side.step <= kLongestStep || side.highest - side.lowest >= side.step);
  });
}

std::vector<Window> windowsOf(const Stage& stage) {
  std::vector<Window> windows;
  for (Stage::NodeId id = 0; id < stage.nodes.size(); ++id) {
    const std::optional<Window> own = windowOf(stage, id);
    if (own && std::ranges::none_of(windows, [&](Window& each) { return takesIn(each, *own); }))
      windows.push_back(*own);
  }
  std::erase_if(windows, [](const Window& window) {
    return std::ranges::all_of(
        window.sides, [](const Window::Side& side) { return side.highest == side.lowest; });
  });
  for (Window& window : windows) {
    window.last = window.loads[0].id;
    for (Stage::NodeId id = window.last; id < stage.nodes.size(); ++id) {
      if (continuesChain(stage, id, window.last)) window.last = id;
    }
  }
  return windows;
}

std::optional<Stage::NodeId> paddedLoad(const BoundFusion& bound, const Stage& stage,
                                        Stage::NodeId id) {
  const Stage::Node& node = stage.nodes[id];
  if (node.kind == Stage::Node::Kind::Load) return id;
  if (node.kind != Stage::Node::Kind::Select || node.operands.size() != 2 ||
      !isConstant(stage, node.operands[1]))
    return std::nullopt;
  const std::optional<Stage::NodeId> padded = paddedLoad(bound, stage, node.operands[0]);
  const Stage::Node* filling = &stage.nodes[node.operands[1]];
  while (!filling->operands.empty()) filling = &stage.nodes[filling->operands[0]];
  if (!padded || std::bit_cast<int64_t>(toDouble(*filling->scalar.asNumber())) != 0)
    return std::nullopt;
  const Stage::Node& load = stage.nodes[*padded];
  Guard inside;
  for (size_t i = 0; i < load.coordinates.size(); ++i) {
    inside.push_back(atMost(0, load.coordinates[i]));
    inside.push_back(lessThan(load.coordinates[i], bound.sizesOf(load.source)[i]));
  }
  const auto isEnd = [&](const Condition& each) { return std::ranges::count(inside, each) > 0; };
  return std::ranges::all_of(node.guards[0], isEnd) ? padded : std::nullopt;
}

std::optional<Expr> inTermsOfSource(const Stage& stage, Stage::NodeId id, const Expr& slack) {
  while (stage.nodes[id].kind != Stage::Node::Kind::Load) {
    id = *std::ranges::find_if(stage.nodes[id].operands,
                               [&](Stage::NodeId each) { return !isConstant(stage, each); });
  }
  const std::vector<Expr>& coordinates = stage.nodes[id].coordinates;
  for (size_t i = 0; i < coordinates.size(); ++i) {
    for (const int64_t sign : {1, -1}) {
      if (const Expr rest = slack - sign * coordinates[i]; !rest.varies())
        return rest + sign * coordinate(i);
    }
  }
  return std::nullopt;
}

}  // namespace fusewright
