// The tensors that must pass through global memory, whatever the cost model would say.
#pragma once

#include <string>
#include <unordered_map>

#include "ir/fusion.h"
#include "machine/target.h"
#include "scheduler/stage/bound_fusion.h"

namespace fusewright {

// Each with its reason.
using Boundaries = std::unordered_map<const TensorView*, std::string>;

// The user's cuts, and those that keep any one value's expression small. Without the latter, nested
// slices and concatenations would grow exponentially as they sink into loads.
struct FusionBoundaries {
  Boundaries firm;
  Boundaries factors;  // that are stored only for a matrix product to read
};
FusionBoundaries findBoundaries(const Fusion& fusion);

// All of them, but for a large factor that a product with few rows or columns reads once. Its
// kernel computes that one on the way.
Boundaries boundariesFor(const BoundFusion& bound, const FusionBoundaries& found);

// Small pieces of a concatenation that are picked from large intermediates. If each is stored at
// once, those need not all be alive when the last piece is.
Boundaries findSmallPieces(const BoundFusion& bound);

// Values that are dear to compute and are then broadcast, such as a table of sines. Storing them
// pays, but is not needed. What is `stored` anyway costs nothing.
Boundaries findTables(const BoundFusion& bound, const Boundaries& stored, const Target& target);

}  // namespace fusewright
