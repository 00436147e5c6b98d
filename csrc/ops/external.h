// Work that the caller does, such as a library's convolution, as one step of a fusion's plan.
#pragma once

#include <string>
#include <vector>

#include "ir/fusion.h"

namespace fusewright {

struct ExternalResult {
  DataType dtype;
  std::vector<Expr> sizes;
  std::vector<Expr> strides;
};

// The caller knows the step by `id`, and gets its inputs in the layouts that Fusion::setStrides
// gave them. Steps run in the order of their definition, whether or not their results are used. A
// result must not share memory with an input that the fusion overwrites.
std::vector<TensorView*> external(const std::string& name, size_t id,
                                  const std::vector<TensorView*>& inputs,
                                  const std::vector<ExternalResult>& results);

}  // namespace fusewright
