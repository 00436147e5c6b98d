// How a segment touches memory.
#pragma once

#include <vector>

#include "scheduler/segment.h"
#include "scheduler/situation.h"

namespace fusewright {

// One load or store, for the sizes at hand.
struct MemoryStream {
  std::optional<Segment::NodeId> load;
  Shape strides;  // by axis, near the origin
  int64_t start;  // in bytes, modulo 16 at least
  int element_bytes;
  int64_t bytes;  // distinct ones, so a broadcast counts once
  bool per_element;
  std::optional<size_t> store;
  bool is_gather = false;
};
// Those that follow a reduction across the rows are too small to count.
std::vector<MemoryStream> streamsOf(const Situation& situation, const Segment& segment);

// Whether all rows load the same elements, as they do a weight.
bool isCommon(const Segment& segment, const MemoryStream& stream);

}  // namespace fusewright
