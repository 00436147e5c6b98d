#include "scheduler/stage/regrouping.h"

#include <cmath>
#include <numeric>
#include <ranges>

#include "base/arithmetic.h"
#include "base/error.h"
#include "ops/define.h"
#include "symbolic/facts.h"

namespace fusewright {
namespace {

// How far a part may be from the size that is wanted, as a factor.
constexpr int64_t kLatitude = 4;

void moveCoordinates(Stage& stage, const Substitution& at) {
  stage.mapExpressions([&](const Expr& each) { return substitute(each, at); });
}

void findWhatVaries(Stage& stage) {
  for (Stage::Node& node : stage.nodes) {
    const bool is_total =
        node.kind == Stage::Node::Kind::Reduce || node.kind == Stage::Node::Kind::Result;
    node.per_element = !is_total && stage.variesInRow(node);
  }
}

// `axis` keeps the outer part, and the inner part becomes the last axis.
void splitAxis(Stage& stage, size_t axis, const Expr& outer, const Expr& inner) {
  const Expr within = coordinate(stage.extents.size());
  moveCoordinates(stage, {{coordinate(axis), coordinate(axis) * inner + within}});
  Facts facts;
  facts.bound(coordinate(axis), outer);
  facts.bound(within, inner);
  const auto simplify = [&](Guard& guard) {
    // A bound between two parts is one on the outer position alone.
    for (Condition& condition : guard) {
      const Expr parts = facts.simplify(floorDiv(condition.slack, inner));
      if (!condition.is_equality && condition.slack.contains(within) && !parts.contains(within))
        condition = atMost(0, parts);
      condition.slack = facts.simplify(condition.slack);
    }
  };
  for (Stage::Node& node : stage.nodes) {
    node.address = facts.simplify(node.address);
    for (Expr& each : node.coordinates) each = facts.simplify(each);
    simplify(node.valid);
    std::ranges::for_each(node.guards, simplify);
  }
  for (Stage::Store& store : stage.stores) {
    store.strides.push_back(store.strides[axis]);
    store.strides[axis] = store.strides[axis] * inner;
  }
  stage.extents[axis] = outer;
  stage.extents.push_back(inner);
  stage.reduced.push_back(stage.reduced[axis]);
}

void splitRows(Regrouped& regrouped, size_t axis, const Expr& outer, const Expr& inner) {
  addTo(regrouped.needs, equalTo(regrouped.stage.extents[axis], outer * inner));
  splitAxis(regrouped.stage, axis, outer, inner);
  regrouped.was_reduced.push_back(true);
}

// Splits one axis that `expr` divides evenly, if there is one.
bool splitAtDivision(Stage& stage, const Expr& expr) {
  if (!expr.varies()) return false;
  for (size_t axis = 0; axis < stage.extents.size() && expr.isDivision(); ++axis) {
    const Expr divisor = expr.operands()[1];
    if (expr.operands()[0] != coordinate(axis) || divisor.varies()) continue;
    const auto [parts, rest] = divideTerms(stage.extents[axis], divisor);
    if (rest != 0 || parts == 1 || parts == 0) continue;
    splitAxis(stage, axis, parts, divisor);
    return true;
  }
  return std::ranges::any_of(expr.operands(),
                             [&](const Expr& operand) { return splitAtDivision(stage, operand); });
}

// The divisor of an axis's extent that is nearest to `wanted`, and best a multiple of `multiple`.
// For a symbolic extent it is a power of two, so that many sizes share a kernel.
int64_t divisorNear(const StageProperties& properties, size_t axis, int64_t wanted,
                    int64_t multiple) {
  const int64_t extent = properties.extents[axis];
  const bool is_fixed = properties.stage.extents[axis].asConstant().has_value();
  std::pair<double, int64_t> best = {std::numeric_limits<double>::infinity(), 1};
  const auto consider = [&](int64_t divisor) {
    if (divisor > wanted * kLatitude || (!is_fixed && divisor != floorPowerOfTwo(divisor))) return;
    const double distance =
        std::abs(std::log2(static_cast<double>(divisor) / static_cast<double>(wanted)));
    const int64_t narrowing = multiple / std::gcd(divisor, multiple);
    best = std::min(best, {distance + 2 * std::log2(static_cast<double>(narrowing)), divisor});
  };
  for (int64_t divisor = 1; divisor * divisor <= extent && divisor <= wanted * kLatitude;
       ++divisor) {
    if (extent % divisor != 0) continue;
    consider(divisor);
    consider(extent / divisor);
  }
  return best.second;
}

std::optional<Regrouped> finished(Regrouped regrouped) {
  if (!regrouped.stage.hasRows()) return std::nullopt;
  findWhatVaries(regrouped.stage);
  return regrouped;
}

}  // namespace

SharedGraph withoutDivisions(const SharedGraph& graph) {
  constexpr size_t kMostAxes = 12;
  if (graph->stages.size() != 1 || graph->stages[0].scatters() || graph->stages[0].runsAlongRows())
    return graph;
  Stage stage = graph->stages[0];
  // By value, since a split replaces the address.
  const auto splits = [&](const Stage::Node& node) {
    return splitAtDivision(stage, Expr(node.address));
  };
  while (stage.extents.size() < kMostAxes && std::ranges::any_of(stage.nodes, splits)) {
  }
  return stage.extents == graph->stages[0].extents ? graph : graphOf(std::move(stage));
}

std::optional<StageProperties> withRepeatsInterleaved(const StageProperties& properties,
                                                      Guard& needs) {
  constexpr int64_t kMostParts = 8;
  for (const MemoryStream& stream : properties.streams) {
    for (size_t axis = 0; axis < properties.extents.size() && properties.isLarge(stream); ++axis) {
      const int64_t part = floorDiv(std::abs(stream.lag.value_or(0)), stream.strides[axis]);
      const int64_t parts = floorDiv(properties.extents[axis], part);
      if (part <= 1 || parts <= 1 || parts > kMostParts ||
          parts * part != properties.extents[axis] ||
          part * stream.strides[axis] != std::abs(*stream.lag))
        continue;
      Stage stage = properties.stage;
      const Expr inner = floorDiv(stage.extents[axis], parts);
      addTo(needs, equalTo(stage.extents[axis], inner * parts));
      splitAxis(stage, axis, parts, inner);
      StageProperties split(properties.bound, graphOf(std::move(stage)), properties.target);
      split.interleaved = axis;
      return split;
    }
  }
  return std::nullopt;
}

Stage asRows(Stage stage, std::vector<bool> reduced) {
  FW_ASSERT(!stage.hasReduction(), "a reduction would take in the new rows");
  stage.reduced = std::move(reduced);
  findWhatVaries(stage);
  for (Stage::Store& store : stage.stores) store.per_element = true;
  return stage;
}

std::optional<Regrouped> keepingInnerRun(const StageProperties& properties, int64_t length) {
  Regrouped result{properties.stage, properties.stage.reduced};
  const int64_t vector = kMaxVectorBytes / properties.dominant().element_bytes;
  int64_t run = 1;
  for (const size_t axis : std::views::reverse(properties.memory_order)) {
    if (run >= length && run % vector == 0) break;
    const int64_t extent = properties.extents[axis];
    const int64_t multiple = vector / std::gcd(run, vector);
    const int64_t wanted = std::max(ceilDiv(length, run), multiple);
    const int64_t part =
        properties.stage.reduced[axis] ? divisorNear(properties, axis, wanted, multiple) : extent;
    if (part == extent || extent <= wanted) {
      result.stage.reduced[axis] = false;
      run *= extent;
      continue;
    }
    if (part > 1) {
      splitRows(result, axis, floorDiv(result.stage.extents[axis], part), part);
      result.stage.reduced.back() = false;
    }
    break;
  }
  return finished(std::move(result));
}

std::optional<Regrouped> keepingOuterParts(const StageProperties& properties, int64_t parts) {
  Regrouped result{properties.stage, properties.stage.reduced};
  for (const size_t axis : properties.memory_order) {
    if (!properties.stage.reduced[axis] || parts <= 1) continue;
    const int64_t extent = properties.extents[axis];
    const int64_t part = extent <= parts ? extent : divisorNear(properties, axis, parts, 1);
    if (part == 1) break;
    if (part < extent) splitRows(result, axis, part, floorDiv(result.stage.extents[axis], part));
    result.stage.reduced[axis] = false;
    parts = part < extent ? 1 : floorDiv(parts, extent);
  }
  return finished(std::move(result));
}

std::pair<Stage, Stage> inTwoSteps(const StageProperties& regrouped,
                                   const std::vector<bool>& was_reduced) {
  using Node = Stage::Node;
  const Stage& whole = regrouped.stage;
  std::vector<size_t> kept;
  for (size_t axis = 0; axis < whole.extents.size(); ++axis) {
    if (!whole.reduced[axis]) kept.push_back(axis);
  }
  // The partial results lie as the elements do, so that both steps go through them in order.
  std::vector<size_t> in_memory = regrouped.memory_order;
  std::erase_if(in_memory, [&](size_t axis) { return whole.reduced[axis]; });
  std::vector<Expr> sizes;
  for (const size_t axis : in_memory) sizes.push_back(whole.extents[axis]);
  Stage::Store partial{.per_element = false, .strides = std::vector<Expr>(whole.extents.size())};
  const std::vector<Expr> strides = rowMajorStrides(sizes);
  for (size_t i = 0; i < strides.size(); ++i) partial.strides[in_memory[i]] = strides[i];

  Stage first = whole;
  Stage second{.made = whole.made};
  std::erase_if(first.stores, [](const Stage::Store& store) { return !store.per_element; });
  std::vector<Stage::NodeId> renumbered;
  for (Stage::NodeId id = 0; id < whole.nodes.size(); ++id) {
    Node node = whole.nodes[id];
    for (Stage::NodeId& operand : node.operands) operand = renumbered[operand];
    for (size_t i = 0; node.kind == Node::Kind::Reduce && i < node.operands.size(); ++i) {
      const DataType type = computeType(node.operation->outputs[i]->dtype());
      partial.tensor = regrouped.bound.addIntermediate(sizes, type, "partial results");
      partial.value =
          i == 0
              ? id
              : first.add(
                    {.kind = Node::Kind::Result, .dtype = type, .operands = {id}, .component = i});
      first.stores.push_back(partial);
      node.operands[i] = second.add({.kind = Node::Kind::Load,
                                     .dtype = type,
                                     .source = partial.tensor,
                                     .address = partial.address()});
    }
    renumbered.push_back(second.add(std::move(node)));
  }
  Substitution at;
  for (const size_t axis : kept) {
    at[coordinate(axis)] = coordinate(second.extents.size());
    second.extents.push_back(whole.extents[axis]);
    second.reduced.push_back(was_reduced[axis]);
  }
  for (const Stage::Store& store : whole.stores) {
    if (store.per_element) continue;
    Stage::Store& moved = second.stores.emplace_back(store);
    moved.value = renumbered[store.value];
    moved.strides.clear();
    for (const size_t axis : kept) moved.strides.push_back(store.strides[axis]);
  }
  first.dropUnused();
  second.dropUnused();
  moveCoordinates(second, at);
  findWhatVaries(second);
  return {std::move(first), std::move(second)};
}

}  // namespace fusewright
