// A plan that holds for a range of sizes. It keeps the expression behind each of its numbers, so
// that other sizes within its guards only need those evaluated.
#pragma once

#include <unordered_map>

#include "plan/lifetimes.h"

namespace fusewright {

// What a step takes or gives, in the terms of the fusion's arguments.
struct SymbolicValue {
  DataType dtype = DataType::Int64;
  std::vector<Expr> sizes = {};
  std::vector<Expr> strides = {};
  int64_t misalignment = 0;
  bool is_flat = false;                       // a kernel takes its whole span as one axis
  std::optional<Expr> number = std::nullopt;  // in the place of a tensor

  ExecutionPlan::View viewAt(const Bindings& bindings) const;
  // A tensor with no data, at an address that is apart from those of other `position`s.
  Argument standIn(const Bindings& bindings, size_t position) const;
  bool operator==(const SymbolicValue&) const = default;
};

class RangePlan {
 public:
  // Values are named by number, and equal ones by the same: repeated layers evaluate theirs once.
  using ValueId = size_t;
  struct Step {
    std::vector<ValueId> inputs = {};
    std::vector<ValueId> results = {};  // of an external step
    std::optional<LibraryCall> call = std::nullopt;
    std::vector<Expr> offsets = {};  // by output, of those that are parts
  };

  ValueId add(SymbolicValue value);
  // Each for the same step, output or slot of the plan that `complete` will get.
  std::vector<Step> steps;
  std::vector<ValueId> outputs;
  std::vector<std::optional<ValueId>> slots;
  std::vector<SlotContents> contents;
  // Symbols that the values use besides the arguments', each with what it stands for.
  Substitution definitions;

  // Gives `plan`, which has all but its numbers and lifetimes, those for `bindings`.
  ExecutionPlan complete(ExecutionPlan plan, const Bindings& bindings, const PackArena& pack);
  // In the place of `add` and `complete`, for one that is read from a file.
  void restore(std::vector<SymbolicValue> values, ExecutionPlan plan, const PackArena& pack);
  // The same steps and kernels for other arguments. Empty if a guard fails, or a kernel would not
  // be right or fit.
  std::optional<ExecutionPlan> at(const Bindings& arguments) const;
  // The same question, but for the launches' limits and 32-bit indices, which take long to check.
  bool mayHoldAt(const Bindings& arguments) const;

  const std::vector<SymbolicValue>& values() const { return values_; }
  const ExecutionPlan& first() const { return first_; }

 private:
  void keep(const ExecutionPlan& plan);
  Bindings withDefinitions(Bindings arguments) const;
  std::vector<int64_t> fillIn(ExecutionPlan& plan, const Bindings& bindings) const;
  bool kernelsSuit(const Bindings& bindings, bool checks_limits) const;

  std::vector<SymbolicValue> values_;
  std::unordered_multimap<size_t, ValueId> by_hash_;
  ExecutionPlan first_;                    // without what its external steps get from `fillIn`
  std::vector<size_t> distinct_launches_;  // a step for each kernel and its symbolic inputs
  Bindings first_bindings_;
  ArenaOrder arena_order_;
};

}  // namespace fusewright
