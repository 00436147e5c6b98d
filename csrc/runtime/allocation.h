// The tensors that a run makes or is handed, whoever provides their memory.
#pragma once

#include <string>

#include "runtime/run_options.h"

namespace fusewright::runtime {

// From the caller's allocator, or else from ours. A GPU that `layout` names must be current.
Tensor allocateLike(const Tensor& layout, const RunOptions& options);

// Whether a kernel that was made for `layout` may use `tensor`. Strides that address nothing are
// free.
bool isLaidOutAs(const Tensor& tensor, const Tensor& layout);
// Throws that `what` is not.
[[noreturn]] void refuseLayout(const std::string& what, const Tensor& tensor, const Tensor& layout);

// "the host" or "GPU 1"
std::string placeName(int device);

}  // namespace fusewright::runtime
