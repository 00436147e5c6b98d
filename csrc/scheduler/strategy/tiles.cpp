// A block copies a tile of its large loads to shared memory, each in its own order. It reduces the
// tile's rows there, and then walks over the tile in the order of each store.
//
// So every access to global memory runs along it, whatever the layouts and however short the rows.

#include <bit>
#include <ranges>

#include "base/arithmetic.h"
#include "base/text.h"
#include "scheduler/stage/regrouping.h"
#include "scheduler/stage/row_passes.h"
#include "scheduler/strategy/strategy.h"
#include "scheduler/strategy/tile_schedule.h"

namespace fusewright {
namespace {

constexpr size_t kMostTiles = 4;

struct TileOptions {
  int64_t threads;
  int64_t store_bytes;  // the most in one vector
  bool realigns;        // loads, rather than take narrower vectors
  bool along_rows;      // neighbouring threads share a row
};

// Completes a schedule for one tiling, and counts its work.
class TilePlanner {
 public:
  TilePlanner(const StageProperties& properties, const Tiling& tiling, const TileOptions& options)
      : properties_(properties),
        stage_(properties.stage),
        tiling_(tiling),
        options_(options),
        schedule_{tiling.sides, properties.layout},
        counter_(properties, real(tiling.blocks()), options.threads) {}

  std::optional<Candidate> plan() {
    schedule_.layout.is_uniform.assign(stage_.nodes.size(), false);
    schedule_.layout.anchor.reset();
    schedule_.layout.vector = 1;
    schedule_.threads_x = options_.threads;
    planStores();
    planLoads();
    if (schedule_.loads.empty() || schedule_.loads.size() > kMostTiles ||
        (stage_.hasRows() && !planRows()))
      return std::nullopt;
    countPasses();
    const Work& work = counter_.work;
    if (work.shared_bytes > properties_.target.shared_bytes_per_block) return std::nullopt;

    std::vector<NodeStorage> storage(stage_.nodes.size());
    for (const auto& [id, load] : schedule_.loads) storage[id] = NodeStorage::Tile;
    const auto vectorOf = [](const auto& load) { return str(load.second.walk.vector); };
    return Candidate{
        .name = stage_.hasRows() ? "rows in tiles" : "transpose",
        .graph = properties_.graph,
        .work = work,
        .apply = [&stage = stage_, schedule = schedule_,
                  storage](KernelWriter& writer) { schedule.apply(writer, stage, storage); },
        .storage = storage,
        .details =
            str("  ", schedule_.threads_x, " x ", schedule_.threads_y, " threads on tiles of ",
                join(tiling_.sides, " x ", [](const Tiling::Side& side) { return str(side.tile); }),
                ", in vectors of ", join(schedule_.loads, ", ", vectorOf), " and then ",
                join(schedule_.stores, ", ", [](const Walk& walk) { return str(walk.vector); }),
                schedule_.layout.along_rows ? ", along the rows\n" : "\n"),
        // The count of its shared bytes is rough.
        .needs_room = 2 * work.shared_bytes > properties_.target.shared_bytes_per_block};
  }

 private:
  // Where threads read the tiles, and how many vectors each does.
  struct Reading {
    ThreadMap map;
    double vectors;
    std::vector<int> times;  // by node
  };

  int64_t elementsIn(const Walk& walk) const {
    int64_t count = 1;
    for (const size_t side : walk.order) count *= tiling_.sides[side].tile;
    return count;
  }

  ThreadMap mapOf(const Walk& walk) const {
    return tiling_.threadMap(walk.vector, {{walk.order, options_.threads, elementsIn(walk)}});
  }

  Walk walkAlong(const MemoryStream& stream, int64_t most_bytes, bool may_realign) const {
    Walk walk{tiling_.orderOf(stream), std::max<int64_t>(most_bytes / stream.element_bytes, 1)};
    const int64_t each = ceilDiv(elementsIn(walk), options_.threads);
    walk.vector = std::min({walk.vector, ceilPowerOfTwo(each),
                            vectorsInFlight(properties_, 1, std::numeric_limits<int64_t>::max())});
    const WarpAccess access = globalAccess(tiling_.tiled(stream), mapOf(walk));
    walk.vector =
        access.is_realigned && !may_realign
            ? alignedWidth(tiling_.tiled(stream), mapOf(walk).extents, walk.order, walk.vector)
            : access.width;
    walk.steps = ceilDiv(elementsIn(walk), walk.vector * options_.threads);
    walk.is_even = walk.steps * walk.vector * options_.threads == elementsIn(walk);
    return walk;
  }

  void planStores() {
    int64_t most_bytes = 0;
    for (const MemoryStream& stream : properties_.streams) {
      if (!stream.store) continue;
      const Walk walk = walkAlong(stream, options_.store_bytes, /*may_realign=*/false);
      const auto alike = std::ranges::find(schedule_.stores, walk.order, &Walk::order);
      schedule_.walks.push_back(alike - schedule_.stores.begin());
      schedule_.stores.push_back(alike != schedule_.stores.end() ? *alike : walk);
      const Walk& taken = schedule_.stores.back();
      counter_.moveGlobal(tiling_.tiled(stream), mapOf(taken), real(taken.steps));
      // Neighbouring tiles then complete each other's sectors.
      if (stream.bytes >= most_bytes) schedule_.blocks = walk.order;
      most_bytes = std::max(most_bytes, stream.bytes);
    }
    std::ranges::stable_partition(schedule_.blocks, [&](size_t side) {
      return tiling_.sides[side].axes[0] != properties_.interleaved;
    });
  }

  void planLoads() {
    for (const MemoryStream& stream : properties_.streams) {
      if (!stream.load || stream.is_gather || !properties_.isLarge(stream) ||
          stream.per_element != stage_.hasRows())
        continue;
      TiledLoad load{walkAlong(stream, kMaxVectorBytes, options_.realigns)};
      const auto runsAlong = [&](const Walk& store) {
        const auto [own, theirs] = std::mismatch(load.walk.order.rbegin(), load.walk.order.rend(),
                                                 store.order.rbegin(), store.order.rend());
        int64_t bytes = stream.element_bytes;
        for (auto side = load.walk.order.rbegin(); side != own; ++side)
          bytes *= tiling_.sides[*side].extent;
        return own == load.walk.order.rend() || bytes >= kSectorBytes;
      };
      if (!stage_.hasRows() && (std::ranges::all_of(schedule_.stores, runsAlong) ||
                                std::ranges::count(tiling_.tiled(stream).strides, 1) == 0))
        continue;
      const ThreadMap map = mapOf(load.walk);
      const WarpAccess access = globalAccess(tiling_.tiled(stream), map);
      load.is_asynchronous = !access.is_realigned && stage_.nodes[*stream.load].valid.empty() &&
                             access.width * stream.element_bytes >= 4;
      counter_.moveGlobal(tiling_.tiled(stream), map, real(load.walk.steps));
      counter_.moveShared({.instructions = load.is_asynchronous ? 0.0 : 1.0,
                           .cycles = real(ceilDiv(load.walk.vector * stream.element_bytes, 4))},
                          real(load.walk.steps));
      if (!load.is_asynchronous)
        counter_.work.registers +=
            load.walk.steps * ceilDiv(load.walk.vector * stream.element_bytes, 4);
      schedule_.loads[*stream.load] = load;
    }
    counter_.work.round_trips = 1;
  }

  // By node, the passes that compute it for these.
  std::vector<int> neededBy(const std::vector<std::pair<Stage::NodeId, int>>& roots) const {
    std::vector<uint64_t> passes(stage_.nodes.size());
    for (const auto& [id, pass] : roots) passes[id] |= uint64_t{1} << std::min(pass, 63);
    std::vector<int> times(passes.size());
    for (size_t id = passes.size(); id-- > 0;) {
      times[id] = std::popcount(passes[id]);
      if (stage_.hasRows() && !stage_.nodes[id].per_element) continue;
      for (const Stage::NodeId operand : stage_.nodes[id].operands) passes[operand] |= passes[id];
    }
    return times;
  }

  bool planRows() {
    constexpr int64_t kMostRowsInThread = 8;
    const int64_t rows = tiling_.rows();
    const int64_t width = properties_.width;
    const int64_t in_row = options_.threads / std::min(floorPowerOfTwo(rows), options_.threads);
    const int64_t across = options_.threads / in_row;
    const int64_t own_rows = ceilDiv(rows, across);
    if (in_row > ceilPowerOfTwo(width) || own_rows > kMostRowsInThread ||
        (in_row == 1 && options_.along_rows))
      return false;
    StageLayout& layout = schedule_.layout;
    layout.along_rows = options_.along_rows;
    schedule_.threads_x = layout.along_rows ? in_row : across;
    schedule_.threads_y = layout.along_rows ? across : in_row;
    const ThreadMap::Run row{tiling_.sidesThatAre(true), in_row, width};
    const ThreadMap::Run others{tiling_.sidesThatAre(false), across, rows};
    rows_ = {tiling_.threadMap(
                 1, layout.along_rows ? std::vector{row, others} : std::vector{others, row}),
             real(own_rows * ceilDiv(width, in_row))};
    rows_.map.stepping = layout.along_rows ? 0 : 1;
    schedule_.holds_rows = rows_.vectors <= kMostUnrolledElements &&
                           rows_.vectors * real(properties_.instructions) <=
                               real(2 * properties_.budgets.unrolled_instructions);
    if (schedule_.holds_rows) counter_.work.registers += static_cast<int64_t>(rows_.vectors);

    const std::vector<int> first = firstPasses(stage_);
    std::vector<std::pair<Stage::NodeId, int>> terms;
    for (size_t id = 0; id < stage_.nodes.size(); ++id) {
      const Stage::Node& node = stage_.nodes[id];
      if (node.per_element) continue;
      const bool reduces = node.kind == Stage::Node::Kind::Reduce;
      counter_.compute(node, reduces ? rows_.vectors : real(own_rows));
      for (size_t i = 0; reduces && i < node.operands.size(); ++i)
        terms.emplace_back(node.operands[i], first[id]);
    }
    rows_.times = neededBy(terms);
    const int64_t lanes = layout.along_rows ? std::min(in_row, kWarpSize) : 1;
    counter_.combine(own_rows, lanes, in_row / lanes, 1, /*is_cluster=*/false);
    return true;
  }

  // The padding with the fewest bank conflicts, in whole vectors of the copy.
  void padAndRead(Stage::NodeId id, TiledLoad& load, const std::vector<Reading>& readings) {
    const int bytes = sizeOf(stage_.nodes[id].dtype);
    const MemoryStream buffer = tiling_.packedIn(load.walk.order, bytes);
    const auto read = [&](const Padding& padding, const auto& count) {
      for (const Reading& reading : readings) {
        const bool is_held =
            &reading == readings.data() && stage_.hasRows() && schedule_.holds_rows;
        if (reading.times[id] > 0)
          count(sharedAccess(buffer, reading.map, padding),
                reading.vectors * (is_held ? 1 : reading.times[id]));
      }
    };
    const int64_t gap = std::max<int64_t>(load.walk.vector, 4 / bytes);
    const int64_t line = tiling_.sides[load.walk.order.back()].tile;
    std::vector<Padding> paddings = {{}};
    // With another run than a power of two, lowering could not tell the steps of a copy apart, and
    // would put a barrier between each two.
    for (int64_t run = floorPowerOfTwo(line); run <= 16 * line && line % gap == 0; run *= 2) {
      if (run >= 4 * gap) paddings.push_back({run, gap});
    }
    load.padding = std::ranges::min(paddings, {}, [&](const Padding& padding) {
      double cycles = real(padding.gap) / real(padding.run);
      read(padding,
           [&](const WarpAccess& access, double vectors) { cycles += access.cycles * vectors; });
      return cycles;
    });
    read(load.padding,
         [&](const WarpAccess& access, double vectors) { counter_.moveShared(access, vectors); });
    counter_.work.shared_bytes += buffer.bytes + buffer.bytes / load.padding.run * load.padding.gap;
  }

  void countPasses() {
    std::vector<Reading> readings;
    if (stage_.hasRows()) readings.push_back(rows_);
    for (size_t walk = 0; walk < schedule_.stores.size(); ++walk) {
      std::vector<std::pair<Stage::NodeId, int>> values;
      for (size_t store = 0; store < stage_.stores.size(); ++store) {
        if (schedule_.walks[store] == walk) values.emplace_back(stage_.stores[store].value, 0);
      }
      if (values.empty()) continue;
      readings.push_back(
          {mapOf(schedule_.stores[walk]), real(schedule_.stores[walk].steps), neededBy(values)});
    }
    for (auto& [id, load] : schedule_.loads) padAndRead(id, load, readings);
    for (const MemoryStream& stream : properties_.streams) {
      if (!stream.load || schedule_.loads.contains(*stream.load)) continue;
      const auto last =
          std::ranges::find_if(readings.rbegin(), readings.rend(), [&](const Reading& each) {
            return each.times[*stream.load] > 0 && (stream.per_element || !stage_.hasRows());
          });
      if (last == readings.rend()) continue;
      counter_.moveGlobal(tiling_.tiled(stream), last->map, last->vectors);
      counter_.work.registers +=
          static_cast<int64_t>(last->vectors) * ceilDiv(last->map.vector * stream.element_bytes, 4);
    }
    const MemoryStream row_values = tiling_.packedIn(tiling_.sidesThatAre(false), sizeof(float));
    for (const Reading& reading : readings) {
      for (size_t id = 0; id < stage_.nodes.size(); ++id) {
        const Stage::Node& node = stage_.nodes[id];
        if (node.per_element || !stage_.hasRows()) {
          counter_.compute(node, reading.vectors * real(reading.map.vector * reading.times[id]));
        } else if (&reading != readings.data() && reading.times[id] > 0 &&
                   node.kind != Stage::Node::Kind::Scalar) {
          counter_.moveShared(sharedAccess(row_values, reading.map, {}), reading.vectors);
          counter_.work.shared_bytes += row_values.bytes;
        }
      }
    }
  }

  const StageProperties& properties_;
  const Stage& stage_;
  const Tiling& tiling_;
  TileOptions options_;
  TileSchedule schedule_;
  WorkCounter counter_;
  Reading rows_;
};

Candidates tileCandidates(const StageProperties& properties, bool searches) {
  constexpr int64_t kUsualTileBytes = 8192;
  if (properties.stage.scatters() || properties.stage.runsAlongRows() ||
      properties.rows * properties.width <= 1)
    return {};
  const Budgets& budgets = properties.budgets;
  const int64_t usual = kUsualTileBytes / properties.dominant().element_bytes;
  const int64_t most =
      properties.stage.hasRows() ? properties.target.shared_bytes_per_block / 2 : 4 * usual;
  Candidates candidates;
  Tiling tiling(properties);
  for (int64_t elements = searches ? usual / 2 : usual; elements <= (searches ? most : usual);
       elements *= 2) {
    tiling.growTo(elements);
    if (tiling.elements() > 3 * elements) continue;
    const auto add = [&](const TileOptions& options) {
      if (std::optional<Candidate> candidate = TilePlanner(properties, tiling, options).plan())
        candidates.push_back(*std::move(candidate));
    };
    if (!searches) add({budgets.small_block, kMaxVectorBytes, true, false});
    for (int64_t threads = budgets.small_block; searches && threads <= budgets.large_block;
         threads *= 2) {
      const int64_t each = tiling.elements() / threads;
      if (each < 8 || (each > kMostUnrolledElements && threads < budgets.large_block)) continue;
      for (const bool along_rows : {false, true}) {
        if (along_rows && !properties.stage.hasRows()) continue;
        add({threads, kMaxVectorBytes, true, along_rows});
        add({threads, kMaxVectorBytes, false, along_rows});
        add({threads, 4, true, along_rows});
      }
    }
  }
  return candidates;
}

}  // namespace

Candidates offerTranspose(const Problem& problem) {
  if (problem.alone() == nullptr || problem.alone()->stage.hasRows() ||
      problem.alone()->extents.size() < 2)
    return {};
  if (problem.alone()->stage.hasReduction()) return {};  // it would belong to no store's walk
  Candidates candidates = tileCandidates(*problem.alone(), /*searches=*/false);
  if (candidates.empty()) return {};
  if (problem.isWorthImproving(candidates[0])) {
    std::ranges::move(tileCandidates(*problem.alone(), /*searches=*/true),
                      std::back_inserter(candidates));
    Guard needs;
    if (const std::optional<StageProperties> split =
            withRepeatsInterleaved(*problem.alone(), needs)) {
      for (Candidate& candidate : tileCandidates(*split, /*searches=*/true))
        candidates.emplace_back(std::move(candidate)).needs = needs;
    }
    rankAlternatives(candidates, 1, problem.target);
  }
  return candidates;
}

Candidates offerTiledRows(const Problem& problem) {
  if (problem.alone() == nullptr || !problem.alone()->stage.hasRows()) return {};
  Candidates candidates = tileCandidates(*problem.alone(), /*searches=*/true);
  rankAlternatives(candidates, 0, problem.target);
  return candidates;
}

}  // namespace fusewright
