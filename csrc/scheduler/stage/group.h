// What a kernel is to produce, before it is expanded into stages.
#pragma once

#include <algorithm>
#include <vector>

#include "scheduler/stage/bound_fusion.h"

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

// The operation alone, in its own space.
Group groupOf(const BoundFusion& bound, const Operation& operation);

// The specialized extents of the operation's root axes.
std::vector<Expr> spaceOf(const BoundFusion& bound, const Operation& operation);

// From the order of the tensor's axes to their order in the space.
std::vector<Expr> inSpaceOrder(const std::vector<Expr>& by_axis, const Group::Member& member);

// Whether the member's part of the space has that axis.
bool spans(const Group& group, const Group::Member& member, size_t axis);
// Of the axes that it spans.
std::vector<Expr> extentsOf(const Group& group, const Group::Member& member);

// The sizes that are not the constant 1.
std::vector<Expr> withoutOnes(std::vector<Expr> sizes);

// Whether the tensor's elements can be stored from that part of the space.
bool fits(const BoundFusion& bound, const Group& group, const Group::Member& member);

// For a member that fits: one for each axis of the space, and 0 for those that it does not span.
std::vector<Expr> storeStrides(const BoundFusion& bound, const Group& group,
                               const Group::Member& member);

}  // namespace fusewright
