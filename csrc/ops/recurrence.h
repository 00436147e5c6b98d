// A loop over time, with state that is carried from one step to the next.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/fusion.h"

namespace fusewright {

struct Recurrence {
  std::vector<TensorView*> states;
  std::vector<TensorView*> outputs;
};

// Gets the states, and one step of each sequence. Gives the next states, of the same types and
// sizes, and any outputs of the step.
using RecurrenceBody = std::function<Recurrence(const std::vector<TensorView*>& states,
                                                const std::vector<TensorView*>& inputs)>;

// Steps along the first axis of the sequences, or `length` times. Gives the states after the last
// step, and each output of all steps, stacked along a new first axis.
//
// `body` is called once, to define its operations, and may use any tensor from before. What is the
// same in every step is computed once, ahead of the loop.
Recurrence recurrence(const std::vector<TensorView*>& initial,
                      const std::vector<TensorView*>& sequences, const RecurrenceBody& body,
                      std::optional<Expr> length = std::nullopt);

}  // namespace fusewright
