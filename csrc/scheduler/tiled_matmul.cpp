#include "scheduler/tiled_matmul.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "machine/machine.h"
#include "ops/define.h"
#include "ops/pointwise.h"
#include "ops/tile.h"
#include "scheduler/computed_tiles.h"
#include "scheduler/loops.h"

namespace fusewright {
namespace {

// The elements in a swizzled line of 128 bytes.
constexpr int64_t kPanel = 64;

int64_t warpsAlongY(const MatmulTiles& tiles) {
  return tiles.on_hopper ? kGroupMma.warps : tiles.warps_m;
}
int64_t warpsAlongZ(const MatmulTiles& tiles) {
  return tiles.warps_m * tiles.warps_n / warpsAlongY(tiles);
}

constexpr int64_t kCopyRole = 1;
int64_t epilogueRole(const MatmulTiles& tiles) { return tiles.epilogue_warps > 0 ? 2 : 0; }

// The warps of the epilogue, along y and along z.
std::pair<int64_t, int64_t> epilogueWarps(const MatmulTiles& tiles) {
  if (tiles.epilogue_warps == 0) return {warpsAlongY(tiles), warpsAlongZ(tiles)};
  const int64_t along_y = std::min(tiles.epilogue_warps, kGroupMma.warps);
  return {along_y, tiles.epilogue_warps / along_y};
}

// The loops over the tiles, and then `inner`.
void arrangeInTiles(Loops& loops, IterDomain* numbers, const MatmulTiles& tiles,
                    Loops::Bound inner) {
  IterDomain* block = tiles.blocks > 1    ? loops.peel(numbers, tiles.blocks)
                      : tiles.blocks == 1 ? loops.wrap(numbers)
                                          : std::exchange(numbers, nullptr);
  inner.insert(inner.begin(), {{block, ParallelType::BIDx}, {numbers, ParallelType::Serial}});
  loops.arrange(inner);
}

void checkTiles(const MatmulTiles& tiles) {
  const auto isSide = [](int64_t side) { return side == 64 || side == 128 || side == 256; };
  const bool is_other_width =
      tiles.n == 192 || ((tiles.n == 16 || tiles.n == 32) && tiles.b_along_k);
  FW_CHECK(isSide(tiles.m) && (isSide(tiles.n) || (is_other_width && tiles.warps_n == 1)) &&
               (tiles.k == 32 || tiles.k == 64),
           "a matmul tile is 64, 128 or 256 by the same by 32 or 64, but got ", tiles.m, " by ",
           tiles.n, " by ", tiles.k);
  FW_CHECK(tiles.warps_m > 0 && tiles.warps_n > 0 && tiles.m % (kWarpMma.m * tiles.warps_m) == 0 &&
               tiles.n % (2 * kWarpMma.n * tiles.warps_n) == 0 &&
               tiles.m % (tiles.warps_m * tiles.warps_n) == 0 &&
               (!tiles.on_hopper || (tiles.warps_m % kGroupMma.warps == 0 && tiles.warps_n == 1)),
           tiles.warps_m, " by ", tiles.warps_n, " warps cannot share a tile of ", tiles.m, " by ",
           tiles.n);
  FW_CHECK(tiles.has_copy_role ? tiles.on_hopper : tiles.blocks == 0 && tiles.epilogue_warps == 0,
           "persistent blocks and an epilogue's warps need has_copy_role, which needs on_hopper");
  FW_CHECK(
      tiles.blocks >= 0 && tiles.band >= 0 && tiles.epilogue_warps >= 0 &&
          (tiles.epilogue_warps <= kGroupMma.warps ||
           (tiles.epilogue_warps == 2 * kGroupMma.warps && tiles.epilogue_warps <= tiles.warps_m)),
      "blocks and band cannot be negative, and an epilogue has 0 to 4 warps, or 8 if as many "
      "multiply, but got ",
      tiles.blocks, ", ", tiles.band, " and ", tiles.epilogue_warps);
}

// Every tensor here has the tile's number as its first axis.
class TileMaker {
 public:
  TileMaker(TensorView* a, TensorView* b, const MatmulTiles& tiles)
      : tiles_(tiles),
        batch_axis_(a->rank() == 3 ? std::optional(0) : std::nullopt),
        batches_(a->rank() == 3 ? a->size(0) : 1),
        down_(ceilDiv(a->size(-2), tiles.m)),
        across_(tiles.spans_rows ? 1 : ceilDiv(b->size(-1), tiles.n)),
        steps_(ceilDiv(a->size(-1), tiles.k)) {}

  TiledMatmul make(TensorView* a, TensorView* b, TensorView* bias, const ComputeTiles& compute) {
    TensorView* columns = bias != nullptr ? biasFragments(bias) : nullptr;
    TiledMatmul made{operandTile(a, true, compute), operandTile(b, false, {})};
    // The products are [block, step, m, n, k].
    const auto axesOf = [](int64_t side, bool along_k) {
      return along_k ? Shape{0, 1, side, 4} : Shape{0, 1, side, 4, side};
    };
    TensorView* total =
        contract(made.a, axesOf(2, tiles_.a_along_k), made.b, axesOf(3, tiles_.b_along_k), {1, 4});
    TensorView* sum = total;
    if (columns != nullptr) {
      const Operand by_lane{columns, {{coordinate(0), floorMod(coordinate(1), 8), coordinate(2)}}};
      sum =
          add(total,
              defineMove(a->fusion(), "bias", total->sizes(), {by_lane}, DataType::Float)->fold());
    }
    made.c = castOp(tiles_.result, sum)->setMemoryType(MemoryType::Shared);
    scheduleFragments(total, true);
    scheduleFragments(made.c, false, columns != nullptr);
    if (columns != nullptr) {
      scheduleFragments(sum, false, true);
      sum->axis(-1)->parallelize(ParallelType::Unroll);
      sum->inlineAt(-2);
      columns->inlineAt(tileLoops() + (tiles_.n / tiles_.warps_n > kPanel ? 1 : 0));
    }
    for (TensorView* tensor : {total, made.c}) {
      if (tiles_.blocks > 0) tensor->inlineAt(tileLoops());
    }
    // A row's neighbouring groups of 8 columns are 64 elements apart.
    if (tiles_.pads_result)
      made.c->padStorage(2 * kWarpSize,
                         tiles_.n == 256 && tiles_.result == DataType::Float ? 4 : 8);

    std::vector<Expr> sizes = a->sizes();
    sizes.back() = b->size(-1);
    const TileLayout layout = {
        blockParts(true, !tiles_.spans_rows), {{kRows, tiles_.m}}, {{kColumns, tiles_.n}}};
    made.result = untile(made.c, layout, sizes)->fold();
    return made;
  }

 private:
  static constexpr int64_t kRows = -2;
  static constexpr int64_t kColumns = -1;

  int64_t tileLoops() const { return tiles_.blocks > 0 ? 2 : 1; }

  // A tile's number is its batch, its band, its place down the rows, and then across the band. An
  // operand follows only the rows or the columns.
  std::vector<TilePart> blockParts(bool follows_rows, bool follows_columns) const {
    const auto columns = follows_columns ? std::optional(kColumns) : std::nullopt;
    const bool has_bands = tiles_.band > 0 && !tiles_.spans_rows;
    std::vector<TilePart> parts = {
        {batch_axis_, batches_},
        {follows_rows ? std::optional(kRows) : std::nullopt, down_, tiles_.m},
        {columns, has_bands ? tiles_.band : across_, tiles_.n}};
    if (has_bands)
      parts.insert(parts.begin() + 1,
                   {columns, ceilDiv(across_, tiles_.band), tiles_.band * tiles_.n});
    return parts;
  }

  // [tile, 8, n], where lane 4g + t has its columns of row g. The epilogue's warps fetch them, so
  // that the tensor cores never wait for global memory.
  TensorView* biasFragments(TensorView* bias) const {
    using enum ParallelType;
    std::vector<TilePart> parts = blockParts(false, true);
    parts[0].axis.reset();
    TensorView* staged =
        castOp(DataType::Float, tile(bias, {parts, {{kColumns, tiles_.n}}})->fold());
    staged->setMemoryType(MemoryType::Shared)->setRole(epilogueRole(tiles_));
    Loops stages(staged);
    IterDomain* rest = staged->axis(1);
    IterDomain* x = stages.peel(rest, kWarpSize);
    IterDomain* y = stages.peel(rest, std::min<int64_t>(epilogueWarps(tiles_).first, 2));
    arrangeInTiles(stages, staged->axis(0), tiles_, {{rest, Unroll}, {y, TIDy}, {x, TIDx}});

    TensorView* held = tile(staged, {{{0, staged->size(0)}}, {{std::nullopt, 8}}, {{1, tiles_.n}}});
    Loops loops(held);
    IterDomain* g = held->axis(1);
    IterDomain* n = held->axis(2);
    const Columns each = splitColumns(loops, n);
    arrangeInTiles(loops, held->axis(0), tiles_,
                   {{each.panels, Unroll},
                    {n, tiles_.on_hopper ? Serial : TIDz},
                    {each.j, Unroll},
                    {loops.merge(g, each.t), TIDx},
                    {each.e, Vectorize}});
    if (tiles_.blocks > 0) staged->inlineAt(tileLoops());
    return held;
  }

  struct Columns {
    IterDomain *e, *t, *j, *panels;
  };
  Columns splitColumns(Loops& loops, IterDomain*& n) const {
    const int64_t groups = tiles_.n / (kWarpMma.n * tiles_.warps_n);
    return {loops.peel(n, 2), loops.peel(n, 4),
            loops.peel(n, std::min(groups, kPanel / kWarpMma.n)),
            loops.peel(n, ceilDiv(Expr(groups), kPanel / kWarpMma.n))};
  }

  // A thread takes `run` neighbours of the last axis, as vectors of `lanes`.
  void dealOut(TensorView* tensor, int64_t run, int64_t lanes, ParallelType lane_type) const {
    using enum ParallelType;
    Loops loops(tensor);
    IterDomain* rest = tensor->axis(-1);
    IterDomain* vector = loops.peel(rest, lanes);
    IterDomain* vectors = loops.peel(rest, run / lanes);
    rest = mergeRun(tensor, 2, tensor->rank() - 2);
    IterDomain* x = loops.peel(rest, kWarpSize);
    IterDomain* y = loops.peel(rest, warpsAlongY(tiles_));
    IterDomain* z = loops.peel(rest, warpsAlongZ(tiles_));
    arrangeInTiles(loops, tensor->axis(0), tiles_,
                   {{tensor->axis(1), Serial},
                    {rest, Unroll},
                    {z, TIDz},
                    {y, TIDy},
                    {x, TIDx},
                    {vectors, Unroll},
                    {vector, lane_type}});
  }

  // The threads that multiply also compute the tile, from loads that are some steps ahead.
  TensorView* computedTile(const TensorView* like, const ComputeTiles& compute) const {
    constexpr int64_t kRun = 32;
    constexpr int64_t kLanes = 8;
    const int64_t in_step = tileLoops() + 1;
    const auto scheduleLoad = [&](TensorView* load, int64_t repeat) {
      const int64_t run = kRun / repeat;
      const int64_t bytes = run * sizeOf(load->dtype());
      // Only an asynchronous copy can be several steps ahead, and that moves at least a word.
      const bool is_staged = bytes >= 4 && steps_ != 1;
      TensorView* held = is_staged ? set(load) : load;
      const int64_t lanes = std::min<int64_t>(run, kMaxVectorBytes / sizeOf(load->dtype()));
      dealOut(load, run, lanes, ParallelType::TryVectorize);
      if (is_staged) dealOut(held, run, lanes, ParallelType::TryVectorize);
      if (is_staged) load->setMemoryType(MemoryType::Shared);
      if (is_staged && bytes > kMaxVectorBytes) load->swizzleStorage(2 * kPanel);
      if (steps_ != 1) load->circularBuffer(is_staged && bytes <= 2 * kMaxVectorBytes ? 4 : 2);
      load->inlineAt(in_step);
      return held->inlineAt(in_step);
    };
    TensorView* values =
        set(compute({like->sizes(), like->definition()->operands[0].map, kRun, scheduleLoad}));
    TensorView* stored =
        defineMove(like->fusion(), "store", like->sizes(), {whole(values)}, like->dtype());
    stored->setMemoryType(MemoryType::Shared)->swizzleStorage(2 * kPanel);
    dealOut(values, kRun, kLanes, ParallelType::Unroll);
    dealOut(stored, kRun, kLanes, ParallelType::TryVectorize);
    values->inlineAt(-2);
    return stored->inlineAt(in_step);
  }

  // [block, step, side, k], or [block, step, panel, k, 64], padded with zeros.
  TensorView* operandTile(TensorView* source, bool is_a, const ComputeTiles& compute) const {
    using enum ParallelType;
    const bool along_k = is_a ? tiles_.a_along_k : tiles_.b_along_k;
    const int64_t side = is_a ? tiles_.m : tiles_.n;
    const int64_t side_axis = is_a ? kRows : kColumns;
    const int64_t k_axis = is_a ? kColumns : kRows;
    TileLayout layout = {
        blockParts(is_a, !is_a),
        {{k_axis, steps_, tiles_.k}},
        {along_k ? TilePart{side_axis, side} : TilePart{side_axis, side / kPanel, kPanel}},
        {{k_axis, tiles_.k}}};
    if (!along_k) layout.push_back({{side_axis, kPanel}});
    TensorView* copy = tile(source, layout);
    if (compute) return computedTile(copy, compute);
    copy->setMemoryType(MemoryType::Shared)
        ->swizzleStorage(static_cast<int>(2 * copy->size(-1).offset()));

    if (tiles_.on_hopper) {
      Loops loops(copy);
      copy->setRole(tiles_.has_copy_role ? kCopyRole : 0);
      arrangeInTiles(loops, copy->axis(0), tiles_,
                     {{copy->axis(1), Serial},
                      {along_k ? nullptr : copy->axis(2), Unroll},
                      {copy->axis(-2), Bulk},
                      {copy->axis(-1), Bulk}});
    } else {
      dealOut(copy, 8, 8, TryVectorize);
    }
    // A lone step has no loop to fetch ahead in.
    return copy->inlineAt(tileLoops() + 1)
        ->circularBuffer(steps_ == 1 && tiles_.blocks == 0 ? 1 : tiles_.stages);
  }

  // Lane 4g + t holds rows g and g + 8, and columns 2t and 2t + 1, of each 16 x 8 piece.
  void scheduleFragments(TensorView* tensor, bool is_product, bool by_panel = false) const {
    using enum ParallelType;
    Loops loops(tensor);
    IterDomain* block = tensor->axis(0);
    IterDomain* steps = is_product ? tensor->axis(1) : nullptr;
    IterDomain* m = tensor->axis(is_product ? 2 : 1);
    IterDomain* n = tensor->axis(is_product ? 3 : 2);
    IterDomain* k = is_product ? tensor->axis(4) : nullptr;
    IterDomain* depth = loops.peel(k, kWarpMma.k);
    IterDomain* g = loops.peel(m, 8);
    IterDomain* h = loops.peel(m, 2);
    IterDomain* group_warps = tiles_.on_hopper ? loops.peel(m, kGroupMma.warps) : nullptr;
    const int64_t pieces = tiles_.m / (kWarpMma.m * tiles_.warps_m);
    IterDomain* i =
        loops.peel(m, std::min(pieces, tiles_.on_hopper ? pieces : kPanel / kWarpMma.m));
    IterDomain* i_panels =
        tiles_.on_hopper ? nullptr : loops.peel(m, ceilDiv(Expr(pieces), kPanel / kWarpMma.m));
    const auto [e, t, j, j_panels] = splitColumns(loops, n);
    IterDomain* lane = loops.merge(g, t);
    // On Hopper what is left of n has one position.
    IterDomain* y = tiles_.on_hopper ? group_warps : m;
    IterDomain* z = tiles_.on_hopper ? m : n;
    IterDomain* lone = tiles_.on_hopper ? n : nullptr;
    if (!is_product) {
      arrangeInTiles(loops, block, tiles_,
                     {{lone, Serial},
                      {z, TIDz},
                      {y, TIDy},
                      {i_panels, Unroll},
                      {i, Unroll},
                      {h, Unroll},
                      {j_panels, Unroll},
                      {j, Unroll},
                      {lane, TIDx},
                      {e, Vectorize}});
      if (!by_panel || j_panels == nullptr) return;
      // The bias of one panel at a time is in registers.
      const Axes stored = tensor->getLoopDomain();
      if (tensor->getMemoryType() == MemoryType::Shared) tensor->setAllocationDomain(stored);
      tensor->reorder({{std::ranges::find(stored, j_panels) - stored.begin(), tileLoops()}});
      return;
    }
    const ParallelType core = tiles_.on_hopper ? GroupMma : Mma;
    arrangeInTiles(loops, block, tiles_,
                   {{steps, Serial},
                    {lone, Serial},
                    {z, TIDz},
                    {y, TIDy},
                    {lane, TIDx},
                    {k, Unroll},
                    {i_panels, core},
                    {i, tiles_.on_hopper ? Unroll : core},
                    {j_panels, core},
                    {j, core},
                    {h, core},
                    {e, core},
                    {depth, core}});
  }

  MatmulTiles tiles_;
  std::optional<int64_t> batch_axis_;
  Expr batches_, down_, across_, steps_;
};

}  // namespace

TiledMatmul tiledMatmul(TensorView* a, TensorView* b, const MatmulTiles& tiles) {
  return tiledMatmul(a, b, nullptr, tiles);
}

TiledMatmul tiledMatmul(TensorView* a, TensorView* b, TensorView* bias, const MatmulTiles& tiles) {
  return tiledMatmul(a, b, bias, tiles, {});
}

TiledMatmul tiledMatmul(TensorView* a, TensorView* b, TensorView* bias, const MatmulTiles& tiles,
                        const ComputeTiles& compute) {
  checkTiles(tiles);
  FW_CHECK(a != nullptr && b != nullptr, "tiledMatmul: a tensor is null");
  const int64_t rank = a->rank();
  FW_CHECK(b->rank() == rank && (rank == 2 || rank == 3),
           "tiledMatmul takes two tensors of rank 2, or two of rank 3");
  FW_CHECK(isHalfType(a->dtype()) && a->dtype() == b->dtype(),
           "tiledMatmul takes two halves or two bfloat16s, but got ", a->dtype(), " and ",
           b->dtype());
  Fusion* fusion = a->fusion();
  fusion->requireEqual(
      a->size(-1), b->size(-2),
      "tiledMatmul: the columns of the first must be as many as the rows of the second");
  if (rank == 3)
    fusion->requireEqual(a->size(0), b->size(0), "tiledMatmul: the batches must be equal");
  if (tiles.spans_rows)
    fusion->requireAtMost(b->size(-1), tiles.n, "tiledMatmul: a tile must span the rows");
  if (bias != nullptr) {
    FW_CHECK(bias->rank() == 1 && isFloating(bias->dtype()), "tiledMatmul: the bias ",
             describe(bias), " must be a vector of reals");
    fusion->requireEqual(bias->size(0), b->size(-1), "tiledMatmul: each column needs a bias");
  }
  return TileMaker(a, b, tiles).make(a, b, bias, compute);
}

TensorView* scheduleEpilogue(TensorView* tensor, const MatmulTiles& tiles, bool has_columns) {
  using enum ParallelType;
  constexpr int64_t kRowsInFlight = 8;
  checkTiles(tiles);
  FW_CHECK(tensor != nullptr, "scheduleEpilogue: a tensor is null");
  const int64_t last_row_axis = tensor->nDims() - (has_columns ? 2 : 1);
  FW_CHECK(last_row_axis == 0 || last_row_axis == 1, "scheduleEpilogue: ", describe(tensor),
           " does not have the axes of a product");
  Loops loops(tensor);
  IterDomain* batch = last_row_axis > 0 ? tensor->axis(0) : nullptr;
  IterDomain* down = tensor->axis(last_row_axis);
  IterDomain* across = has_columns ? tensor->axis(-1) : nullptr;
  IterDomain* rows = loops.peel(down, tiles.m);
  IterDomain* columns =
      tiles.spans_rows ? std::exchange(across, nullptr) : loops.peel(across, tiles.n);
  IterDomain* bands = tiles.band > 0 ? across : nullptr;
  if (bands != nullptr) across = loops.peel(bands, tiles.band);
  IterDomain* blocks = loops.merge(loops.merge(batch, bands), down);
  blocks = loops.merge(blocks, across);
  const auto [along_y, along_z] = epilogueWarps(tiles);
  // A narrow tile is a transposed one, so neighbouring threads take neighbouring rows.
  if (tiles.n < kPanel && !tiles.spans_rows) {
    IterDomain* x = loops.peel(rows, kWarpSize);
    IterDomain* one_step = loops.wrap(rows);
    IterDomain* y = loops.peel(columns, along_y);
    arrangeInTiles(loops, blocks, tiles,
                   {{one_step, Serial}, {rows, Unroll}, {y, TIDy}, {x, TIDx}, {columns, Unroll}});
    return tensor->setRole(epilogueRole(tiles));
  }
  // Persistent blocks' epilogues have few warps, so every lane moves whole vectors.
  if (tiles.blocks > 0 && !tiles.spans_rows) {
    constexpr int64_t kLanes = 8;
    constexpr int64_t kVectorsInFlight = 4;
    const int64_t across_warp = std::gcd(tiles.n / kLanes, kWarpSize);
    IterDomain* lanes = loops.peel(columns, kLanes);
    IterDomain* x = loops.peel(columns, across_warp);
    x = loops.merge(loops.peel(rows, kWarpSize / across_warp), x);
    IterDomain* y = loops.peel(rows, along_y);
    IterDomain* z = loops.peel(rows, along_z);
    IterDomain* unrolled = loops.peel(rows, kVectorsInFlight * kLanes * across_warp / tiles.n);
    arrangeInTiles(loops, blocks, tiles,
                   {{rows, Unswitch},
                    {unrolled, Unroll},
                    {columns, Unroll},
                    {z, TIDz},
                    {y, TIDy},
                    {x, TIDx},
                    {lanes, Unroll}});
    return tensor->setRole(epilogueRole(tiles));
  }
  IterDomain* lanes =
      loops.peel(columns, ceilPowerOfTwo(std::max<int64_t>(tiles.n / kWarpSize, 2)));
  // The main loop needs whole warps, however short the rows.
  IterDomain* x =
      tiles.spans_rows ? loops.peel(columns, kWarpSize) : std::exchange(columns, nullptr);
  IterDomain* y = loops.peel(rows, along_y);
  IterDomain* z = loops.peel(rows, along_z);
  const int64_t in_flight = tiles.spans_rows ? 2
                            : tiles.n > 128  ? kRowsInFlight / 2
                                             : kRowsInFlight;
  IterDomain* unrolled =
      loops.peel(rows, std::clamp<int64_t>(tiles.m / (along_y * along_z), 2, in_flight));
  arrangeInTiles(loops, blocks, tiles,
                 {{rows, Serial},
                  {unrolled, Unroll},
                  {z, TIDz},
                  {y, TIDy},
                  {columns, Unroll},
                  {x, TIDx},
                  {lanes, Unroll}});
  return tensor->setRole(epilogueRole(tiles));
}

}  // namespace fusewright
