// Tells which axes of a producer and its reader walk in step.
//
// An axis's form is its position as an expression of the reader's root coordinates: the outer part
// of c0 split by 4 has the form c0 / 4. A producer's axes get their forms through the reader's
// access map. Two axes of equal form always hold the same position, whatever operations lie between
// them, so inlining, memory scopes and indexing all come down to comparing forms.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/tensor_view.h"

namespace fusewright {

// The element of a stored tensor that an operation reads, directly or through folded tensors.
struct Read {
  TensorView* tensor;
  std::vector<Expr> coordinates;
  bool operator==(const Read&) const = default;
};
// Each distinct read.
std::vector<Read> readsOf(const Operation& reader);
// Those that it makes for one of its operands.
std::vector<Read> readsOf(const Operation& reader, const Operand& operand);
// coordinate(i) for each root axis, or 0 for a broadcast one.
std::vector<Expr> ownCoordinates(const Operation& operation);

// Broadcast axes that take a reader's extent, because they are merged into a loop shared with it.
using Widths = std::unordered_map<const IterDomain*, Expr>;

class AxisForms {
 public:
  // An operation's own.
  AxisForms(const Operation& operation, const Widths& widths);
  // A producer's, as `reader` sees them. A broadcast axis merged into one of the first
  // `widened_loops` loop axes is added to `widths`.
  AxisForms(const Read& read, const AxisForms& reader, Widths& widths, size_t widened_loops = 0);

  // Null for a producer's reduced axes, and for broadcast axes that follow none of the reader's.
  const Expr* form(const IterDomain* axis) const;
  // After widening.
  const Expr& extent(const IterDomain* axis) const { return extents_.at(axis); }
  // Whether two expressions of this operation's coordinates are provably equal.
  bool same(const Expr& a, const Expr& b) const;

 private:
  void deriveExtents(const Transform& transform, const Widths& widths);
  void deriveForms(const Transform& transform);
  // The other input of the merge that takes an axis of this form on the given side.
  const IterDomain* partnerOf(const Expr& known_form, bool is_outer) const;

  const Domain* domain_;
  std::unordered_map<const IterDomain*, Expr> forms_;
  std::unordered_map<const IterDomain*, Expr> extents_;
};

// Whether a merged broadcast axis makes several iterations compute one element.
bool repeatsElements(const Operation& operation, const AxisForms& forms);

}  // namespace fusewright
