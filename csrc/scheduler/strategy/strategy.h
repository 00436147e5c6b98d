// A strategy is one way to run a kernel. It looks at the stages, and offers candidates if it
// applies.
#pragma once

#include <span>

#include "scheduler/emit/stage_emitter.h"
#include "scheduler/strategy/work.h"

namespace fusewright {

struct Candidate {
  std::string name;   // "inner normalization, row in registers"
  SharedGraph graph;  // that it runs, which may be a rewrite of the one that was given
  Work work;
  std::function<void(KernelWriter&)> apply;  // writes and schedules the stages

  std::vector<NodeStorage> storage = {};  // of the main stage's nodes, for reports
  std::string details = {};               // more lines for reports
  // It replaces an earlier candidate of its strategy if it takes less than this share of the time.
  double margin = 0;
  // Its parameters were tuned by measurement, so no other replaces it on a close estimate.
  bool is_tuned = false;
  // Whether lowering must judge it: the allocator whether it fits, and the copy engine's pass
  // whether that can take its layouts.
  bool needs_room = false;
  bool copies_in_bulk = false;
  int64_t least_shared_bytes = 0;  // if it is known without lowering
  // As in kir::Kernel.
  bool last_blocks_first = false;
  int64_t blocks_per_sm = 0;

  SharedGraph rest = nullptr;           // stages that it leaves to a later kernel
  const LibraryOffer* offer = nullptr;  // in the place of `apply`
  Guard needs = {};                     // of the sizes, which become guards if it is chosen
};

// The best first. The last of a strategy that always applies must fit any GPU.
using Candidates = std::vector<Candidate>;

// Null unless it has a product that a library could give.
const LibraryOffer* libraryOfferFor(const BoundFusion& bound, const KernelGraph& graph);

struct Problem {
  Problem(const BoundFusion& bound, const Target& target, const SharedGraph& kernel);

  const BoundFusion& bound;
  const Target& target;
  SharedGraph graph;
  std::optional<StageProperties> properties;  // unless it is a recurrence
  bool wants_all = false;                     // candidates, even if the first is good enough

  // Null unless the kernel has only one stage, and that has no sort.
  const StageProperties* alone() const {
    return graph->stages.size() == 1 && properties && !properties->stage.has(Operation::Kind::Sort)
               ? &*properties
               : nullptr;
  }
  // Whether a kernel of this time is far enough from the floor for a search to pay.
  bool isWorthImproving(const Candidate& best, double time) const;
  bool isWorthImproving(const Candidate& best) const {
    return isWorthImproving(best, estimateTime(best.work, target));
  }
  const LibraryOffer* libraryOffer() const { return libraryOfferFor(bound, *graph); }
  // Only on a measured GPU can our products be weighed against a library's.
  bool mayTileProduct() const {
    return graph->product() != nullptr && graph->columns() == nullptr &&
           (machineOf(target).is_measured || libraryOffer() == nullptr);
  }
};

struct Strategy {
  Candidates (*offer)(const Problem&);
  // As a candidate's, against earlier strategies. With 0 it is asked only if they have nothing.
  double margin = 0;
};

// The table, in the order in which they are asked.
std::span<const Strategy> strategies();

// What follows serves several strategies.

// Estimates are rough, so a candidate must be this much faster than one that was offered first.
inline constexpr double kClearlyFaster = 0.97;

void sortByTime(Candidates& candidates, const Target& target);
// Keeps one of each kind and shape among the candidates from `first` on, the fastest first.
void rankAlternatives(Candidates& candidates, size_t first, const Target& target);

// The strategies that others build on.
Candidates offerRows(const Problem& problem);
Candidates offerColumns(const Problem& problem);
Candidates offerTiledRows(const Problem& problem);

// Vectors that put `bytes` of loads in flight, as far as the code stays short.
int64_t vectorsInFlight(const StageProperties& properties, int64_t vector, int64_t bytes);
// The registers that one vector of each load takes.
int64_t registersForLoads(const StageProperties& properties, int64_t vector);
// The stage's own layout, and then those with other vectors that may suit it.
std::vector<StageLayout> layoutsOf(const StageProperties& properties);

// A row takes part of a warp, or whole warps.
int64_t rowThreads(int64_t threads);

}  // namespace fusewright
