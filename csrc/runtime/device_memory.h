// GPU memory in stream order: what is released may be handed out again at once, but only to later
// work on the same stream.
#pragma once

#include <memory>

#include "base/tensor.h"
#include "runtime/driver.h"

namespace fusewright::runtime {

// Where work goes. Its GPU must be current.
struct Queue {
  const Gpu& gpu;
  CUstream stream;
};

// Aligned to 256 bytes. Releasing it calls no driver function, so it may outlive the stream.
std::shared_ptr<void> allocate(const Queue& queue, int64_t bytes);

// Keeps the strides, and the address modulo 16. Waits for the stream.
Tensor upload(const Queue& queue, const Tensor& host);
// Waits for the stream. The two have equal sizes and strides; gaps in `host` are left alone.
void download(const Queue& queue, const Tensor& device, const Tensor& host);
Tensor download(const Queue& queue, const Tensor& device);

}  // namespace fusewright::runtime
