// A depth-first search for offsets below a given capacity, which fills memory from the bottom.
//
// An item's floor is the highest end of the placed items that it meets. Each decision takes an item
// that nothing could lie under, and either puts it on its floor or defers it until another has
// raised that floor. A branch fails when the items of a section that start at some floor or above
// would not fit over it.
#pragma once

#include <optional>
#include <span>

#include "device_lower/analysis/lifetime_packing.h"

namespace fusewright {

// Cuts `by_birth` wherever no lifetime spans the cut. The runs can be packed apart.
std::vector<std::vector<size_t>> unlinkedRuns(const std::vector<LiveItem>& items,
                                              const std::vector<size_t>& by_birth);

class Skyline {
 public:
  struct Attempt {
    std::vector<LiveItem> items;  // by birth, with times in [0, sections]
    std::vector<double> priorities;
    int64_t capacity;
    int64_t most_failures;
    bool by_level;  // the lowest floor goes first; otherwise the section with the fewest choices
  };

  Skyline(size_t sections, int64_t steps) : sections_(sections), steps_left_(steps) {}

  // Later attempts start at the sections where earlier ones failed.
  std::optional<std::vector<int64_t>> search(Attempt attempt);
  bool hasStepsLeft() const { return steps_left_ > 0; }
  void charge(int64_t steps) { steps_left_ -= steps; }

 private:
  struct Section {
    int64_t height = 0;  // of what is placed
    double failures = 0;
    // Of the items that wait, worked out anew for each decision.
    int64_t bytes = 0;
    int64_t lowest_floor = 0;  // these two leave out deferred items
    int64_t lowest_end = 0;
    int choices = 0;
  };
  struct Waiting {
    size_t item;
    int64_t floor = 0;
    bool is_deferred = false;
  };
  // In order of birth.
  using Run = std::vector<Waiting>;

  bool placeRuns(const Run& waiting);
  bool placeRun(Run run);
  bool mayFit(const Run& run, std::span<Section> spanned);
  const Waiting& choose(const Run& run, std::span<Section> spanned);
  double fitOf(const Waiting& waiting) const;
  std::span<Section> sectionsOf(const Waiting& waiting);

  std::vector<Section> sections_;
  int64_t steps_left_;
  Attempt attempt_{};
  std::vector<int64_t> offsets_;
};

}  // namespace fusewright
