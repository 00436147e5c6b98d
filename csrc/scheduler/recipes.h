// The splits and bindings that a Schedule stands for.
#pragma once

#include <optional>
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
  // `blocks` stands for the schedule's blocks_per_row or resident_blocks. `row_start` is for a
  // schedule with an anchor.
  Recipe(const Schedule& schedule, Expr blocks, std::optional<Expr> row_start)
      : schedule_(schedule), blocks_(std::move(blocks)), row_start_(std::move(row_start)) {}

  void apply(TensorView* tensor, const Role& role) const;
  // Whether there is a serial loop: along the row, or for resident blocks from row to row.
  bool hasSerialLoop() const;
  // Shares that loop with the consumers.
  void inlineInSerialLoop(TensorView* tensor) const;
  // Turns a reduction across the rows, to which `apply` has been applied, into each block's share
  // of it. That is in global memory, with the blocks as its first axis.
  TensorView* partialSums(TensorView* reduction) const;
  // For a tensor with the columns from axis `first` on: spreads them as a resident block does a
  // row.
  void applyAlongRow(TensorView* tensor, size_t first) const;
  // For what follows from such sums: the columns, and with `has_blocks` that first axis too.
  void applyToColumns(TensorView* tensor, bool has_blocks) const;

  static void inlineInUnrolledLoop(TensorView* tensor, bool best_effort = false);
  // Shares all but the vector with the consumers.
  static void inlineUpToVector(TensorView* tensor);

 private:
  const Schedule& schedule_;
  Expr blocks_;
  std::optional<Expr> row_start_;
};

}  // namespace fusewright
