// How a tensor is defined. There are few kinds: what tells a slice from a transpose, or a gather
// from a broadcast, is the access map of an operand.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/opcode.h"
#include "ir/domain.h"
#include "ir/library_call.h"
#include "ir/merge.h"
#include "ir/scalar.h"
#include "symbolic/condition.h"

namespace fusewright {

class TensorView;

// Stands for the operation's position on its root axis `axis`, in access maps and scalar operands.
const Expr& coordinate(size_t axis);
// Stands for the value of a Gather's or a Scatter's operand 0.
const Expr& gatheredIndex();

inline constexpr int64_t kSkippedIndex = INT64_MIN;

// From an operation's coordinates to those of the element that it reads.
struct AccessMap {
  std::vector<Expr> coordinates;  // one for each logical axis of the operand
  Guard valid;                    // where there is such an element

  static AccessMap identity(size_t rank);
};

// Puts `values` in the place of coordinate(0), coordinate(1), ...
Substitution atCoordinates(const std::vector<Expr>& values);

// A tensor's element, or a scalar.
struct Operand {
  TensorView* tensor = nullptr;
  AccessMap map;
  Scalar scalar = 0;  // if there is no tensor; an expression may use coordinates
};

// Each element, at the reader's own coordinates.
Operand whole(TensorView* tensor);

// The time loop of a recurrence.
struct Steps {
  Expr index;  // a symbol that no other recurrence of the fusion has
  Expr length;
};

// One node of the graph, with the loops that compute it. Its outputs share that schedule.
//
// Extents in access maps and scalars are as they were written; see Fusion::resolve.
struct Operation {
  enum class Kind : uint8_t {
    Input,
    // The first operand whose map is valid, cast to the output's type; the last is valid wherever
    // no other is. Copies, casts, fills and all movement operations are of this kind.
    Move,
    // `opcode` on the operands, each cast to `operand_type` (but Where's condition is a bool).
    Pointwise,
    // Operand 1, at the position that operand 0 gives; that must be within [0, gather_extent).
    Gather,
    // `combiner` over the reduced root axes; operand i is cast to output i's compute type. A sum
    // may have one more operand; see `start`.
    Reduce,
    // Work that the caller does. With `external_id` it is the call, which reads its operands whole
    // and gives a mere token. Its results follow it, each with that token as its operand.
    External,
    // What a recurrence carries from step to step: operand 0 in the first, and after that what its
    // Carry got in the step before.
    State,
    // Gives operand 0 to the state that is operand 1. Its own result is the state after all steps.
    Carry,
    // Operand 0 of every step, along a new first axis.
    Stack,
    // Writes operand 2 into operand 1 in place, at the position that operand 0 gives, which is
    // checked as a Gather's is. Its root axes are those of operand 2; its result is all of
    // operand 1. If it `combines`, `combiner` folds each value into the element, atomically.
    Scatter,
    // Each tuple of its operands, folded by `merge` into those before it along axis `along`.
    Scan,
    // The tuples of its integer operands, in ascending lexical order along axis `along`. If
    // `leading` is above 0, each result past that many is its type's highest value.
    Sort,
  };
  // Its part in a composite that the schedulers know; see ops/bounded_mean.h and ops/matmul.h.
  // A cat `InParts` is the only reader of its operands, which are written straight into it.
  // Lowering knows an Expand, whose stretched axes need no storage.
  // `LeadingSorted` is the slice of a Sort that has meaning. A `Masked` scatter writes nothing at
  // the index kSkippedIndex.
  enum class Role : uint8_t {
    None,
    BoundOfMean,
    BoundedMean,
    SumOfMatmul,
    Expand,
    InParts,
    LeadingSorted,
    Masked,
  };

  Kind kind = Kind::Input;
  std::string name;  // as the user called it, for messages only: "add", "pad"
  std::vector<Operand> operands;
  std::vector<TensorView*> outputs;
  Opcode opcode = Opcode::Add;
  DataType operand_type = DataType::Float;
  Combiner combiner = Combiner::Sum;
  Expr gather_extent;
  std::optional<size_t> external_id;
  // Of a State, Carry or Stack, and of the Move that reads one step of a sequence.
  std::optional<Steps> steps;
  // Whether approximate instructions may compute it; lowering decides if this is empty. All copies
  // of one operation must agree, or x - max(x) would not be zero at the maximum.
  std::optional<bool> approximate;

  Domain domain;
  size_t inline_position = 0;  // how many outer loop axes it shares with its consumers
  bool folded = false;         // computed anew wherever it is read, with no loops and no buffer

  Role role = Role::None;
  // Of an external call; see ExternalWork.
  std::shared_ptr<const LibraryCall> library_call;
  std::optional<size_t> overwrites;  // also of a Scatter

  // How many outer loop axes it shares with its first consumer, if more than `inline_position`.
  size_t compute_with = 0;
  bool is_grouped = false;  // a reduction whose store waits for others; see groupReductions

  bool combines = false;
  size_t along = 0;
  std::shared_ptr<const Merge> merge;
  int64_t leading = 0;

  Fusion& fusion() const;
  size_t sharedAxes() const { return std::max(inline_position, compute_with); }
  // Whether it only picks elements of one tensor, with no cast and no filling.
  bool isView() const;
  // What a sum begins with in place of zero, after accumulateInPlace; else null. Its map uses no
  // reduced axis.
  const Operand* start() const {
    return kind == Kind::Reduce && operands.size() > outputs.size() ? &operands.back() : nullptr;
  }
  bool scatters() const { return kind == Kind::Scatter; }
  bool runsAlongAxis() const { return kind == Kind::Scan || kind == Kind::Sort; }
  // Whether a result takes a whole row of its operands, and so cannot be computed where it is read.
  bool takesRows() const { return kind == Kind::Reduce || runsAlongAxis(); }
  // Of one that runs along an axis: the loop axes that this is split into, outer parts first.
  Axes partsOfAxis() const { return domain.loopAxesOf(domain.root()[along]); }
  // Of one that takes rows: what stands in for the elements that a row lacks.
  Number identity(size_t output) const;
  bool boundsRecurrence() const {
    return kind == Kind::State || kind == Kind::Carry || kind == Kind::Stack;
  }
  // Its definition, without operands, outputs or schedule.
  Operation withoutGraph() const;
};

// A plain copy, yet to be defined.
Operation copyOf(TensorView* source);

// The tensor in whose memory this one lies, if it is the new value of that.
const TensorView* overwrittenBy(const TensorView* result);
// The first of such a chain of values, or else the tensor itself.
TensorView* memoryOwnerOf(const TensorView* tensor);

std::string toString(const Operation& operation);

}  // namespace fusewright
