// The operation that stands for a segment's node in an emitted fusion.
#pragma once

#include <vector>

#include "ir/fusion.h"
#include "scheduler/segment.h"

namespace fusewright {

// For a Cast, a Select whose guards are in its operands, an Apply or a Reduce. Gives the first
// result, which for the last two is of its compute type.
TensorView* defineNode(Fusion& fusion, const Segment::Node& node, std::vector<Operand> operands,
                       const std::vector<Expr>& sizes, const std::vector<IterType>& kinds = {});

}  // namespace fusewright
