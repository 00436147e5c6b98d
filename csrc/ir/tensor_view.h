// A tensor in the graph, and the primitives that schedule it.
//
// Axes are loop axes, outermost first; negative ones count from the end. Primitives refuse what is
// wrong on its face, and lowering refuses the rest, with a ScheduleError.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/operation.h"

namespace fusewright {

// computeAt as nvFuser has it. In each mode it also orders a producer's remaining axes as its
// consumer's, with the reduced ones last, and reaches all that follows the producer up to the first
// tensor that all its uses lead to.
enum class ComputeAtMode : uint8_t {
  Standard,     // lowering refuses a position that is not legal
  BestEffort,   // as far towards the position as is legal
  MostInlined,  // with all of the consumer's loops, as deeply as is legal
};

class TensorView {
 public:
  // Tensors are made by Fusion::define.
  TensorView(Fusion* fusion, Operation* definition, size_t id, DataType dtype)
      : fusion_(fusion), definition_(definition), id_(id), dtype_(dtype) {}

  Fusion* fusion() const { return fusion_; }
  Operation* definition() const { return definition_; }
  Domain& domain() const { return definition_->domain; }
  DataType dtype() const { return dtype_; }
  size_t id() const { return id_; }
  // "T3", as dumps and generated code call it.
  std::string name() const;
  // Any text; dumps and errors show it beside the name.
  const std::string& label() const { return label_; }
  TensorView* setLabel(std::string label);

  // The shape that consumers see.
  int64_t rank() const;
  Expr size(int64_t logical_axis) const;
  std::vector<Expr> sizes() const;

  bool isFusionInput() const { return definition_->kind == Operation::Kind::Input; }
  bool isFusionOutput() const;
  // An input, or the result of external work or of a scatter: a reader cannot compute it.
  bool isGiven() const {
    return isFusionInput() || definition_->kind == Operation::Kind::External ||
           definition_->scatters();
  }

  int64_t nDims() const;
  IterDomain* axis(int64_t position) const;
  const Axes& getLoopDomain() const { return domain().loop(); }
  // One for each axis of the shape, so without the reduced ones.
  const Axes& getLogicalDomain() const { return domain().logical(); }

  // [n] becomes [ceil(n / factor), factor], or [factor, ceil(n / factor)] for an outer split.
  TensorView* split(int64_t position, const Expr& factor, bool inner_split = true);
  // An inner split whose runs begin where element `start` + position lies at a multiple of
  // `factor`, so that rows of any width can move as aligned vectors. `start` may use coordinate(i)
  // of other axes that are not reduced; see rowStart.
  TensorView* splitAligned(int64_t position, int64_t factor, const Expr& start);
  TensorView* merge(int64_t outer, int64_t inner);
  TensorView* merge(int64_t outer);                           // with the next
  TensorView* flatten(int64_t first = 0, int64_t last = -1);  // merges a run of loop axes
  // Axes that are not named keep their order.
  TensorView* reorder(const std::unordered_map<int64_t, int64_t>& old_to_new);

  MemoryType getMemoryType() const { return memory_; }
  TensorView* setMemoryType(MemoryType memory);
  // Why the library chose that memory, for dumps.
  const std::string& memoryNote() const { return memory_note_; }
  void setMemoryNote(std::string note) { memory_note_ = std::move(note); }

  // The order of its axes in memory, outermost first: logical axes, loop axes or any cut between
  // them. In global memory they must come to an order of the logical axes. An input's axis that is
  // not contiguous takes any stride.
  TensorView* setAllocationDomain(const Axes& axes, bool is_contiguous = true);
  TensorView* setAllocationDomain(const Axes& axes,
                                  const std::vector<std::optional<bool>>& contiguity);

  // Leaves a gap of `gap` elements after every `run` in a shared buffer, to avoid bank conflicts.
  TensorView* padStorage(int64_t run, int64_t gap);
  // Permutes the 16-byte pieces of each row of `row_bytes`, 64 or 128, in a shared buffer, so that
  // eight rows can be read down a column with no bank conflict.
  TensorView* swizzleStorage(int row_bytes);
  int swizzle() const { return swizzle_; }
  // Ends a shared buffer at its last element, rather than where uneven splits round it up to.
  TensorView* trimStorage();
  bool isTrimmed() const { return is_trimmed_; }
  struct Padding {
    int64_t run = 1;
    int64_t gap = 0;
  };
  const Padding& padding() const { return padding_; }

  // For a copy of an input into shared memory: the threads issue all of it before they wait.
  TensorView* copyAsync() { return circularBuffer(1); }
  // For a copy that is inlined in a serial loop, of what is there before that loop: fetches
  // `prefetch_distance` iterations ahead, by default `stages - 1`. From an input into shared memory
  // it does so asynchronously.
  TensorView* circularBuffer(int64_t stages, int64_t prefetch_distance = -1);
  int64_t prefetchDistance() const { return prefetch_distance_.value_or(stages_ - 1); }
  int64_t stages() const { return stages_; }  // 0 for a plain copy

  // Warp specialization: a tensor in shared or global memory is computed by the warps of this role,
  // 0 to 7, which run apart from the others. A tensor in registers is computed by each role that
  // reads it. With `registers`, a multiple of 8, each thread of the role keeps so many, and the
  // roles that name none share the rest.
  TensorView* setRole(int64_t role, int64_t registers = 0);
  int64_t role() const { return role_; }
  int64_t roleRegisters() const { return role_registers_; }

  // Asks that later shared buffers take this one's bytes, even at the price of a barrier.
  void promoteReuse(bool promote = true);
  bool shouldPromoteReuse() const { return promote_reuse_; }

  // A register copy, which this tensor's consumers then read.
  TensorView* cacheAfter();
  // A register tensor that takes over the computation, of which this one becomes a copy.
  TensorView* cacheBefore();
  // For an output that is also read: a copy takes its place among the outputs, and is returned.
  // This one moves to registers.
  TensorView* cacheFork();

  // A new tensor reduces the loop axes `positions`, and this one reduces what is left of them.
  TensorView* rFactor(const std::vector<int64_t>& positions);
  // For a reduction with several outputs: the new tensor for each of `outputs`.
  std::vector<TensorView*> rFactor(const std::vector<int64_t>& positions,
                                   const std::vector<TensorView*>& outputs);
  // For add(start, sum): this tensor becomes that sum, with its loops, and begins at `start` rather
  // than at zero. A running total then needs one set of registers, and tensor cores add to it.
  TensorView* accumulateInPlace();

  // Shares the first `position` loops with the consumers; -1 means all. With `best_effort`, as many
  // of them as is legal.
  TensorView* inlineAt(int64_t position, bool best_effort = false);
  int64_t getComputeAtPosition() const;
  // Gives this tensor, and those between it and `consumer`, the first `position` loops of
  // `consumer`, and inlines them there. It follows the fusion's ComputeAtMode, if that has one.
  TensorView* computeAt(TensorView* consumer, int64_t position, bool best_effort = false);
  TensorView* computeAt(TensorView* consumer, int64_t position, ComputeAtMode mode);
  // Shares the first `position` loops with its first consumer alone. The buffer keeps the axes
  // past its inline position, for the consumers that follow.
  TensorView* computeWith(int64_t position, bool best_effort = false);
  // Computes the tensor anew wherever it is read. It then has no loops and no buffer, and a
  // movement operation becomes part of its consumer's index.
  TensorView* fold();

  // For a last state of a recurrence in which every next state is
  // where(step >= first && step < end, next, state), with either bound or both: each block runs
  // only those steps. It folds each `where` and the arithmetic of its condition.
  TensorView* skipIdleSteps();
  bool skipsIdleSteps() const { return skips_idle_steps_; }

 private:
  friend class Fusion;
  friend class FusionKeyWriter;
  friend class FusionPrinter;
  friend class Rebuilder;

  Fusion* fusion_;
  Operation* definition_;
  size_t id_;
  DataType dtype_;
  std::string label_;
  MemoryType memory_ = MemoryType::Local;
  std::string memory_note_;
  Padding padding_;
  int64_t stages_ = 0;
  int swizzle_ = 0;

  bool is_trimmed_ = false;
  bool promote_reuse_ = false;
  bool skips_idle_steps_ = false;
  std::optional<int64_t> prefetch_distance_;
  int64_t role_ = 0;
  int64_t role_registers_ = 0;
};

// Makes independent reductions over the same axes combine across threads and blocks together, so
// that they share their barriers wherever they are computed in the same loops.
void groupReductions(const std::vector<TensorView*>& reductions);

// For splitAligned: where each run of the last axis of an input or an output starts, in elements
// from an aligned address.
Expr rowStart(const TensorView* tensor);

// Its name, and its label if it has one: how messages refer to it.
std::string describe(const TensorView* tensor);
// With its type, memory and loop axes.
std::string toString(const TensorView* tensor);

}  // namespace fusewright
