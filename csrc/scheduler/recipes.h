// The splits and bindings that a Schedule stands for.
#pragma once

#include "scheduler/schedule.h"

namespace fusewright {

// Every tensor of an emitted fusion has the rows' axes and, if it is per element, the reduced ones.
struct Role {
  bool per_element = false;
  bool moves_vectors = false;  // a load or a store
  bool is_tile = false;        // a transposed load
};

class Recipe {
 public:
  // `blocks_per_row` is the symbol for it, if the schedule has more than one.
  Recipe(const Schedule& schedule, Expr blocks_per_row)
      : schedule_(schedule), blocks_per_row_(std::move(blocks_per_row)) {}

  void apply(TensorView* tensor, const Role& role) const;
  // Whether the row is walked by a serial loop, a few vectors at a time.
  bool hasSerialLoop() const;
  // Shares that loop with the consumers.
  void inlineInSerialLoop(TensorView* tensor) const;
  // Shares all but the vector with the consumers.
  static void inlineUpToVector(TensorView* tensor);

 private:
  const Schedule& schedule_;
  Expr blocks_per_row_;
};

}  // namespace fusewright
