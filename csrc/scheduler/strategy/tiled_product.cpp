#include "scheduler/strategy/tiled_product.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "ops/define.h"
#include "ops/movement.h"
#include "scheduler/loops.h"
#include "symbolic/facts.h"

namespace fusewright {
namespace {

struct TiledProduct {
  SharedGraph graph;
  StageLayout layout;               // the batch's axes, then the rows', then the columns'
  std::array<ptrdiff_t, 4> starts;  // of those three parts, and their end
  MatmulTiles tiles = {};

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

  // As [batch, rows, depth] or [batch, depth, columns].
  TensorView* factor(KernelWriter& writer, StageEmitter& emitter, size_t side) const {
    std::vector<Expr> at(layout.order.size(), 0);
    at.push_back(coordinate(2 - side));
    const Stage::Node& load = graph->factor(side);
    const Expr address = emitter.rename(load.address);
    std::vector<Expr> sizes(3, emitter.rename(graph->product()->extents.back()));
    for (const size_t part : {size_t{0}, 1 + side}) {
      const std::vector<Expr> extents = partOf(emitter.extents(), part);
      sizes[part] = productOf(extents);
      std::ranges::transform(
          reshapeCoordinates(extents, {sizes[part]}), at.begin() + starts.at(part),
          [&](const Expr& each) { return substitute(each, {{coordinate(0), coordinate(part)}}); });
    }
    std::vector<Operand> operands = {
        {writer.inputFor({load.source}), {{rejoin(substitute(address, atCoordinates(at)))}}}};
    operands[0].map.valid = substitute(emitter.rename(load.valid), atCoordinates(at));
    if (!load.valid.empty()) operands.emplace_back();
    TensorView* view = defineMove(&writer.fusion, "factor", sizes, operands, load.dtype)->fold();
    return starts[1] > 0 ? view : squeeze(view, {0})->fold();
  }

  TensorView* multiply(KernelWriter& writer, StageEmitter& emitter) const {
    TensorView* a = factor(writer, emitter, 0);
    const TiledMatmul tiled = tiledMatmul(a, factor(writer, emitter, 1), tiles);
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
    return defineMove(&writer.fusion, "widen", extents, {whole(inlineInSerialLoop(product))},
                      DataType::Float)
        ->fold();
  }

  void operator()(KernelWriter& writer) const {
    StageEmitter emitter(writer, graph->stages[1], layout);
    emitter.emit({.transform = std::bind_front(&TiledProduct::transform, this),
                  .serial_loop = StageSchedule::SerialLoop::OverRows,
                  .take = [&](Stage::NodeId) { return multiply(writer, emitter); }});
  }
};

// Empty if it has no rows or no columns, or reduces anything but all of the columns.
std::optional<TiledProduct> findAxes(const SharedGraph& graph) {
  const Stage& stage = graph->stages[1];
  std::array<std::vector<size_t>, 3> parts;
  const bool reduces = stage.hasRows();
  for (size_t axis = 0; axis < stage.extents.size(); ++axis) {
    const bool in_a = graph->factor(0).address.contains(coordinate(axis));
    const bool in_b = graph->factor(1).address.contains(coordinate(axis));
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
  TiledProduct product{graph};
  std::vector<size_t>& order = product.layout.order;
  for (size_t part = 0; part < parts.size(); ++part) {
    order.insert(order.end(), parts.at(part).begin(), parts.at(part).end());
    product.starts.at(part + 1) = std::ssize(order);
  }
  product.layout.row_rank = order.size() - (reduces ? parts[2].size() : 0);
  return product;
}

bool isAlongDepth(const Problem& problem, size_t side) {
  const Expr& address = problem.graph->factor(side).address;
  Bindings at;
  for (const Expr& symbol : symbolsOf(address))
    at[symbol] = symbol.varies() ? 0 : problem.bound.hint(symbol);
  const int64_t start = evaluate(address, at);
  at[coordinate(problem.graph->stages[1].extents.size())] = 1;
  return evaluate(address, at) - start == 1;
}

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

}  // namespace

ProductSizes sizesOfProduct(const Problem& problem) {
  const Shape extents = evaluate(problem.graph->product()->extents, problem.bound.bindings());
  ProductSizes sizes{.depth = extents.back()};
  for (size_t axis = 0; axis + 1 < extents.size(); ++axis) {
    const auto has = [&](size_t side) {
      return problem.graph->factor(side).address.contains(coordinate(axis));
    };
    (!has(1) ? sizes.rows : has(0) ? sizes.batches : sizes.columns) *= extents[axis];
  }
  return sizes;
}

std::vector<MatmulTiles> tilesFor(const ProductSizes& sizes, const Target& target) {
  constexpr int64_t kMostSlots = 12;
  std::vector<MatmulTiles> all;
  for (const auto& [m, n, k, slots] : kGroupMmaTiles) {
    if (!machineOf(target).has_group_mma) break;
    // A block that is alone on its SM must hide the whole latency of memory by itself.
    const bool is_alone =
        sizes.batches * ceilDiv(sizes.rows, m) * ceilDiv(sizes.columns, n) <= target.sm_count;
    const int64_t most =
        std::min((target.shared_bytes_per_block - target.reserved_shared_bytes) / (2 * k * (m + n)),
                 kMostSlots);
    all.push_back({m, n, k,
                   is_alone && sizes.depth >= kMostSlots * k ? std::max(most, slots) : slots,
                   m / kWarpMma.m, 1, /*on_hopper=*/true});
  }
  for (const auto& [m, n, k, slots] : kWarpMmaTiles)
    all.push_back({m, n, k, slots, 2, n > 2 * m ? 4 : 2});
  return all;
}

Work productWork(const MatmulTiles& tiles, const ProductSizes& sizes, double stored_bytes,
                 const Target& target) {
  constexpr double kInstructionsToStage = 2;
  const double steps = real(ceilDiv(sizes.depth, tiles.k));
  const double blocks = real(sizes.batches) * real(ceilDiv(sizes.rows, tiles.m)) *
                        real(ceilDiv(sizes.columns, tiles.n));
  const Rates rates = machineOf(target).rates;
  const double stored_by_block = stored_bytes / std::max(blocks, 1.0);
  const int64_t threads = kWarpSize * tiles.warps_m * tiles.warps_n;
  const int64_t slot_bytes = 2 * tiles.k * (tiles.m + tiles.n);
  return {.blocks = blocks,
          .threads = threads,
          .registers = tiles.m * tiles.n / threads + 2 * kSpareRegisters,
          .shared_bytes =
              std::max(tiles.stages * slot_bytes, tiles.m * tiles.n * sizeOf(tiles.result) * 9 / 8),
          .bytes = sizes.factorBytes() + stored_bytes,
          .instructions = blocks * real(tiles.m * tiles.n) * kInstructionsToStage,
          .is_pipelined = true,
          .multiply_adds = steps * real(tiles.m * tiles.n * tiles.k),
          .uses_group_mma = tiles.on_hopper,
          .tile_bytes = steps * real(slot_bytes),
          .stored_bytes = stored_by_block,
          // One slot is being multiplied, and for half of that time the one before it is too.
          .main_loop_latency = steps * rates.memory_latency / (real(tiles.stages) - 1.5),
          // No main loop follows the last tile's stores.
          .waits = 0.75 * stored_by_block / rates.stored_bytes};
}

Candidates offerTiledProduct(const Problem& problem) {
  if (!problem.mayTileProduct()) return {};
  std::optional<TiledProduct> product = findAxes(problem.graph);
  if (!product) return {};
  const StageProperties& epilogue = *problem.properties;
  const Stage& stage = epilogue.stage;
  Expr width = 1;
  for (const size_t axis : product->partOf(product->layout.order, 2))
    width = width * stage.extents[axis];
  std::array<double, 2> bytes = {};  // loaded, and stored
  for (const MemoryStream& stream : epilogue.streams) {
    // A provisional store has served its purpose once another follows from it.
    const bool is_dropped = stream.store && *stream.store + 1 < stage.stores.size() &&
                            stage.stores[*stream.store].is_provisional;
    bytes.at(stream.store.has_value()) += is_dropped ? 0 : real(stream.bytes);
  }
  const double reductions =
      real(std::ranges::count(stage.nodes, Stage::Node::Kind::Reduce, &Stage::Node::kind));
  const ProductSizes sizes = sizesOfProduct(problem);
  const std::array along_depth = {isAlongDepth(problem, 0), isAlongDepth(problem, 1)};
  Candidates candidates;
  for (MatmulTiles tiles : tilesFor(sizes, problem.target)) {
    tiles.spans_rows = stage.hasRows();
    if (tiles.spans_rows && !problem.bound.holds(atMost(width, tiles.n), "reduce a tile's rows"))
      continue;
    tiles.a_along_k = along_depth[0];
    tiles.b_along_k = along_depth[1];
    tiles.result = stagedType(stage, problem.graph->links[0].consumer);
    tiles.pads_result = true;
    product->tiles = tiles;
    Work work = productWork(tiles, sizes, bytes[1], problem.target);
    work.bytes += bytes[0];
    // Each lane of a warp takes some ten instructions to reduce a row.
    work.instructions +=
        work.blocks * real(tiles.m) *
        (real((epilogue.instructions - 1) * tiles.n) + 10 * kWarpSize * reductions);
    const Rates rates = machineOf(problem.target).rates;
    if (reductions > 0)
      work.block_latency = rates.fill_and_drain + rates.row_reduction * reductions *
                                                      real(tiles.m * kWarpSize) /
                                                      real(work.threads);
    candidates.push_back({.name = str("matmul, tiles of ", tiles.m, " x ", tiles.n, " x ", tiles.k,
                                      tiles.on_hopper ? " by wgmma" : " by mma.sync"),
                          .graph = problem.graph,
                          .work = work,
                          .apply = *product,
                          .needs_room = true,
                          .copies_in_bulk = tiles.on_hopper});
  }
  sortByTime(candidates, problem.target);
  // The older instructions are for the layouts that the copy engine cannot take.
  std::ranges::stable_partition(candidates, &Candidate::copies_in_bulk);
  return candidates;
}

}  // namespace fusewright
