// Holds a fusion's results against the reference evaluator.
#pragma once

#include <vector>

#include "device_lower/lower.h"
#include "runtime/fusion_ref.h"

namespace fusewright {

// Throws an Error that names the first wrong element. Integers, NaNs and infinities must match;
// runtime/tolerance.h says how far a real may be off. Tensors may be on the host or on a GPU. For
// an input that the run updated, pass a copy from before it. `line` and `file` join the message.
void testValidate(FusionRef fusion, const std::vector<Tensor>& outputs, const Arguments& inputs,
                  int line = 0, const char* file = nullptr);

// Runs the fusion as it is scheduled, validates the outputs and returns them. In the simulator it
// also compiles the kernel with NVRTC.
std::vector<Tensor> testValidate(FusionRef fusion, const Arguments& inputs,
                                 const LowerOptions& options = {});

}  // namespace fusewright
