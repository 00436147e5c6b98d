// How one call of an executor runs, and the hooks through which a framework takes part in it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/tensor.h"
#include "scheduler/plan.h"

struct CUstream_st;

namespace fusewright {

// A cudaStream_t or CUstream.
using Stream = CUstream_st*;

// Every hook is called on the calling thread, and what it throws passes through unchanged.
struct RunOptions {
  using Allocator = std::function<Tensor(const Tensor& layout)>;
  using Externals = std::function<std::vector<Tensor>(const ExecutionPlan::External& step,
                                                      std::vector<Tensor> inputs)>;
  using Progress = std::function<void(size_t done, size_t total)>;

  // Outputs in GPU memory belong to this stream: once released, their memory goes to its later
  // work. Keep a tensor alive until any other stream that uses it has finished.
  Stream stream = nullptr;
  // The GPU that all tensors must be on. A fusion with no tensor input then leaves its outputs
  // there too.
  std::optional<int> device = std::nullopt;
  // Runs host tensors in the simulator even if there is a GPU.
  bool simulate = false;
  // A kernel with gather indices does not wait to report on them. A bad one is thrown instead by
  // a later run with this option, of any executor, or by `synchronize`.
  bool defer_faults = false;

  // Gives outputs, the arena, intermediates outside it, and scratch: a tensor of the type, sizes,
  // strides and device of `layout`, aligned to 16 bytes. It is dropped as soon as its last kernel
  // is queued, so its memory may be reused only in the order of `stream`.
  Allocator allocator = nullptr;
  // Does the work of an `external`, on `stream`, and gives tensors laid out as `step.results`,
  // from `step.firstReturned()` on.
  Externals externals = nullptr;
  // Says that no later step reads this argument. The caller may then drop its memory, and replace
  // it within the arguments that it passed. Not every argument need be named.
  std::function<void(size_t argument)> release = nullptr;
  // Counts the kernels that are compiled for a GPU, from 0.
  Progress progress = nullptr;
  // Makes `step.call`, on `stream`. It gets the step's inputs and then the results that the plan
  // provides, whose memory it must not keep. It gives the other results, as `externals` does.
  Externals library = nullptr;
  // Called ahead of each step of the plan with its number, and at the end with their count.
  std::function<void(size_t step)> before_step = nullptr;
};

}  // namespace fusewright
