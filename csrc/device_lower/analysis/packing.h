// Offset packing: sizes, alignments and conflicts in, offsets out. It knows nothing of the IR.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace fusewright {

struct PackingProblem {
  struct Item {
    int64_t size;  // at least 1
    int64_t alignment = 1;
  };

  // Limits how two items may overlap. Items with no constraint between them overlap freely.
  struct Constraint {
    static constexpr int64_t kNever = -1;
    static constexpr int64_t kSameOffset = 0;

    size_t a;
    size_t b;
    // If positive, they may overlap where their offsets differ by a multiple of it.
    int64_t period = kNever;
  };

  std::vector<Item> items;
  std::vector<Constraint> constraints;  // at most one for a pair
  // No packing is lower than this, so the search stops on reaching it.
  int64_t lower_bound = 0;
};

struct Packing {
  std::vector<int64_t> offsets;
  int64_t height = 0;  // the highest end, not rounded up
};

// Few enough that lowering can afford several searches.
inline constexpr int64_t kLoweringPackingSteps = 200'000;

// Greedy first, then a search of at most about `steps` steps. The result depends on the arguments
// alone, and is optimal if the search finishes.
Packing pack(const PackingProblem& problem, int64_t steps = kLoweringPackingSteps);

}  // namespace fusewright
