#include "scheduler/strategy/computed_factor.h"

#include <algorithm>

#include "ops/define.h"
#include "symbolic/facts.h"
#include "symbolic/slacks.h"

namespace fusewright {
namespace {

class FactorWriter {
 public:
  FactorWriter(KernelWriter& writer, const Stage& stage,
               const std::function<Expr(const Expr&)>& place, const TileSpace& space)
      : writer_(writer), stage_(stage), place_(place), space_(space) {
    for (size_t axis = 0; axis < space.sizes.size(); ++axis)
      facts_.bound(coordinate(axis), space.sizes[axis]);
  }

  Operand operandFor(Stage::NodeId id) {
    if (const auto known = operands_.find(id); known != operands_.end()) return known->second;
    const Stage::Node& node = stage_.nodes[id];
    if (node.kind == Stage::Node::Kind::Scalar)
      return writer_.operandFor(node.scalar, [&](const Expr& expr) { return inTiles(expr); });
    if (node.kind == Stage::Node::Kind::Load) return operands_[id] = whole(load(node));
    std::vector<Operand> operands;
    operands.reserve(node.operands.size());
    for (const Stage::NodeId operand : node.operands) operands.push_back(operandFor(operand));
    for (size_t i = 0; i < node.guards.size(); ++i) operands[i].map.valid = inTiles(node.guards[i]);
    return operands_[id] = whole(writer_.defineNode(node, operands, space_.sizes)->fold());
  }

 private:
  // One element of `source` for each `repeat` positions along the last axis.
  struct Fetch {
    const TensorView* source;
    Expr address;
    Guard valid;
    int64_t repeat = 1;

    bool operator==(const Fetch&) const = default;
  };

  Expr inTiles(const Expr& expr) const {
    return facts_.simplify(substitute(place_(expr), atCoordinates(space_.map.coordinates)));
  }
  Guard inTiles(const Guard& guard) const {
    return facts_.simplify(mapSlacks(guard, [&](const Expr& slack) { return inTiles(slack); }));
  }

  // The same fetch, if `repeat` neighbours share its address, and it is safe for all if for one.
  std::optional<Fetch> sharedBy(int64_t repeat, Fetch fetch) const {
    const Expr last = coordinate(space_.sizes.size() - 1);
    const Expr within = Expr::symbol("within", Expr::Role::Index);
    Facts facts = facts_;
    facts.bound(last, floorDiv(space_.sizes.back(), repeat));
    facts.bound(within, repeat);
    const auto split = [&](const Expr& expr) {
      return facts.simplify(substitute(expr, {{last, repeat * last + within}}));
    };
    fetch.address = split(fetch.address);
    fetch.repeat = repeat;
    if (fetch.address.contains(within)) return std::nullopt;
    Guard picks_neighbour;  // as the choice between two halves of a byte does
    for (Condition condition : std::exchange(fetch.valid, {})) {
      condition.slack = split(condition.slack);
      const auto [slope, rest] = divideTerms(condition.slack, within);
      if (symbolsOf(condition.slack) == std::vector{within}) {
        picks_neighbour.push_back(condition);
      } else if (slope == 0 || (!condition.is_equality && slope == -1)) {
        if (rest.contains(within)) return std::nullopt;
        addTo(fetch.valid, {rest, condition.is_equality});
      } else {
        return std::nullopt;
      }
    }
    for (int64_t neighbour = 0; neighbour < repeat; ++neighbour) {
      if (holds(picks_neighbour, {{within, neighbour}})) return fetch;
    }
    return std::nullopt;
  }

  TensorView* load(const Stage::Node& node) {
    const Fetch own{node.source, inTiles(node.address),
                    facts_.simplify(both(space_.map.valid, inTiles(node.valid)))};
    std::optional<Fetch> shared;
    for (int64_t repeat = space_.run; repeat > 1 && !shared; repeat /= 2)
      shared = sharedBy(repeat, own);
    const Fetch fetch = shared.value_or(own);
    auto known = std::ranges::find(fetches_, fetch, &std::pair<Fetch, TensorView*>::first);
    if (known == fetches_.end()) {
      std::vector<Expr> sizes = space_.sizes;
      sizes.back() = floorDiv(sizes.back(), fetch.repeat);
      const Operand from{writer_.inputFor({node.source}), {{fetch.address}, fetch.valid}};
      TensorView* held = defineZeroFilled(&writer_.fusion, "load", sizes, from, node.dtype);
      known = fetches_.insert(fetches_.end(), {fetch, space_.schedule_load(held, fetch.repeat)});
    }
    AccessMap map = AccessMap::identity(space_.sizes.size());
    map.coordinates.back() = floorDiv(map.coordinates.back(), fetch.repeat);
    return defineMove(&writer_.fusion, "repeat", space_.sizes, {{known->second, map}}, node.dtype)
        ->fold();
  }

  KernelWriter& writer_;
  const Stage& stage_;
  const std::function<Expr(const Expr&)>& place_;
  const TileSpace& space_;
  Facts facts_;
  std::unordered_map<Stage::NodeId, Operand> operands_;
  std::vector<std::pair<Fetch, TensorView*>> fetches_;
};

}  // namespace

TensorView* computeFactor(KernelWriter& writer, const Stage& stage, Stage::NodeId factor,
                          const std::function<Expr(const Expr&)>& place, const TileSpace& space) {
  // The store to shared memory narrows, a pair of elements at a time.
  const Stage::Node& last = stage.nodes[factor];
  if (last.kind == Stage::Node::Kind::Cast &&
      stage.nodes[last.operands[0]].dtype == DataType::Float)
    factor = last.operands[0];
  Operand value = FactorWriter(writer, stage, place, space).operandFor(factor);
  value.map.valid = space.map.valid;
  return defineZeroFilled(&writer.fusion, "factor", space.sizes, value, stage.nodes[factor].dtype)
      ->fold();
}

}  // namespace fusewright
