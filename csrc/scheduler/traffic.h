// How a segment touches memory, and what it carries across its reductions.
#pragma once

#include <vector>

#include "scheduler/segment.h"
#include "scheduler/situation.h"

namespace fusewright {

// One load or store, for the sizes at hand.
struct Stream {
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
std::vector<Stream> streamsOf(const Situation& situation, const Segment& segment);

// Whether all rows load the same elements, as they do a weight.
bool isCommon(const Segment& segment, const Stream& stream);

// A reduction's operand is computed in one pass over the row, and its result is there for the next.
// By node, the first pass in which it can be used; a `delayed` node also takes a pass of its own.
std::vector<int> firstPasses(const Segment& segment, const std::vector<bool>& delayed = {});

// By node, the passes that compute it, as bits, if nothing is kept but `kept`.
std::vector<uint64_t> passesComputing(const Segment& segment, const std::vector<bool>& kept);

// By node, whether to keep it across passes: few bytes, from which the rest is cheap to recompute.
// What all rows have in common, such as a weight, is left to the cache.
std::vector<bool> chooseKept(const Segment& segment, const std::vector<Stream>& streams);

// By node, whether to keep it so that nothing is computed twice.
std::vector<bool> computedForLaterPasses(const Segment& segment);

int instructionsFor(const Segment::Node& node);

}  // namespace fusewright
