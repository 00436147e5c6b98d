// Decides a hazard by going through the threads and iterations of its two accesses. It settles what
// the proofs of ownership.h cannot, but only where the extents are known and small.
#pragma once

#include <array>

#include "device_lower/analysis/hazards.h"

namespace fusewright {

// Two threads touch one byte.
struct Meeting {
  struct Touch {
    int64_t element;
    PerLaunchType<int64_t> thread;
  };

  Touch earlier;
  Touch later;
};

class MeetingSearch {
 public:
  // `steps` is how many touches it may go through, over all calls.
  MeetingSearch(const Outline& outline, int64_t steps) : outline_(outline), steps_left_(steps) {}

  // Whether no two threads meet, whatever the values of the symbols that `known` lacks.
  bool rulesOut(const Hazard& hazard, const Bindings& known);
  // One in the first iterations, were the two buffers to start at the same byte.
  std::optional<Meeting> exampleOf(const Hazard& hazard, const Bindings& known);
  // The sizes and other launch-time symbols that may decide it.
  std::vector<Expr> symbolsDeciding(const Hazard& hazard) const;

 private:
  class Sweep;

  // False if it could not go through all. It stops at the first meeting.
  bool search(const Hazard& hazard, const Bindings& known, bool is_sample,
              std::optional<Meeting>& found);

  const Outline& outline_;
  int64_t steps_left_;
};

}  // namespace fusewright
