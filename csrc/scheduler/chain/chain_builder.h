// Expands products whose factor is computed from other products into one chain.
#pragma once

#include <string>
#include <unordered_map>

#include "scheduler/stage/bound_fusion.h"
#include "scheduler/stage/stage.h"

namespace fusewright {

// Each with its reason.
using StoredTensors = std::unordered_map<const TensorView*, std::string>;

// A product that may end a chain.
struct ChainEnd {
  const Operation* product;
  const TensorView* result;  // its own, or that rounded
  size_t side;               // of the factor that is computed
};

// Null if they are no chain. They must have one space.
SharedGraph buildChain(const BoundFusion& bound, const StoredTensors& stored,
                       const std::vector<ChainEnd>& ends);

}  // namespace fusewright
