// Writes a segment as a fusion of its own, scheduled with the public primitives.
#pragma once

#include <memory>
#include <unordered_map>

#include "scheduler/schedule.h"

namespace fusewright {

// From an output to the input that it overwrites.
using Updates = std::unordered_map<const TensorView*, const TensorView*>;

struct EmittedFusion {
  // What to pass for one input of `fusion`, in the terms of the original.
  struct Source {
    const TensorView* tensor = nullptr;
    std::vector<Expr> sizes;  // to view it with; none for the flat view of its span
    std::vector<Expr> strides;
    bool is_flat = true;
    Scalar scalar = 0;  // if there is no tensor
  };

  // Its names depend on its structure alone, so that equal segments give equal text.
  std::unique_ptr<Fusion> fusion;
  std::vector<Source> sources;
};

// Outputs are in the order of the segment's stores. Those in `updates` overwrite that input, which
// every load of it must address as the store does.
EmittedFusion emitFusion(const Situation& situation, const Segment& segment,
                         const Schedule& schedule, const Updates& updates);

}  // namespace fusewright
