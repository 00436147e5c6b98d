// The loads that neighbouring positions of a stage have in common, as in a stencil or a pooling.
#pragma once

#include "scheduler/stage/bound_fusion.h"
#include "scheduler/stage/stage.h"

namespace fusewright {

// Loads of one source that differ only by small shifts: constants, and positions on reduced axes.
struct Window {
  // One for each axis of the source. A load reads at base + step * coordinate(axis) + its shift.
  struct Side {
    std::optional<size_t> axis;  // of the stage, not reduced
    int64_t step = 0;
    Expr base;
    int64_t lowest = 0;  // of the shifts
    int64_t highest = 0;
  };
  struct Load {
    Stage::NodeId id;
    std::vector<Expr> shifts;
  };

  const TensorView* source;
  std::vector<Side> sides;
  std::vector<Load> loads;
  // With one load: the end of a chain of nodes that need nothing else but constants and the
  // element's place in the source. They can be computed once for each element of the window.
  Stage::NodeId last = 0;

  // Whether its shifts differ along that axis of the stage.
  bool slidesAlong(size_t axis) const;
};

// Those with more than one shift. The reduced axes must be of constant extents.
std::vector<Window> windowsOf(const Stage& stage);

// The load that a node is, or that it only pads with zeros past the ends of its source.
std::optional<Stage::NodeId> paddedLoad(const BoundFusion& bound, const Stage& stage,
                                        Stage::NodeId id);

// For a node of such a chain: a bound on one coordinate of the chain's load, in which coordinate(i)
// stands for axis i of the source. Empty if `slack` is anything else.
std::optional<Expr> inTermsOfSource(const Stage& stage, Stage::NodeId id, const Expr& slack);

}  // namespace fusewright
