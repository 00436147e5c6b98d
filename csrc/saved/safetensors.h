// Named tensors in the safetensors format.
#pragma once

#include <map>
#include <string>

#include "base/tensor.h"

namespace fusewright {

using NamedTensors = std::map<std::string, Tensor>;

// Host tensors that view the file, which must not be cut short while they live. Writing to one
// leaves the file as it is.
NamedTensors loadSafetensors(const std::string& path);
// They must be contiguous and on the host.
void saveSafetensors(const NamedTensors& tensors, const std::string& path);

}  // namespace fusewright
