#include "scheduler/strategy/tiled_product.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "ops/define.h"
#include "scheduler/loops.h"
#include "scheduler/strategy/computed_factor.h"
#include "symbolic/facts.h"

namespace fusewright {
namespace {

// If all that reads the product rounds it alike, it is staged in that type.
DataType stagedType(const Stage& stage, Stage::NodeId id) {
  if (std::ranges::count(stage.stores, id, &Stage::Store::value) > 0) return DataType::Float;
  std::optional<DataType> type;
  for (const Stage::Node& node : stage.nodes) {
    if (std::ranges::count(node.operands, id) == 0) continue;
    if (node.kind != Stage::Node::Kind::Cast || !isHalfType(node.dtype) ||
        type.value_or(node.dtype) != node.dtype)
      return DataType::Float;
    type = node.dtype;
  }
  return type.value_or(DataType::Float);
}

struct TiledProduct {
  SharedGraph graph;
  StageLayout layout;               // the batch's axes, then the rows', then the columns'
  std::array<ptrdiff_t, 4> starts;  // of those three parts, and their end
  bool is_swapped = false;
  Stage::NodeId staged = 0;  // the node of the main stage that passes through shared memory
  const Stage::Node* bias = nullptr;
  MatmulTiles tiles = {};
  bool fetches_ahead = false;  // the epilogue's loads

  template <class T>
  std::vector<T> partOf(const std::vector<T>& all, size_t part) const {
    return {all.begin() + starts.at(part), all.begin() + starts.at(part + 1)};
  }

  void transform(TensorView* tensor, const Role& role) const {
    const bool has_columns = role.per_element || !tiles.spans_rows;
    const size_t first = mergeRun(tensor, 0, starts[1]) != nullptr ? 1 : 0;
    mergeRun(tensor, first, starts[2] - starts[1]);
    if (has_columns) mergeRun(tensor, first + 1, starts[3] - starts[2]);
    scheduleEpilogue(tensor, tiles, has_columns);
    if (has_columns) tensor->axis(-1)->parallelize(role.laneType());
  }

  // Of the graph's factors, for an operand of the tiles.
  size_t sideOf(size_t operand) const { return is_swapped ? 1 - operand : operand; }

  // A sum with a vector along the columns can be rounded before it is staged, in half the bytes.
  void findBias() {
    const Stage& stage = graph->stages[1];
    staged = graph->links[0].consumer;
    const auto reads = [&](const Stage::Node& node) {
      return std::ranges::count(node.operands, staged);
    };
    const auto sum = std::ranges::find_if(stage.nodes, reads);
    if (is_swapped || std::ranges::count_if(stage.nodes, reads) != 1 || reads(*sum) != 1 ||
        sum->kind != Stage::Node::Kind::Apply || sum->operation->opcode != Opcode::Add ||
        sum->dtype != DataType::Float ||
        std::ranges::count(stage.stores, staged, &Stage::Store::value) > 0)
      return;
    const Stage::Node* term = &stage.nodes[sum->operands[sum->operands[0] == staged ? 1 : 0]];
    if (term->kind == Stage::Node::Kind::Cast && term->dtype == DataType::Float)
      term = &stage.nodes[term->operands[0]];
    const auto varies = [&](size_t axis) { return term->address.contains(coordinate(axis)); };
    const auto id = static_cast<Stage::NodeId>(sum - stage.nodes.begin());
    if (!term->isPlainLoad() || !isFloating(term->dtype) || !term->valid.empty() ||
        !isHalfType(stagedType(stage, id)) ||
        std::any_of(layout.order.begin(), layout.order.begin() + starts[2], varies))
      return;
    bias = term;
    staged = id;
  }

  // An operand of the tiles, as [rows, depth] or [depth, columns], with the batch ahead if there is
  // one. Gives its sizes, and sets `at` to its coordinates for those of the emitter.
  std::vector<Expr> asMatrix(StageEmitter& emitter, size_t operand, Substitution& at) const {
    const size_t first = starts[1] > 0 ? 1 : 0;
    std::vector<Expr> coordinates(layout.order.size(), 0);
    coordinates.push_back(coordinate(first + 1 - operand));
    std::vector<Expr> sizes(first + 2, emitter.rename(graph->product()->extents.back()));
    for (const size_t part : {size_t{0}, 1 + operand}) {
      if (part == 0 && first == 0) continue;
      const size_t axis = part == 0 ? 0 : first + operand;
      const std::vector<Expr> extents = partOf(emitter.extents(), part);
      sizes[axis] = productOf(extents);
      std::ranges::transform(
          reshapeCoordinates(extents, {sizes[axis]}), coordinates.begin() + starts.at(part),
          [&](const Expr& each) { return substitute(each, {{coordinate(0), coordinate(axis)}}); });
    }
    at = atCoordinates(coordinates);
    return sizes;
  }

  static TensorView* view(KernelWriter& writer, StageEmitter& emitter, const Stage::Node& load,
                          const std::vector<Expr>& sizes, const Substitution& at) {
    std::vector<Operand> operands = {
        {writer.inputFor({load.source}), {{rejoin(substitute(emitter.rename(load.address), at))}}}};
    operands[0].map.valid = substitute(emitter.rename(load.valid), at);
    if (!load.valid.empty()) operands.emplace_back();
    return defineMove(&writer.fusion, "factor", sizes, operands, load.dtype)->fold();
  }

  TiledMatmul makeTiles(KernelWriter& writer, StageEmitter& emitter) const {
    std::array<Substitution, 2> at;
    const std::array sizes = {asMatrix(emitter, 0, at[0]), asMatrix(emitter, 1, at[1])};
    const Stage::Node& first = graph->factor(sideOf(0));
    ComputeTiles compute;
    TensorView* a = nullptr;
    if (graph->computesFactor(sideOf(0))) {
      a = defineMove(&writer.fusion, "factor", sizes[0], {{}}, first.dtype)->fold();
      compute = [&](const TileSpace& space) {
        const auto place = [&](const Expr& expr) {
          return rejoin(substitute(emitter.rename(expr), at[0]));
        };
        return computeFactor(writer, graph->stages[0], &first - graph->stages[0].nodes.data(),
                             place, space);
      };
    } else {
      a = view(writer, emitter, first, sizes[0], at[0]);
    }
    TensorView* b = view(writer, emitter, graph->factor(sideOf(1)), sizes[1], at[1]);
    TensorView* columns = nullptr;
    if (bias != nullptr) {
      const Expr address = substitute(rejoin(substitute(emitter.rename(bias->address), at[1])),
                                      {{coordinate(sizes[1].size() - 1), coordinate(0)}});
      columns = defineMove(&writer.fusion, "bias", {sizes[1].back()},
                           {{writer.inputFor({bias->source}), {{address}}}}, bias->dtype)
                    ->fold();
    }
    return tiledMatmul(a, b, columns, tiles, compute);
  }

  TensorView* multiply(KernelWriter& writer, StageEmitter& emitter) const {
    const TiledMatmul tiled = makeTiles(writer, emitter);
    tiled.a->promoteReuse();
    tiled.b->promoteReuse();
    const std::vector<Expr>& extents = emitter.extents();
    Operand result{tiled.result};
    for (size_t part = starts[1] > 0 ? 0 : 1; part < 3; ++part) {
      result.map.coordinates.push_back(rowMajorIndex(
          partOf(AccessMap::identity(extents.size()).coordinates, part), partOf(extents, part)));
    }
    TensorView* product = defineMove(&writer.fusion, "product", extents, {result}, tiles.result);
    transform(product, {.per_element = true, .moves_vectors = true});
    inlineInSerialLoop(product, outerLoops());
    return defineMove(&writer.fusion, "widen", extents, {whole(product)}, DataType::Float)->fold();
  }

  int outerLoops() const { return tiles.blocks > 0 ? 1 : 0; }

  void operator()(KernelWriter& writer) const {
    StageEmitter emitter(writer, graph->stages[1], layout);
    // An epilogue's few warps would otherwise wait for memory in each step.
    const auto fetchAhead = [&](TensorView* load, const Stage::Node& node) {
      if (fetches_ahead && node.operands.empty() && node.per_element == tiles.spans_rows)
        load->circularBuffer(2);
    };
    emitter.emit({.transform = std::bind_front(&TiledProduct::transform, this),
                  .serial_loop = StageSchedule::SerialLoop::OverRows,
                  .outer_loops = outerLoops(),
                  .after_load = fetchAhead,
                  .given = {{staged, whole(multiply(writer, emitter))}}});
  }
};

// A provisional store has served its purpose once another follows from it.
bool hasServed(const Stage& stage, size_t store) {
  return store + 1 < stage.stores.size() && stage.stores[store].is_provisional;
}

SharedGraph withoutServedStores(KernelGraph graph) {
  for (size_t store = graph.stages[1].stores.size(); store-- > 0;) {
    if (hasServed(graph.stages[1], store))
      graph.stages[1].stores.erase(graph.stages[1].stores.begin() + static_cast<ptrdiff_t>(store));
  }
  return std::make_shared<const KernelGraph>(std::move(graph));
}

// Empty if it has no rows or no columns, or reduces anything but all of the columns.
std::optional<TiledProduct> findAxes(const SharedGraph& graph, bool is_swapped) {
  const Stage& stage = graph->stages[1];
  std::array<std::vector<size_t>, 3> parts;
  const bool reduces = stage.hasRows();
  for (size_t axis = 0; axis < stage.extents.size(); ++axis) {
    const bool in_a = graph->factorVaries(is_swapped ? 1 : 0, axis);
    const bool in_b = graph->factorVaries(is_swapped ? 0 : 1, axis);
    const bool is_column = reduces ? stage.reduced[axis] : in_b && !in_a;
    if (is_column && in_a) return std::nullopt;
    parts.at(is_column ? 2 : in_b ? 0 : 1).push_back(axis);
  }
  // Columns should be neighbours in the result. Others are as well off among the batches.
  while (!reduces && parts[2].size() > 1 && parts[2][0] + parts[2].size() - 1 != parts[2].back()) {
    parts[0].push_back(parts[2][0]);
    parts[2].erase(parts[2].begin());
  }
  if (parts[1].empty() || parts[2].empty()) return std::nullopt;
  TiledProduct product{.graph = graph, .is_swapped = is_swapped};
  std::vector<size_t>& order = product.layout.order;
  for (size_t part = 0; part < parts.size(); ++part) {
    order.insert(order.end(), parts.at(part).begin(), parts.at(part).end());
    product.starts.at(part + 1) = std::ssize(order);
  }
  product.layout.row_rank = order.size() - (reduces ? parts[2].size() : 0);
  return product;
}

std::string nameOf(const MatmulTiles& tiles) {
  return str("matmul, tiles of ", tiles.m, " x ", tiles.n, " x ", tiles.k,
             tiles.on_hopper ? " by wgmma" : " by mma.sync",
             tiles.blocks > 0 ? ", persistent" : "");
}

std::string detailsOf(const MatmulTiles& tiles, const ProductSizes& sizes) {
  return str(
      "  ", tiles.stages, " slots", tiles.has_copy_role ? ", which one warp fills" : "",
      tiles.epilogue_warps > 0 ? str("; ", tiles.epilogue_warps, " warps run the epilogue") : "",
      tiles.band > 0 ? str("; bands of ", tiles.band, " tiles") : "",
      sizes.is_swapped ? "; the factors are swapped" : "",
      sizes.first_instructions > 0 ? "; the larger is computed on its way" : "", "\n");
}

}  // namespace

Candidates offerTiledProduct(const Problem& problem) {
  if (!problem.mayTileProduct()) return {};
  const ProductSizes sizes = sizesOfProduct(problem);
  std::optional<TiledProduct> product =
      findAxes(withoutServedStores(*problem.graph), sizes.is_swapped);
  if (!product) return {};
  const Stage& stage = product->graph->stages[1];
  Expr width = 1;
  for (const size_t axis : product->partOf(product->layout.order, 2))
    width = width * stage.extents[axis];
  product->findBias();
  Epilogue epilogue{.instructions = real(problem.properties->instructions),
                    .reductions = real(std::ranges::count(stage.nodes, Stage::Node::Kind::Reduce,
                                                          &Stage::Node::kind)),
                    .staged = stagedType(stage, product->staged)};
  // A load that is the same along the columns needs no registers for each of them.
  product->layout.vector = 2;
  for (const Stage::Node& node : stage.nodes) {
    const bool is_held =
        node.source != nullptr && (!node.operands.empty() || !node.valid.empty() ||
                                   node.address.contains(coordinate(product->layout.order.back())));
    product->layout.is_uniform.push_back(!is_held && !stage.hasRows());
    if (is_held && &node != product->bias) epilogue.held_bytes += sizeOf(node.dtype);
  }
  for (const MemoryStream& stream : problem.properties->streams) {
    if (!stream.store) epilogue.loaded_bytes += real(stream.bytes);
    if (stream.store && !hasServed(problem.properties->stage, *stream.store))
      epilogue.stored_bytes += real(stream.bytes);
  }
  Candidates candidates;
  for (MatmulTiles tiles : tilesFor(sizes, epilogue.staged, problem.target)) {
    tiles.spans_rows = stage.hasRows();
    if (tiles.spans_rows && !problem.bound.holds(atMost(width, tiles.n), "reduce a tile's rows"))
      continue;
    if (tiles.blocks > 0 && !holdsLoads(tiles, epilogue, 1, problem.target)) continue;
    // At a ragged edge the lanes of such a tile diverge, and its loads wait for each other.
    if (epilogue.held_bytes > 0 && !tiles.spans_rows && tiles.blocks > 0 &&
        tiles.n != ceilPowerOfTwo(tiles.n) && sizes.columns % tiles.n != 0)
      continue;
    product->tiles = tiles;
    product->fetches_ahead =
        tiles.epilogue_warps > 0 && holdsLoads(tiles, epilogue, 2, problem.target);
    candidates.push_back({.name = nameOf(tiles),
                          .graph = problem.graph,
                          .work = productWork(tiles, sizes, epilogue, problem.target),
                          .apply = *product,
                          .details = detailsOf(tiles, sizes),
                          .needs_room = true,
                          .copies_in_bulk = tiles.on_hopper});
  }
  sortByTime(candidates, problem.target);
  // The older instructions are for the layouts that the copy engine cannot take.
  std::ranges::stable_partition(candidates, &Candidate::copies_in_bulk);
  return candidates;
}

}  // namespace fusewright
