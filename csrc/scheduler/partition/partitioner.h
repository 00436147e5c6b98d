// Divides a fusion into kernels.
//
// Reductions, outputs and boundaries are taken in order. Each joins an earlier kernel if the cost
// model prefers that to a new one. Every other value is computed wherever it is needed, unless an
// earlier kernel has it and storing it there is cheaper.
#pragma once

#include <vector>

#include "scheduler/kernel_cache.h"
#include "scheduler/partition/boundaries.h"

namespace fusewright {

struct PlannedKernel {
  SharedGraph graph;
  std::string why_apart;  // from the kernels before it
  // In the place of a graph: an external call, then its results.
  std::vector<const Operation*> external;
  // All that it reads. A library reads the tensors that an operand's view is taken of.
  std::vector<const TensorView*> inputs = {};
};

struct Partition {
  std::vector<PlannedKernel> kernels;  // in an order in which they can run
  Boundaries why_stored;               // each intermediate in global memory
};

// With `fuse_always`, only necessity and the user's cuts make another kernel.
Partition partition(const BoundFusion& bound, const FusionBoundaries& boundaries,
                    KernelCache& cache, bool fuse_always);

}  // namespace fusewright
