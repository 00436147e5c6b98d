// Which operations run in the time loop of a recurrence.
//
// It follows from the data flow: whatever reads a state or a step of a sequence does, up to the
// Carry and Stack operations. The rest of a body is the same in every step, and stays outside.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/fusion.h"

namespace fusewright {

class StepLoops {
 public:
  // `operations` are the fusion's. Throws if a value of one step is used outside its recurrence.
  StepLoops(const Fusion& fusion, const std::vector<Operation*>& operations);

  // Null outside any loop. That is where a State is: it sets the first value.
  const Steps* around(const Operation* operation) const;
  // Whether it has a value for each step.
  bool varies(const TensorView* tensor) const { return loopOf(tensor) != nullptr; }
  // The operations of each loop, producers first.
  const std::vector<std::vector<Operation*>>& loops() const { return loops_; }

 private:
  const Steps* loopOf(const TensorView* tensor) const;

  std::unordered_map<const Operation*, const Steps*> around_;
  std::vector<std::vector<Operation*>> loops_;
};

// Of a Carry.
inline TensorView* stateOf(const Operation& carry) { return carry.operands[1].tensor; }

}  // namespace fusewright
