// Divides a fusion into kernels.
//
// Reductions, outputs and boundaries are taken in order. Each joins an earlier kernel if the cost
// model prefers that to a new one. Every other value is computed wherever it is needed, unless an
// earlier kernel has it and storing it there is cheaper.
#pragma once

#include <vector>

#include "scheduler/boundaries.h"
#include "scheduler/kernel_library.h"

namespace fusewright {

struct PlannedSegment {
  Segment segment;
  std::string why_apart;  // from the kernels before it
  // In the place of a segment: an external call, then its results.
  std::vector<const Operation*> external;
};

struct Segmentation {
  std::vector<PlannedSegment> segments;  // in an order in which they can run
  Boundaries why_stored;                 // each intermediate in global memory
};

// With `fuse_always`, only necessity and the user's cuts make another kernel.
Segmentation segment(const Situation& situation, const Boundaries& boundaries,
                     KernelLibrary& library, bool fuse_always);

}  // namespace fusewright
