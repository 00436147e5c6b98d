// Copies one operation's transforms to its neighbour in the graph.
#pragma once

#include <unordered_map>

#include "ir/tensor_view.h"

namespace fusewright {

// An edge of the graph, to be crossed in one direction.
struct Crossing {
  Operation* consumer;
  size_t operand;
  bool to_producer;

  Operation& producer() const { return *consumer->operands[operand].tensor->definition(); }
  Operation& source() const { return to_producer ? *consumer : producer(); }
  Operation& target() const { return to_producer ? producer() : *consumer; }
};

// Neighbouring axes of the source that span the same elements as some of the target. Only a reshape
// has more than one on a side.
struct AxisGroup {
  Axes source;
  Axes target;
};
std::vector<AxisGroup> correspondingAxes(const Crossing& crossing);

// From the source's axes to the target's.
using AxisMap = std::unordered_map<const IterDomain*, IterDomain*>;

// The axes that correspond as the two schedules stand.
AxisMap matchAxes(const Crossing& crossing);

// Transforms the target until its first loop axes are the counterparts of the source's first
// `position`, and returns how many those are. If its own transforms disagree, they are dropped.
// A Stack keeps its time axis outermost.
size_t replay(const Crossing& crossing, size_t position);

}  // namespace fusewright
