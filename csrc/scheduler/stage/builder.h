// Expands the tensors that a kernel is to produce into its stages.
#pragma once

#include <functional>
#include <optional>

#include "scheduler/stage/group.h"
#include "scheduler/stage/stage.h"

namespace fusewright {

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

}  // namespace fusewright
