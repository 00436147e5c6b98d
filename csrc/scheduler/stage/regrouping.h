// Rewrites of a stage that split its axes, or change which of them are reduced.
#pragma once

#include "scheduler/stage/properties.h"

namespace fusewright {

// A stage whose values all stay as they were, with fewer positions in each row.
struct Regrouped {
  Stage stage;
  std::vector<bool> was_reduced;  // by axis
  Guard needs = {};               // the divisibility that a split axis relies on
};

// Splits each axis whose position an address divides, as after a reshape, so that the strides
// describe the loads. Gives the graph itself if there is none, or if it has several stages.
SharedGraph withoutDivisions(const SharedGraph& graph);

// If a large load lags behind another by an even part of an axis: the same stage with that axis
// split, and its outer part interleaved. Adds what it relies on to `needs`.
std::optional<StageProperties> withRepeatsInterleaved(const StageProperties& properties,
                                                      Guard& needs);

// A stage with no reduction, as rows along the `reduced` axes. What is the same throughout a row is
// then computed once.
Stage asRows(Stage stage, std::vector<bool> reduced);

// Stops reducing the innermost axes in memory, or an even part of one, until about `length`
// consecutive elements are kept, in whole vectors if that can be arranged. [4096 reduced, 7]
// becomes [64 reduced, 64, 7], whose kept elements are runs of 448.
std::optional<Regrouped> keepingInnerRun(const StageProperties& properties, int64_t length);
// Stops reducing the outermost axes in memory, so that each row becomes about `parts` rows.
std::optional<Regrouped> keepingOuterParts(const StageProperties& properties, int64_t parts);

// For a stage that makes one pass over its rows: the stage that stores a partial result for each
// of its new rows, and the one that finishes the reductions and all that follows from them.
std::pair<Stage, Stage> inTwoSteps(const StageProperties& regrouped,
                                   const std::vector<bool>& was_reduced);

}  // namespace fusewright
