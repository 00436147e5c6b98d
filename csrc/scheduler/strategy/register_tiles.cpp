// A thread computes a small tile of results. It loads each window once, as the tile with a halo
// around it, into its registers. Neighbouring threads' halos come from the cache.
//
// All is unrolled, so the CUDA compiler also shares what neighbouring results compute alike.
#include <numeric>
#include <ranges>

#include "base/arithmetic.h"
#include "base/text.h"
#include "ops/define.h"
#include "scheduler/loops.h"
#include "scheduler/stage/windows.h"
#include "scheduler/strategy/strategy.h"
#include "scheduler/strategy/work.h"

namespace fusewright {
namespace {

constexpr int64_t kMostTaps = 81;
// A thread that held more would spill.
constexpr int64_t kMostWordsHeld = 256;
constexpr int64_t kMostSums = 64;

struct RegisterTiles {
  // What a thread holds of a window.
  struct Held {
    Window window;
    Shape first = {};  // by side: the shift of its first element
    Shape extents = {};
    std::vector<size_t> order = {};  // of the sides in memory, outermost first
    int64_t vector = 1;
    int64_t elements() const {
      return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
    }
  };

  StageLayout layout;
  Shape tile;  // by axis of the stage
  int64_t threads;
  std::vector<Held> held = {};

  // The first axes count the tiles.
  static std::pair<IterDomain*, IterDomain*> spread(Loops& loops, const Axes& tiles,
                                                    int64_t threads) {
    IterDomain* blocks = nullptr;
    for (IterDomain* axis : tiles) blocks = loops.merge(blocks, axis);
    IterDomain* x = loops.peel(blocks, threads);
    return {blocks, x};
  }

  void transform(TensorView* tensor, const Role& role) const {
    using enum ParallelType;
    Loops loops(tensor);
    const Axes axes = tensor->getLoopDomain();
    Axes tiles(axes.begin(), axes.begin() + static_cast<ptrdiff_t>(layout.row_rank));
    Loops::Bound inner;
    for (IterDomain* tap : axes | std::views::drop(layout.row_rank))
      inner.emplace_back(tap, Unroll);
    for (size_t i = 0; i < tiles.size(); ++i) {
      inner.emplace_back(loops.peel(tiles[i], tile[layout.order[i]]),
                         i + 1 == tiles.size() ? role.laneType() : Unroll);
    }
    const auto [blocks, x] = spread(loops, tiles, threads);
    inner.insert(inner.begin(), {{blocks, BIDx}, {x, TIDx}});
    loops.arrange(inner);
  }

  // For a tensor whose axes are the tiles', and then a window's sides in their order in memory.
  TensorView* transformWindow(TensorView* tensor, int64_t vector) const {
    using enum ParallelType;
    Loops loops(tensor);
    Axes axes = tensor->getLoopDomain();
    IterDomain* lanes = loops.peel(axes.back(), vector);
    const auto [blocks, x] = spread(
        loops, {axes.begin(), axes.begin() + static_cast<ptrdiff_t>(layout.row_rank)}, threads);
    Loops::Bound bound = {{blocks, BIDx}, {x, TIDx}};
    for (IterDomain* side : axes | std::views::drop(layout.row_rank))
      bound.emplace_back(side, Unroll);
    bound.emplace_back(lanes, TryVectorize);
    loops.arrange(bound);
    return tensor;
  }

  // Gives `at` each element's coordinates in the source.
  TensorView* load(KernelWriter& writer, StageEmitter& emitter, const Held& each,
                   std::vector<Expr>& at) const {
    const TensorView* source = each.window.source;
    std::vector<Expr> sizes;
    for (size_t i = 0; i < layout.row_rank; ++i)
      sizes.push_back(ceilDiv(emitter.extents()[i], tile[layout.order[i]]));
    Operand operand{writer.inputFor({source}), {{0}}};
    at.resize(each.order.size());
    for (const size_t i : each.order) {
      const Window::Side& side = each.window.sides[i];
      at[i] = emitter.rename(side.base) + each.first[i];
      if (side.axis)
        at[i] = at[i] + emitter.rename(coordinate(*side.axis)) * side.step * tile[*side.axis];
      if (each.extents[i] > 1) {
        at[i] = at[i] + coordinate(sizes.size());
        sizes.emplace_back(each.extents[i]);
      }
      operand.map.coordinates[0] =
          operand.map.coordinates[0] + at[i] * emitter.rename(writer.bound.stridesOf(source)[i]);
      addTo(operand.map.valid, atMost(0, at[i]));
      addTo(operand.map.valid, lessThan(at[i], emitter.rename(writer.bound.sizesOf(source)[i])));
    }
    return transformWindow(
        defineMove(&writer.fusion, "load", sizes, {operand, {}}, source->dtype()), each.vector);
  }

  AccessMap readOf(StageEmitter& emitter, const Held& each, const Window::Load& load) const {
    AccessMap map;
    for (size_t i = 0; i < layout.row_rank; ++i)
      map.coordinates.push_back(floorDiv(coordinate(i), tile[layout.order[i]]));
    for (const size_t i : each.order) {
      const Window::Side& side = each.window.sides[i];
      const Expr within = side.axis ? floorMod(coordinate(*side.axis), tile[*side.axis]) : 0;
      if (each.extents[i] > 1)
        map.coordinates.push_back(
            emitter.rename(within * side.step + load.shifts[i] - each.first[i]));
    }
    return map;
  }

  // The node `id`, folded, for each element of the window `loaded`.
  static Operand follow(KernelWriter& writer, const Stage& stage, Stage::NodeId id,
                        TensorView* loaded, const std::vector<Expr>& at) {
    const Stage::Node& node = stage.nodes[id];
    if (node.kind == Stage::Node::Kind::Scalar) return {.scalar = node.scalar};
    if (paddedLoad(writer.bound, stage, id)) return whole(loaded);
    std::vector<Operand> operands;
    for (const Stage::NodeId operand : node.operands)
      operands.push_back(follow(writer, stage, operand, loaded, at));
    for (size_t i = 0; i < node.guards.size(); ++i) {
      for (Condition condition : node.guards[i]) {
        condition.slack = writer.rename(inTermsOfSource(stage, id, condition.slack).value_or(0),
                                        atCoordinates(at));
        operands[i].map.valid.push_back(condition);
      }
    }
    return whole(writer.defineNode(node, std::move(operands), loaded->sizes())->fold());
  }

  void apply(KernelWriter& writer, const Stage& stage) const {
    StageEmitter emitter(writer, stage, layout);
    std::unordered_map<Stage::NodeId, Operand> given;
    for (const Held& each : held) {
      std::vector<Expr> at;
      TensorView* loaded = load(writer, emitter, each, at);
      for (const Window::Load& one : each.window.loads) {
        const AccessMap map = readOf(emitter, each, one);
        for (Stage::NodeId id = one.id; id < stage.nodes.size(); ++id) {
          if (paddedLoad(writer.bound, stage, id) == one.id) given[id] = {loaded, map};
        }
        if (each.window.last == one.id || each.window.loads.size() > 1) continue;
        const Operand value = follow(writer, stage, each.window.last, loaded, at);
        TensorView* held_value =
            defineMove(&writer.fusion, "set", loaded->sizes(), {value}, value.tensor->dtype());
        given[each.window.last] = {transformWindow(held_value, 1), map};
      }
    }
    emitter.emit(
        {.transform = std::bind_front(&RegisterTiles::transform, this), .given = std::move(given)});
  }
};

// Its innermost side begins and ends at whole vectors.
RegisterTiles::Held hold(const BoundFusion& bound, const Window& window, const Shape& tile) {
  RegisterTiles::Held held{window};
  const Shape strides = evaluate(bound.stridesOf(window.source), bound.bindings());
  const Shape sizes = evaluate(bound.sizesOf(window.source), bound.bindings());
  for (const Window::Side& side : window.sides) {
    held.order.push_back(held.order.size());
    held.first.push_back(side.lowest);
    held.extents.push_back((side.axis ? side.step * (tile[*side.axis] - 1) : 0) + side.highest -
                           side.lowest + 1);
  }
  std::ranges::stable_sort(held.order, std::greater{},
                           [&](size_t i) { return sizes[i] == 1 ? INT64_MAX : strides[i]; });
  const size_t last = held.order.back();
  const Window::Side& side = window.sides[last];
  if (strides[last] != 1 || held.extents[last] == 1) return held;
  const int bytes = sizeOf(window.source->dtype());
  held.vector = kMaxVectorBytes / bytes;
  for (const int64_t each : {bound.misalignmentOf(window.source) / bytes, sizes[last],
                             bound.hint(side.base), side.axis ? side.step * tile[*side.axis] : 0})
    held.vector = std::gcd(held.vector, each);
  for (size_t i = 0; i < strides.size(); ++i)
    held.vector = std::gcd(held.vector, i == last || sizes[i] == 1 ? 0 : strides[i]);
  held.first[last] -= floorMod(side.lowest, held.vector);
  held.extents[last] = roundUp(held.extents[last] + side.lowest - held.first[last], held.vector);
  return held;
}

std::optional<Candidate> tilesCandidate(const StageProperties& properties,
                                        const std::vector<Window>& windows, RegisterTiles tiles) {
  constexpr int64_t kMostRegisters = 168;
  constexpr double kInstructionsToPlaceTile = 60;
  constexpr double kInstructionsToLoad = 6;  // with its address, its guard and its filling
  // A guarded load of part of a register becomes a branch, and the next load waits for it.
  constexpr double kInstructionsToLoadPart = 32;
  const Stage& stage = properties.stage;
  const std::vector<size_t> kept = tiles.layout.rowAxes();
  int64_t count = 1;
  int64_t results = 1;
  for (const size_t axis : kept) {
    count *= ceilDiv(properties.extents[axis], tiles.tile[axis]);
    results *= tiles.tile[axis];
  }
  WorkCounter counter(properties, real(ceilDiv(count, tiles.threads)), tiles.threads);
  Work& work = counter.work;
  const double warps = work.blocks * real(tiles.threads) / kWarpSize;
  work.instructions += warps * kWarpSize * kInstructionsToPlaceTile;
  std::vector<bool> is_held(stage.nodes.size());
  int64_t words = 0;
  for (const Window& window : windows) {
    const RegisterTiles::Held& held =
        tiles.held.emplace_back(hold(properties.bound, window, tiles.tile));
    const int bytes = sizeOf(window.source->dtype());
    const double loads = real(held.elements() / held.vector);
    MemoryStream stream =
        *std::ranges::find(properties.streams, window.loads[0].id, &MemoryStream::load);
    // The lines of the cache that a warp touches with one load.
    const int64_t apart = std::abs(stream.strides[kept.back()]) * tiles.layout.vector * bytes;
    work.access_cycles += warps * loads * real(std::clamp<int64_t>(apart / 4, 1, kWarpSize));
    const double each = held.vector * bytes < 4 ? kInstructionsToLoadPart : kInstructionsToLoad;
    work.instructions += warps * kWarpSize * (loads * each + real(held.elements()));
    work.bytes += real(stream.bytes);
    // A warp loads the halo of its innermost side as its threads' own elements too.
    const Window::Side& innermost = window.sides[held.order.back()];
    const int64_t extent = held.extents[held.order.back()];
    const int64_t own = innermost.axis ? innermost.step * tiles.tile[*innermost.axis] : extent;
    const int64_t fetched = count * held.elements() / extent * own * bytes;
    work.cache_reads += real(std::clamp(fetched, stream.bytes, 4 * stream.bytes) - stream.bytes);
    words += held.elements() * std::max(bytes, 4 / static_cast<int>(held.vector)) / 4;
    for (const Window::Load& load : window.loads) is_held[load.id] = true;
  }
  const ThreadMap map{
      properties.extents, tiles.layout.vector, {{kept, tiles.threads, tiles.threads * results}}};
  for (const MemoryStream& stream : properties.streams) {
    if (stream.load && is_held[*stream.load]) continue;
    // What is the same throughout a tile, such as a weight, is loaded and widened once.
    int64_t vectors = stream.per_element ? properties.width : 1;
    for (const size_t axis : kept)
      vectors *= axis == kept.back() || stream.strides[axis] == 0 ? 1 : tiles.tile[axis];
    counter.moveGlobal(stream, map, real(vectors));
    if (stream.load && vectors * map.vector < results * properties.width && stream.per_element)
      is_held[*stream.load] = true;
  }
  const auto multiplies = [&](Stage::NodeId id) {
    return stage.nodes[id].kind == Stage::Node::Kind::Apply &&
           stage.nodes[id].operation->opcode == Opcode::Mul;
  };
  for (size_t id = 0; id < stage.nodes.size(); ++id) {
    const Stage::Node& node = stage.nodes[id];
    // What follows from one element of a window alone is computed once for all the results.
    const auto isShared = [&](Stage::NodeId operand) {
      return is_held[operand] || stage.nodes[operand].operands.empty();
    };
    if (const auto load = paddedLoad(properties.bound, stage, id)) is_held[id] = is_held[*load];
    const bool is_term = node.per_element || node.kind == Stage::Node::Kind::Reduce;
    is_held[id] =
        is_held[id] ||
        (node.kind != Stage::Node::Kind::Reduce && !node.operands.empty() &&
         std::ranges::all_of(node.operands, isShared) &&
         std::ranges::count_if(node.operands, [&](auto each) { return is_held[each]; }) == 1);
    const bool is_fused = node.kind == Stage::Node::Kind::Reduce &&
                          node.operation->combiner == Combiner::Sum && multiplies(node.operands[0]);
    if (!is_held[id] && !is_fused)
      counter.compute(node, real(results * (is_term ? properties.width : 1)));
  }
  work.registers = std::min(kSpareRegisters + words + results, kMostRegisters);
  work.round_trips = 1;
  // Each tap adds to all of a tile's sums, so none can be stored early to make room.
  const int64_t sums = properties.width > 1 ? results : 0;
  if (sums > kMostSums || words + sums > kMostWordsHeld ||
      work.instructions / (warps * kWarpSize) > real(2 * properties.budgets.unrolled_instructions))
    return std::nullopt;
  Shape shown;
  for (const size_t axis : kept) shown.push_back(tiles.tile[axis]);
  return Candidate{.name = "windows in registers",
                   .graph = properties.graph,
                   .work = work,
                   .apply = [&stage, tiles](KernelWriter& writer) { tiles.apply(writer, stage); },
                   .details = str("  ", tiles.threads, " threads, each with a tile of ",
                                  join(shown, " x "), "\n"),
                   .is_tuned = true};
}

}  // namespace

Candidates offerRegisterTiles(const Problem& problem) {
  if (problem.alone() == nullptr) return {};
  const StageProperties& properties = *problem.alone();
  const Stage& stage = properties.stage;
  const StageLayout& own = properties.layout;
  const auto isFixed = [&](size_t axis) { return stage.extents[axis].asConstant().has_value(); };
  if (own.row_rank == 0 || properties.rows == 0 || properties.width > kMostTaps ||
      properties.width == 0 || stage.scatters() || stage.runsAlongRows() ||
      !std::ranges::all_of(own.reducedAxes(), isFixed) ||
      std::ranges::any_of(stage.stores, &Stage::Store::per_element))
    return {};
  const std::vector<Window> windows = windowsOf(stage);
  const std::vector<size_t> kept = own.rowAxes();
  std::vector<size_t> sliding;  // innermost first
  std::ranges::copy_if(std::views::reverse(kept), std::back_inserter(sliding), [&](size_t axis) {
    return std::ranges::any_of(windows, [&](const Window& each) { return each.slidesAlong(axis); });
  });
  if (sliding.empty()) return {};
  std::erase(sliding, kept.back());
  sliding.resize(std::min<size_t>(sliding.size(), 2));

  std::vector<Shape> tiles;
  for (int64_t vector = kMaxVectorBytes / properties.dominant().element_bytes; vector > 0;
       vector /= 2)
    tiles.emplace_back(properties.extents.size(), 1)[kept.back()] = vector;
  for (const size_t axis : sliding) {
    for (const Shape& tile : std::vector(tiles)) {
      for (int64_t side = 2; side <= std::min<int64_t>(properties.extents[axis], 8); side *= 2)
        tiles.emplace_back(tile)[axis] = side;
    }
  }
  Candidates candidates;
  for (const Shape& tile : tiles) {
    const StageLayout layout{.order = own.order,
                             .row_rank = own.row_rank,
                             .vector = tile[kept.back()],
                             .is_uniform = std::vector<bool>(stage.nodes.size())};
    if (auto candidate =
            tilesCandidate(properties, windows, {layout, tile, properties.budgets.small_block}))
      candidates.push_back(*std::move(candidate));
  }
  rankAlternatives(candidates, 0, problem.target);
  return candidates;
}

}  // namespace fusewright
