// What a fusion or a kernel takes and gives, and how arguments give values to its symbols.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "symbolic/condition.h"

namespace fusewright {

struct Signature {
  struct Input {
    std::string name;  // for messages
    DataType dtype;
    bool is_tensor = true;
    // A size or stride that is a symbol not met before takes the argument's value. Any other is
    // checked against it. An axis of one element, or of an empty tensor, has any stride.
    std::vector<Expr> sizes;
    std::vector<Expr> strides;
    // A tensor's address modulo 16, or an integer scalar's value.
    std::optional<Expr> symbol;
  };

  struct Output {
    std::string name;
    DataType dtype;
    std::vector<Expr> sizes;
    std::vector<Expr> strides;
    // The input whose memory receives this output. Other outputs are allocated, 16-byte aligned.
    std::optional<size_t> updates;
  };

  // What the graph demands of its extents, such as that two operands agree.
  struct Requirement {
    Expr left;
    Expr right;
    bool is_equality;  // else left <= right
    std::string what;  // "axis 1 of T0 and of T1, which add joins, must be equal"
  };

  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Requirement> requirements;
  // Quotients and remainders of sizes, whose divisors may turn out to be zero.
  std::vector<Expr> divisions;
  std::vector<size_t> overwritten;  // the inputs that external steps write
  std::vector<size_t> scattered;    // the inputs of which scatters write some elements
  // The values of the parallelDim symbols that the schedule uses.
  Bindings launch_extents;

  // Those too that an output updates.
  std::vector<size_t> changedInputs() const;
};

// Checks the arguments' count, kinds, types, ranks, sizes, strides and overlap, and gives each
// symbol its value. An error names the argument and both values.
Bindings bindArguments(const Signature& signature, const Arguments& arguments);

// The same for contiguous, aligned tensors of these sizes. An integer scalar is given as {value},
// any other scalar as {}.
Bindings bindSizes(const Signature& signature, const std::vector<Shape>& sizes);

Shape evaluate(const std::vector<Expr>& exprs, const Bindings& bindings);

}  // namespace fusewright
