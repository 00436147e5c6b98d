// Expands the tensors that a kernel is to produce into its stages.
#pragma once

#include <functional>
#include <optional>

#include "scheduler/stage/bound_fusion.h"
#include "scheduler/stage/stage.h"

namespace fusewright {

// An iteration space, and the tensors to be computed in it.
struct Group {
  struct Member {
    const TensorView* tensor;
    bool per_element;  // it spans the whole space in row-major order, or else the rows
    std::vector<size_t> order = {};  // of its axes in the space, if they are permuted
    bool per_column = false;         // in the place of the rows, it spans the reduced axes
    bool is_provisional = false;
    bool is_leading = false;  // it spans only the start of each row, of a sort
  };

  std::vector<Expr> extents;
  std::vector<bool> reduced;
  std::vector<const Operation*> reductions;  // and scans and sorts, along the reduced axis
  std::vector<Member> stored;
  const Operation* product = nullptr;               // a matrix product that spans the space
  std::vector<const Operation*> column_reductions;  // over the axes that are not `reduced`

  bool runsAlongRows() const { return std::ranges::any_of(reductions, &Operation::runsAlongAxis); }
};

// How the partitioner wants a tensor to be obtained.
enum class Provision : uint8_t { Compute, Load, Impossible };
using Provide = std::function<Provision(const TensorView*)>;

struct BuiltKernel {
  SharedGraph graph;
  // The tensors that it computes once for each of their elements, and so could store.
  std::vector<Group::Member> storable;
};

// Empty if a value would need a reduction of this group at another row, or is Impossible.
std::optional<BuiltKernel> buildKernel(const BoundFusion& bound, const Group& group,
                                       const Provide& provide);

// The sizes that are not the constant 1.
std::vector<Expr> withoutOnes(std::vector<Expr> sizes);

// Whether the tensor's elements can be stored from that part of the space.
bool fits(const BoundFusion& bound, const Group& group, const Group::Member& member);

}  // namespace fusewright
