// How a stage touches memory.
#pragma once

#include <vector>

#include "scheduler/stage/bound_fusion.h"
#include "scheduler/stage/stage.h"

namespace fusewright {

// One load or store, for the sizes at hand.
struct MemoryStream {
  std::optional<Stage::NodeId> load;
  Shape strides;  // by axis, near the origin
  int64_t start;  // in bytes, modulo 16 at least
  int element_bytes;
  int64_t bytes;  // distinct ones, so a broadcast counts once
  bool per_element;
  std::optional<size_t> store;
  bool is_gather = false;  // or a scatter
  // Of a load that takes the same elements as an earlier one at other positions, as in cat(x, x):
  // how many elements behind that one it is.
  std::optional<int64_t> lag = std::nullopt;
};
std::vector<MemoryStream> streamsOf(const BoundFusion& bound, const Stage& stage);

// Whether all rows load the same elements, as they do a weight.
bool isCommon(const Stage& stage, const MemoryStream& stream);

}  // namespace fusewright
