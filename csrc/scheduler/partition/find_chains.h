// Finds the chains of a fusion, ahead of its division into other kernels.
#pragma once

#include "scheduler/kernel_cache.h"
#include "scheduler/partition/boundaries.h"

namespace fusewright {

struct Chains {
  // By the operation that gives a chain's last result.
  std::unordered_map<const Operation*, SharedGraph> graphs;
  // The fusion's, without those that only chains need. Each follows the chains that it reads.
  std::vector<Operation*> operations;
};

// What is `stored` is never computed in a chain. With `fuse_always`, their cost is not weighed.
Chains findChains(const BoundFusion& bound, const Boundaries& stored, KernelCache& cache,
                  bool fuse_always);

}  // namespace fusewright
