#include "scheduler/strategy/strategy.h"

#include <unordered_set>

#include "base/arithmetic.h"
#include "scheduler/stage/regrouping.h"

namespace fusewright {

#define FW_STRATEGY(offer, ...) Candidates offer(const Problem&);
#include "scheduler/strategy/strategies.inc"
#undef FW_STRATEGY

std::span<const Strategy> strategies() {
#define FW_STRATEGY(...) Strategy{__VA_ARGS__},
  static constexpr std::array kTable = {
#include "scheduler/strategy/strategies.inc"
  };
#undef FW_STRATEGY
  return kTable;
}

Problem::Problem(const BoundFusion& bound, const Target& target, const SharedGraph& kernel)
    : bound(bound), target(target), graph(kernel->chain ? kernel : withoutDivisions(kernel)) {
  if (graph->recurrence == nullptr && graph->chain == nullptr)
    properties.emplace(bound, graph, target);
}

const LibraryOffer* libraryOfferFor(const BoundFusion& bound, const KernelGraph& graph) {
  const Stage* product = graph.product();
  const LibraryOffer* offer =
      product != nullptr ? bound.fusion().offerFor(*product->nodes.back().operation) : nullptr;
  // A library cannot compute a factor.
  const auto isOffered = [&](size_t side) {
    return !graph.computesFactor(side) &&
           std::ranges::count(offer->inputs, graph.factor(side).source->id()) > 0;
  };
  return offer != nullptr && isOffered(0) && isOffered(1) ? offer : nullptr;
}

void sortByTime(Candidates& candidates, const Target& target) {
  std::ranges::stable_sort(candidates, {},
                           [&](const Candidate& each) { return estimateTime(each.work, target); });
}

bool Problem::isWorthImproving(const Candidate& best, double time) const {
  constexpr double kNearEnough = 1.08;
  // The cost function was fitted to larger kernels than this.
  constexpr double kLeastBytesToDoubtTuning = 16e6;
  if (wants_all || alone() == nullptr) return true;
  double bytes = 0;
  for (const MemoryStream& stream : alone()->streams) bytes += stream.lag ? 0 : real(stream.bytes);
  const double floor = bytes / target.bytes_per_microsecond;
  return (!best.is_tuned || bytes >= kLeastBytesToDoubtTuning) &&
         time > kNearEnough * floor + 2 * machineOf(target).rates.launch;
}

void rankAlternatives(Candidates& candidates, size_t first, const Target& target) {
  std::unordered_set<std::string> seen;
  std::vector<std::pair<double, size_t>> order;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (!seen.insert(candidates[i].name + candidates[i].details).second && i >= first) continue;
    order.emplace_back(i < first ? 0 : estimateTime(candidates[i].work, target), i);
    if (i >= first && candidates[i].margin == 0) candidates[i].margin = kClearlyFaster;
  }
  std::ranges::sort(order);
  Candidates ranked;
  for (const auto& [time, i] : order) ranked.push_back(std::move(candidates[i]));
  candidates = std::move(ranked);
}

int64_t vectorsInFlight(const StageProperties& properties, int64_t vector, int64_t bytes) {
  constexpr int64_t kMostVectors = 16;
  int64_t per_vector = 0;
  for (const MemoryStream& stream : properties.streams)
    per_vector += stream.load && properties.isLarge(stream) ? stream.element_bytes * vector : 0;
  return floorPowerOfTwo(
      std::min({bytes / std::max(per_vector, vector), kMostVectors,
                properties.budgets.unrolled_instructions / (properties.instructions * vector)}));
}

int64_t registersForLoads(const StageProperties& properties, int64_t vector) {
  int64_t registers = 0;
  for (const MemoryStream& stream : properties.streams) {
    if (stream.load && properties.isLarge(stream))
      registers += ceilDiv(stream.element_bytes * vector, 4);
  }
  return registers;
}

std::vector<StageLayout> layoutsOf(const StageProperties& properties) {
  std::vector<StageLayout> layouts = {properties.layout};
  const auto add = [&](int64_t most) {
    StageLayout layout = properties.layout;
    layout.anchor.reset();
    properties.chooseVector(most, layout);
    if (std::ranges::none_of(layouts, [&](const StageLayout& each) {
          return each.vector == layout.vector &&
                 each.anchor.has_value() == layout.anchor.has_value();
        }))
      layouts.push_back(std::move(layout));
  };
  // Narrow vectors need no realigning, and single elements no alignment at all.
  if (std::ranges::any_of(properties.streams, [&](const MemoryStream& stream) {
        const StageLayout& own = properties.layout;
        return properties.isLarge(stream) && stream.per_element == properties.stage.hasRows() &&
               !packs(stream, properties.extents, own.vectorAxes(), own.vector);
      })) {
    add(std::max(4 / properties.dominant().element_bytes, 1));
    add(1);
  }
  return layouts;
}

int64_t rowThreads(int64_t threads) {
  return threads < kWarpSize ? ceilPowerOfTwo(threads) : roundUp(threads, kWarpSize);
}

}  // namespace fusewright
