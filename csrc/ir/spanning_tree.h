// The edges along which a schedule spreads from one operation to the others.
#pragma once

#include <absl/container/flat_hash_set.h>

#include "ir/replay.h"

namespace fusewright {

using OperationSet = absl::flat_hash_set<const Operation*>;

// A spanning tree from `reference`, through `allowed` operations (any, if it is empty). Each one is
// reached along the path that keeps most of the reference's axes: in a softmax, the subtraction
// takes its schedule from the row and not from the row's maximum.
std::vector<Crossing> spanningTree(Operation* reference, const OperationSet& allowed);

}  // namespace fusewright
