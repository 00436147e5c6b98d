// Split-K: where a product has few tiles and a long depth, each block takes a part of the depth.
//
// The parts are one more batch axis of a tiled product. Its link to the main stage becomes a cut:
// a later kernel adds up the partial sums in a fixed order, and goes on as the main stage would.

#include "base/arithmetic.h"
#include "base/text.h"
#include "scheduler/strategy/tiled_product.h"

namespace fusewright {
namespace {

// The later kernel has a load for each.
constexpr int64_t kMostParts = 16;
// A part is a whole number of any tile's steps, and at least a few.
constexpr int64_t kStep = 64;
constexpr int64_t kFewestSteps = 4;

int64_t chooseParts(const ProductSizes& whole, const Target& target) {
  const Rates rates = machineOf(target).rates;
  std::pair<double, int64_t> best = {std::numeric_limits<double>::infinity(), 1};
  for (int64_t parts = 2; parts <= std::min(whole.depth / (kStep * kFewestSteps), kMostParts);
       ++parts) {
    ProductSizes sizes = whole;
    sizes.batches *= parts;
    sizes.depth = roundUp(ceilDiv(whole.depth, parts), kStep);
    // Only a load can be padded with zeros.
    if (sizes.depth * (parts - 1) >= whole.depth ||
        (whole.first_instructions > 0 && sizes.depth * parts != whole.depth))
      continue;
    const double bytes = sizes.results() * sizeof(float);
    const double adding = bytes * rates.cached_cost / target.bytes_per_microsecond;
    for (const MatmulTiles& tiles : tilesFor(sizes, DataType::Float, target)) {
      const double time = estimateTime(productWork(tiles, sizes, {bytes}, target), target) + adding;
      if (tiles.blocks == 0) best = std::min(best, {time, parts});
    }
  }
  return best.second;
}

// The product with the parts as its last axis before the depth, and a stage that stores it.
SharedGraph partialProducts(const KernelGraph& whole, int64_t parts, const TensorView* partials) {
  KernelGraph graph = whole;
  Stage& product = graph.stages[0];
  const size_t axis = product.extents.size() - 1;
  const Expr depth = product.extents[axis];
  const Expr part = roundUp(ceilDiv(depth, parts), kStep);
  const Expr position = coordinate(axis) * part + coordinate(axis + 1);
  product.mapExpressions(
      [&](const Expr& each) { return substitute(each, {{coordinate(axis), position}}); });
  for (Stage::Node& node : product.nodes) {
    if (node.source != nullptr && part * parts != depth)
      addTo(node.valid, lessThan(position, depth));
  }
  product.extents[axis] = parts;
  Stage stored{product.extents,
               std::vector<bool>(axis + 1),
               {whole.stages[1].nodes[whole.links[0].consumer]}};
  stored.nodes[0].per_element = false;
  std::vector<Expr> strides = rowMajorStrides(partials->sizes());
  std::ranges::rotate(strides, strides.begin() + 1);
  stored.stores = {{partials, 0, false, strides}};
  product.extents.push_back(part);
  product.reduced.insert(product.reduced.begin(), false);
  graph.stages[1] = std::move(stored);
  graph.links[0].consumer = 0;
  return std::make_shared<const KernelGraph>(std::move(graph));
}

SharedGraph addedUp(const KernelGraph& whole, int64_t parts, const TensorView* partials) {
  const Stage& main = whole.stages[1];
  const Stage::Node& linked = main.nodes[whole.links[0].consumer];
  const std::vector<Expr> strides = rowMajorStrides(partials->sizes());
  const Expr own = Stage::Store{.strides = {strides.begin() + 1, strides.end()}}.address();
  Stage stage{.extents = main.extents, .reduced = main.reduced, .made = main.made};
  Stage::NodeId sum = 0;
  for (int64_t part = 0; part < parts; ++part) {
    const Stage::NodeId load = stage.add({.kind = Stage::Node::Kind::Load,
                                          .dtype = DataType::Float,
                                          .per_element = linked.per_element,
                                          .source = partials,
                                          .address = strides[0] * part + own});
    sum = part == 0 ? load
                    : stage.add({.kind = Operation::Kind::Pointwise, .opcode = Opcode::Add}, linked,
                                {sum, load});
  }
  std::vector<Stage::NodeId> renumbered;
  for (const Stage::Node& old : main.nodes) {
    Stage::Node node = old;
    for (Stage::NodeId& operand : node.operands) operand = renumbered[operand];
    renumbered.push_back(&old == &linked ? sum : stage.add(std::move(node)));
  }
  stage.stores = main.stores;
  stage.renumberStores(renumbered);
  return graphOf(std::move(stage));
}

}  // namespace

Candidates offerSplitK(const Problem& problem) {
  if (!problem.mayTileProduct()) return {};
  const ProductSizes sizes = sizesOfProduct(problem);
  const ProductTile largest =
      std::ranges::max(kGroupMmaTiles, {}, [](const ProductTile& each) { return each.m * each.n; });
  if (sizes.results() >= real(problem.target.sm_count * largest.m * largest.n)) return {};
  const int64_t parts = chooseParts(sizes, problem.target);
  if (parts == 1 ||
      (sizes.first_instructions > 0 &&
       !problem.bound.holds(multipleOf(problem.graph->product()->extents.back(), parts * kStep),
                            "split the depth evenly")))
    return {};

  std::vector<Expr> extents = problem.properties->stage.extents;
  extents.insert(extents.begin(), parts);
  const TensorView* partials =
      problem.bound.addIntermediate(extents, DataType::Float, "partial sums");
  const Problem first(problem.bound, problem.target,
                      partialProducts(*problem.graph, parts, partials));
  const SharedGraph rest = addedUp(*problem.graph, parts, partials);
  Candidates candidates = offerTiledProduct(first);
  for (Candidate& candidate : candidates) {
    candidate.name += str(", split-K in ", parts);
    candidate.rest = rest;
  }
  return candidates;
}

}  // namespace fusewright
