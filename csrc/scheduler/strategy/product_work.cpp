#include "scheduler/strategy/product_work.h"

#include <cmath>

#include "base/arithmetic.h"

namespace fusewright {
namespace {

// With no more columns than this, one narrow tile spans them, and the first factor streams past.
constexpr int64_t kFewColumns = 64;
constexpr int64_t kMostSlots = 12;

// By its largest load, in which several elements may share a byte.
bool isAlongDepth(const Problem& problem, size_t side) {
  constexpr int64_t kSteps = 8;
  const Expr& address =
      std::ranges::max(problem.graph->nodesOfFactor(side), {}, [&](const Stage::Node* node) {
        return node->source != nullptr ? problem.bound.bytesOf(node->source) : -1;
      })->address;
  Bindings at;
  for (const Expr& symbol : symbolsOf(address))
    at[symbol] = symbol.varies() ? 0 : problem.bound.hint(symbol);
  const int64_t start = evaluate(address, at);
  at[coordinate(problem.graph->stages[1].extents.size())] = kSteps;
  const int64_t distance = evaluate(address, at) - start;
  return distance > 0 && distance <= kSteps;
}

int64_t tileCount(const MatmulTiles& tiles, const ProductSizes& sizes) {
  const int64_t across = roundUp(ceilDiv(sizes.columns, tiles.n), std::max<int64_t>(tiles.band, 1));
  return sizes.batches * ceilDiv(sizes.rows, tiles.m) * across;
}

int64_t slotBytes(const MatmulTiles& tiles) { return 2 * tiles.k * (tiles.m + tiles.n); }
int64_t stagedBytes(const MatmulTiles& tiles) {
  return tiles.m * tiles.n * sizeOf(tiles.result) * 9 / 8;
}

// A block's shared memory, but for what the mbarriers and a bias take.
int64_t roomForTiles(const Target& target) {
  constexpr int64_t kSpareBytes = 2048;
  return target.shared_bytes_per_block - kSpareBytes;
}

// Bands help once the second factor overflows the L2 cache. The last band should be nearly full.
int64_t bandFor(const MatmulTiles& tiles, const ProductSizes& sizes, const Target& target) {
  constexpr int64_t kUsualBand = 8;
  const int64_t across = ceilDiv(sizes.columns, tiles.n);
  if (across <= 2 * kUsualBand || ceilDiv(sizes.rows, tiles.m) < kUsualBand ||
      2 * real(sizes.columns) * real(sizes.depth) <=
          machineOf(target).rates.cache_capacity * real(target.sm_count))
    return 0;
  std::vector<int64_t> bands;
  for (int64_t band = kUsualBand / 2; band <= 2 * kUsualBand; ++band) bands.push_back(band);
  return std::ranges::min(bands, {}, [&](int64_t band) {
    return std::pair(roundUp(across, band), std::abs(band - kUsualBand));
  });
}

void addNarrowTiles(const ProductSizes& sizes, const Target& target,
                    std::vector<MatmulTiles>& all) {
  const int64_t n =
      std::clamp<int64_t>(ceilPowerOfTwo(sizes.columns),
                          sizes.is_second_along_depth ? 2 * kWarpMma.n : kGroupMma.m, 128);
  MatmulTiles tiles{kGroupMma.m, n, 64, 4, kGroupMma.warps, 1};
  all.push_back(tiles);
  if (!machineOf(target).has_group_mma) return;
  tiles.on_hopper = true;
  tiles.has_copy_role = sizes.first_instructions == 0;
  // The blocks of an SM share its memory out, to have the most bytes in flight.
  const int64_t on_sm =
      std::clamp<int64_t>(ceilDiv(tileCount(tiles, sizes), target.sm_count), 1, 4);
  if (tiles.has_copy_role)
    tiles.stages =
        std::clamp<int64_t>(roomForTiles(target) / on_sm / slotBytes(tiles) - 1, 3, kMostSlots);
  all.push_back(tiles);
}

void addPersistentTiles(const ProductSizes& sizes, DataType staged, const Target& target,
                        std::vector<MatmulTiles>& all) {
  constexpr int64_t kFewestSlots = 3;
  for (const auto& [n, epilogue_warps] : kPersistentTiles) {
    MatmulTiles tiles{.m = 2 * kGroupMma.m,
                      .n = n,
                      .k = 64,
                      .warps_m = 2 * kGroupMma.warps,
                      .warps_n = 1,
                      .on_hopper = true,
                      .result = staged,
                      .has_copy_role = true,
                      .blocks = target.sm_count,
                      .epilogue_warps = epilogue_warps};
    tiles.stages = (roomForTiles(target) - stagedBytes(tiles)) / slotBytes(tiles);
    tiles.band = bandFor(tiles, sizes, target);
    if (tiles.stages >= kFewestSlots && tileCount(tiles, sizes) > target.sm_count)
      all.push_back(tiles);
  }
}

// The main loops follow each other with no gap, but for the time to stage each tile.
void addPersistence(Work& work, const MatmulTiles& tiles, const Epilogue& epilogue,
                    const Rates& rates) {
  const double waves = std::ceil(work.blocks / real(tiles.blocks));
  const double warps = real(tiles.epilogue_warps > 0 ? tiles.epilogue_warps : tiles.warps_m);
  const double batches = std::ceil(real(tiles.m * tiles.n) / (warps * kWarpSize * 32));
  // Each of an SM's four quarters issues for its own warps.
  const double one_epilogue =
      std::max({work.instructions / work.blocks / kWarpSize / rates.warp_instructions /
                    std::min(warps, 2 + warps / 2),
                epilogue.loaded_bytes > work.blocks * real(tiles.m * tiles.n) / 8
                    ? batches * rates.memory_latency
                    : 0,
                work.stored_bytes / rates.staged_bytes}) +
      work.block_latency;
  const double staging = real(tiles.m * tiles.n * sizeOf(tiles.result)) / rates.staged_bytes;
  const bool overlaps = tiles.epilogue_warps > 0;
  work.blocks = real(tiles.blocks);
  // A narrower tile reads more from shared memory for each product, and the clock pays for it.
  work.multiply_adds *= waves * (0.875 + 32 / real(tiles.n));
  work.tile_bytes *= waves;
  work.main_loop_latency = overlaps ? (waves - 1) * one_epilogue : 0;
  work.block_latency = waves * staging + (overlaps ? 1 : waves) * one_epilogue;
  work.instructions = work.stored_bytes = work.waits = 0;
}

}  // namespace

ProductSizes sizesOfProduct(const Problem& problem) {
  const KernelGraph& graph = *problem.graph;
  const Shape extents = evaluate(graph.product()->extents, problem.bound.bindings());
  ProductSizes sizes{.depth = extents.back()};
  for (size_t axis = 0; axis + 1 < extents.size(); ++axis) {
    (!graph.factorVaries(1, axis)  ? sizes.rows
     : graph.factorVaries(0, axis) ? sizes.batches
                                   : sizes.columns) *= extents[axis];
  }
  sizes.is_swapped =
      graph.computesFactor(1) || (!graph.computesFactor(0) && !graph.stages[1].hasRows() &&
                                  sizes.rows <= kFewColumns && sizes.rows < sizes.columns);
  if (sizes.is_swapped) std::swap(sizes.rows, sizes.columns);
  sizes.is_first_along_depth = isAlongDepth(problem, sizes.is_swapped ? 1 : 0);
  sizes.is_second_along_depth = isAlongDepth(problem, sizes.is_swapped ? 0 : 1);
  if (!graph.computesFactor(sizes.is_swapped ? 1 : 0)) return sizes;
  std::vector<const TensorView*> sources;
  for (const Stage::Node* node : graph.nodesOfFactor(sizes.is_swapped ? 1 : 0)) {
    sizes.first_instructions += instructionsFor(*node);
    if (node->source != nullptr && std::ranges::count(sources, node->source) == 0)
      sources.push_back(node->source);
  }
  sizes.first_instructions = std::max(sizes.first_instructions, 1);
  const double elements = std::max(real(sizes.batches) * real(sizes.rows) * real(sizes.depth), 1.0);
  sizes.first_bytes = 0;
  for (const TensorView* source : sources) {
    sizes.first_bytes +=
        std::min(real(problem.bound.bytesOf(source)) / elements, real(sizeOf(source->dtype())));
  }
  return sizes;
}

bool holdsLoads(const MatmulTiles& tiles, const Epilogue& epilogue, int64_t steps,
                const Target& target) {
  const int64_t elements = tiles.n == 192 ? 24 : 32;  // of a thread, in one step
  const int64_t threads = kWarpSize * (tiles.warps_m + 1 + tiles.epilogue_warps);
  return elements * (sizeOf(tiles.result) + steps * epilogue.held_bytes) / 4 + kSpareRegisters <=
         registersAllowed(target, threads);
}

std::vector<MatmulTiles> tilesFor(const ProductSizes& sizes, DataType staged,
                                  const Target& target) {
  std::vector<MatmulTiles> all;
  if (sizes.first_instructions > 0 || sizes.columns <= kFewColumns)
    addNarrowTiles(sizes, target, all);
  const bool has_wide = sizes.first_instructions == 0 && !sizes.is_swapped;
  if (has_wide && machineOf(target).has_group_mma) {
    addPersistentTiles(sizes, staged, target, all);
    for (const auto& [m, n, k, slots] : kGroupMmaTiles) {
      MatmulTiles tiles{m, n, k, slots, m / kWarpMma.m, 1, /*on_hopper=*/true};
      // A block that is alone on its SM must hide the whole latency of memory by itself.
      tiles.has_copy_role = tileCount(tiles, sizes) <= target.sm_count;
      if (tiles.has_copy_role && sizes.depth >= kMostSlots * k)
        tiles.stages = std::clamp(roomForTiles(target) / slotBytes(tiles), slots, kMostSlots);
      all.push_back(tiles);
    }
  }
  for (const auto& [m, n, k, slots] : kWarpMmaTiles) {
    if (has_wide) all.push_back({m, n, k, slots, 2, n > 2 * m ? 4 : 2});
  }
  for (MatmulTiles& tiles : all) {
    tiles.a_along_k = sizes.is_first_along_depth;
    tiles.b_along_k = sizes.is_second_along_depth;
    tiles.result = staged;
    tiles.pads_result = true;
  }
  return all;
}

Work productWork(const MatmulTiles& tiles, const ProductSizes& sizes, const Epilogue& epilogue,
                 const Target& target) {
  constexpr double kInstructionsToReduceRow = 10;  // in each lane of a warp
  const double steps = real(ceilDiv(sizes.depth, tiles.k));
  const double blocks = real(tileCount(tiles, sizes));
  const Rates rates = machineOf(target).rates;
  const double stored_by_block = epilogue.stored_bytes / std::max(blocks, 1.0);
  const int64_t threads = kWarpSize * tiles.warps_m * tiles.warps_n;
  const int64_t slot_bytes = slotBytes(tiles);
  const int64_t slots_bytes =
      tiles.stages * slot_bytes -
      (sizes.first_instructions > 0 ? (tiles.stages - 1) * 2 * tiles.k * tiles.m : 0);
  Work work{.blocks = blocks,
            .threads = threads,
            .registers = tiles.m * tiles.n / threads + 2 * kSpareRegisters,
            .shared_bytes = std::max(slots_bytes, stagedBytes(tiles)),
            .bytes = sizes.factorBytes() + epilogue.stored_bytes + epilogue.loaded_bytes,
            .instructions = blocks * real(tiles.m) *
                            (real(tiles.n) * (epilogue.instructions + 1) +
                             kInstructionsToReduceRow * kWarpSize * epilogue.reductions +
                             steps * real(tiles.k * sizes.first_instructions)),
            .is_pipelined = true,
            .multiply_adds = steps * real(tiles.m * tiles.n * tiles.k),
            .uses_group_mma = tiles.on_hopper,
            .tile_bytes = steps * real(slot_bytes),
            .stored_bytes = stored_by_block,
            // One slot is being multiplied, and for half of that time the one before it is too.
            .main_loop_latency = steps * rates.memory_latency / (real(tiles.stages) - 1.5),
            // No main loop follows the last tile's stores.
            .waits = tiles.has_copy_role ? 0 : 0.75 * stored_by_block / rates.stored_bytes};
  if (epilogue.reductions > 0) {
    const int64_t warps = tiles.epilogue_warps > 0 ? tiles.epilogue_warps : threads / kWarpSize;
    work.block_latency = rates.fill_and_drain +
                         rates.row_reduction * epilogue.reductions * real(tiles.m) / real(warps);
  }
  if (tiles.blocks > 0) addPersistence(work, tiles, epilogue, rates);
  return work;
}

}  // namespace fusewright
