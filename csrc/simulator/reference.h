// Evaluates a fusion on the host, one operation at a time, ignoring its schedule.
#pragma once

#include <vector>

#include "ir/fusion.h"

namespace fusewright {

// Takes host tensors and changes none of them: an output that updates an input comes back as a
// new tensor.
std::vector<Tensor> evaluateReference(const Fusion& fusion, const Arguments& arguments);

}  // namespace fusewright
