// The inputs and outputs of an emitted fusion, and its own names for a segment's axes, sizes and
// scalars. Each input is added where it is first asked for.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "scheduler/emit.h"

namespace fusewright {

class EmittedInterface {
 public:
  // Keeps references.
  EmittedInterface(const Segment& segment, const Schedule& schedule, const Updates& updates,
                   EmittedFusion& emitted);

  // In the schedule's order.
  const std::vector<Expr>& extents() const { return extents_; }
  // While it is set, tensors have the reduced axes alone.
  void setInColumn(bool in_column) { in_column_ = in_column; }
  std::vector<Expr> sizesOf(bool per_element) const;

  // From the terms of the original fusion.
  Expr rename(const Expr& expr);
  Guard rename(Guard guard);
  std::vector<Expr> rename(std::vector<Expr> exprs);
  Scalar rename(const Scalar& scalar);

  // An input through which `value` is passed at run time.
  Expr addSize(const Expr& value, Expr::Role role = Expr::Role::Size);
  // Flat, unless it is overwritten: then it has the shape of that store.
  TensorView* inputFor(const TensorView* source, std::optional<DataType> dtype = std::nullopt);
  // Null if nothing overwrites it.
  const Segment::Store* storeOver(const TensorView* input) const;
  // Where each row of the schedule's anchor starts, if it has one.
  std::optional<Expr> rowStart(const Situation& situation);
  void addOutput(const Segment::Store& store, TensorView* output);

 private:
  size_t rankOf(bool per_element) const;
  std::vector<Expr> stridesOf(const Segment::Store& store) const;

  const Segment& segment_;
  const Schedule& schedule_;
  const Updates& updates_;
  EmittedFusion& emitted_;
  Fusion& fusion_;
  Substitution renamed_;
  std::vector<Expr> extents_;
  std::unordered_map<size_t, Scalar> parameters_;
  std::unordered_map<const TensorView*, TensorView*> inputs_;
  bool in_column_ = false;
};

}  // namespace fusewright
