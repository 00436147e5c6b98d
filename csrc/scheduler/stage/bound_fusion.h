// A fusion with its arguments' sizes, strides and alignments.
//
// The planner reads them in two ways. A `hint` steers a choice that is right whatever the value.
// What a plan cannot do without is asked through `holds` or `fix`, and becomes one of its guards.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/fusion.h"
#include "ir/precision.h"
#include "symbolic/assumptions.h"

namespace fusewright {

class BoundFusion {
 public:
  BoundFusion(const Fusion& fusion, const Signature& signature, Bindings bindings);

  const Fusion& fusion() const { return fusion_; }
  // Inner extents of 1 become constants, and an extent that the graph divides evenly becomes a
  // multiple of the divisor, so that a reshape and its inverse cancel.
  Expr specialize(const Expr& expr) const;
  const Bindings& bindings() const { return bindings_; }
  int64_t hint(const Expr& specialized) const { return evaluate(specialized, bindings_); }
  bool holds(const Condition& condition, const char* purpose) const;
  int64_t fix(const Expr& specialized, const char* purpose) const;
  const std::vector<Assumption>& guards() const { return assumptions_.made(); }

  // The symbols that `specialize` adds, in the terms of the arguments.
  const Substitution& definitions() const { return quotients_; }

  // All specialized.
  const std::vector<Expr>& sizesOf(const TensorView* tensor) const;
  std::vector<Expr> stridesOf(const TensorView* tensor) const;
  int64_t elementsOf(const TensorView* tensor) const;
  int64_t bytesOf(const TensorView* tensor) const {
    return elementsOf(tensor) * sizeOf(tensor->dtype());
  }
  // Decided on the whole graph, so that every kernel and every pass computes a value alike.
  bool mayApproximate(const Operation& operation) const {
    return precision_.mayApproximate(operation);
  }
  // Whether it is a bound of a norm's mean, on rows so short that the mean is exact without it.
  bool isNeedlessBound(const Operation& operation) const;
  // Its address modulo 16.
  int64_t misalignmentOf(const TensorView* tensor) const;
  // Where a part of a large cat lies in it. It has the whole's strides.
  struct Part {
    const TensorView* whole;
    Expr offset;  // in elements
  };
  const Part* partOf(const TensorView* tensor) const;
  // A row-major tensor that the fusion does not have, for a strategy to pass between kernels.
  const TensorView* addIntermediate(const std::vector<Expr>& sizes, DataType dtype,
                                    const char* label) const;

 private:
  void noteEvenDivisions(const Expr& extent);
  void placeParts(const Operation& cat);

  const Fusion& fusion_;
  Precision precision_;
  Bindings bindings_;
  mutable Assumptions assumptions_;
  mutable Fusion intermediates_;
  Substitution known_;
  Substitution quotients_;
  std::unordered_map<const TensorView*, std::vector<Expr>> strides_;
  std::unordered_map<const TensorView*, int64_t> misalignments_;
  std::unordered_map<const TensorView*, Part> parts_;
  mutable std::unordered_map<const TensorView*, std::vector<Expr>> sizes_;
};

}  // namespace fusewright
