// A chain of products, with the scores in registers.

#include <cmath>

#include "base/arithmetic.h"
#include "base/text.h"
#include "scheduler/chain/chain_layout.h"
#include "scheduler/strategy/strategy.h"

namespace fusewright {
namespace {

// Sums of the widths of a chain's tiles.
struct ChainWidths {
  explicit ChainWidths(const Chain& chain) : first_products(std::ssize(chain.scores)) {
    const auto padded = [](const Chain::Matrix& matrix) {
      return roundUp(matrix.width, kPanelWidth);
    };
    std::vector<Chain::Matrix> seen;
    const auto stream = [&](const Chain::Matrix& matrix) {
      if (std::ranges::count(seen, matrix) == 0) streamed += padded(seen.emplace_back(matrix));
    };
    for (const Chain::Scores& scores : chain.scores) {
      resident += padded(scores.resident);
      stream(scores.streamed);
    }
    for (const Chain::Product& product : chain.products) {
      totals += padded(product.streamed);
      stream(product.streamed);
    }
  }

  int64_t columnsInRegisters(int64_t of_tile) const { return totals + first_products * of_tile; }

  int64_t first_products;
  int64_t resident = 0;
  int64_t streamed = 0;
  int64_t totals = 0;
};

// As many as keep their streamed operands in the L2 cache.
int64_t batchesTogether(const Problem& problem, const ChainWidths& widths) {
  const Chain& chain = *problem.graph->chain;
  const double cache =
      machineOf(problem.target).rates.cache_capacity * real(problem.target.sm_count);
  const double bytes = 2 * real(widths.streamed) * real(problem.bound.hint(chain.extents[2]));
  const auto most = static_cast<int64_t>(std::clamp(2 * cache / std::max(bytes, 1.0), 1.0, 64.0));
  int64_t together = most;
  while (floorMod(chain.extents[0], together) != 0) --together;
  return together;
}

double instructionsPerScore(const Stage& stage) {
  double instructions = 0;
  for (const Stage::Node& node : stage.nodes) {
    if (!node.per_element || node.operation == nullptr || node.kind == Stage::Node::Kind::Linked)
      continue;
    // Half of what a function costs elsewhere, since it is approximate or its range is known.
    instructions += std::ceil(instructionsFor(node) / 2.0);
  }
  return instructions;
}

Work chainWork(const Problem& problem, const ChainWidths& widths, const ChainTiles& tiles,
               int64_t parts) {
  // Pointwise work overlaps little with the products. An instruction takes as long as so many.
  constexpr double kMultiplyAddsPerInstruction = 16;
  const Chain& chain = *problem.graph->chain;
  const Shape extents = evaluate(problem.graph->stages[0].extents, problem.bound.bindings());
  const double steps =
      real(ceilDiv(extents[2], tiles.columns * parts)) / (chain.unmasked.empty() ? 1 : 2);
  const double pointwise =
      kMultiplyAddsPerInstruction * instructionsPerScore(problem.graph->stages[0]);
  return {.blocks = real(extents[0] * parts * ceilDiv(extents[1], tiles.rows)),
          .threads = 2 * tiles.rows,
          .registers = widths.columnsInRegisters(tiles.columns) / 2 + 2 * kSpareRegisters,
          .shared_bytes =
              2 * (widths.resident * tiles.rows + tiles.slots * widths.streamed * tiles.columns),
          .bytes = 2 * real(extents[0]) *
                   real(extents[1] * parts * (widths.resident + widths.totals) +
                        extents[2] * widths.streamed),
          .is_pipelined = true,
          .multiply_adds = steps * real(tiles.rows * tiles.columns) *
                           (real(widths.resident + widths.totals) + pointwise),
          .uses_group_mma = tiles.on_hopper,
          .tile_bytes = 2 * steps * real(widths.streamed * tiles.columns),
          .main_loop_latency = steps * machineOf(problem.target).rates.chain_step,
          .block_latency = machineOf(problem.target).rates.fill_and_drain};
}

// Too few tiles of rows leave SMs idle, unless they share out their columns.
int64_t chooseParts(const Problem& problem, const ChainWidths& widths, const ChainTiles& tiles) {
  constexpr int64_t kMostParts = 128;
  const Work whole = chainWork(problem, widths, tiles, 1);
  if (whole.blocks > real(problem.target.sm_count) || !canRunInParts(*problem.graph)) return 1;
  const int64_t steps =
      ceilDiv(problem.bound.hint(problem.graph->chain->extents[2]), tiles.columns);
  const Rates rates = machineOf(problem.target).rates;
  std::pair<double, int64_t> best = {estimateTime(whole, problem.target), 1};
  for (int64_t parts = 2; parts <= std::min(steps, kMostParts); ++parts) {
    const double time = estimateTime(chainWork(problem, widths, tiles, parts), problem.target);
    best = std::min(best, {time + rates.launch + rates.merged_part * real(parts), parts});
  }
  return best.second;
}

// The widest tile pays where the products take most of the time, and there are many tiles.
bool suitsWidestTile(const Problem& problem, const ChainWidths& widths, const ScoreTile& tile) {
  constexpr double kLeastMultiplyAddsPerInstruction = 20;
  constexpr int64_t kFewestWaves = 2;
  constexpr int64_t kFewestSteps = 8;
  const Stage& stage = problem.graph->stages[0];
  const Shape extents = evaluate(stage.extents, problem.bound.bindings());
  return real(widths.resident + widths.totals) >=
             kLeastMultiplyAddsPerInstruction * instructionsPerScore(stage) &&
         extents[0] * (extents[1] / tile.rows) >= kFewestWaves * problem.target.sm_count &&
         extents[2] >= kFewestSteps * tile.columns;
}

bool canLaunch(const Problem& problem, int64_t together) {
  const std::array<Expr, 3>& extents = problem.graph->chain->extents;
  const auto holds = [&](const Condition& condition) {
    return problem.bound.holds(condition, "launch a chain");
  };
  return holds(atMost(floorDiv(extents[0], together), problem.target.max_grid[2])) &&
         holds(atMost(extents[1], kGroupMma.m * problem.target.max_grid[1])) &&
         std::ranges::all_of(extents, [&](const Expr& each) { return holds(atMost(1, each)); });
}

}  // namespace

Candidates offerChain(const Problem& problem) {
  constexpr int64_t kMostSlots = 4;
  constexpr int64_t kSpareBytes = 4096;  // for mbarriers and the columns' own values
  if (problem.graph->chain == nullptr) return {};
  const Chain& chain = *problem.graph->chain;
  const ChainWidths widths(chain);
  const int64_t together = batchesTogether(problem, widths);
  if (!canLaunch(problem, together)) return {};
  // With a tile of rows or less, all the time goes into streaming the columns.
  const bool streams = problem.bound.hint(chain.extents[1]) <= kGroupMma.m;
  Candidates candidates;
  for (const ScoreTile& tile : kChainTiles) {
    const auto [rows, columns, on_hopper, blocks_per_sm, most_columns] = tile;
    const int64_t room = problem.target.shared_bytes_per_block / blocks_per_sm - kSpareBytes -
                         2 * widths.resident * rows;
    const int64_t slots = std::min(room / (2 * widths.streamed * columns),
                                   rows > kGroupMma.m || streams ? kMostSlots : 2);
    if (slots < 2 || widths.columnsInRegisters(columns) > most_columns ||
        (on_hopper && !machineOf(problem.target).has_group_mma) ||
        (&tile == kChainTiles.data() && !suitsWidestTile(problem, widths, tile)))
      continue;
    const ChainTiles tiles{rows, columns, slots, on_hopper, together};
    const int64_t parts = chooseParts(problem, widths, tiles);
    const Work work = chainWork(problem, widths, tiles, parts);
    const auto [graph, merge] =
        parts > 1 ? inParts(problem.bound, *problem.graph, parts) : ChainInParts{problem.graph};
    candidates.push_back(
        {.name = str("chain of products, tiles of ", rows, " x ", columns,
                     on_hopper ? " by wgmma" : " by mma.sync",
                     parts > 1 ? str(", columns in ", parts, " parts") : ""),
         .graph = graph,
         .work = work,
         .apply = [graph, tiles](KernelWriter& writer) { writeChain(writer, *graph, tiles); },
         .details =
             str("  ", chain.scores.size(), " + ", chain.products.size(), " products, ", slots,
                 " slots", chain.maximum ? ", with a running maximum" : "",
                 chain.unmasked.empty() ? "" : "; it skips the tiles that a mask empties", "\n"),
         .needs_room = true,
         .copies_in_bulk = on_hopper,
         .least_shared_bytes = work.shared_bytes,
         .last_blocks_first = chain.widens(),
         .blocks_per_sm = blocks_per_sm > 1 ? blocks_per_sm : 0,
         .rest = merge});
  }
  return candidates;
}

}  // namespace fusewright
