// Which tensors pass through global memory, and which kernel could store each. The partitioner adds
// to both as it places operations.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "scheduler/partition/boundaries.h"
#include "scheduler/partition/find_chains.h"
#include "scheduler/stage/builder.h"

namespace fusewright {

class StoredValues {
 public:
  struct Home {
    size_t kernel;
    bool per_element;
  };

  // It starts with what the boundaries, chains, products, scatters and external steps need in
  // memory, and without `fuse_always` also with what it pays to store. Keeps references.
  StoredValues(const BoundFusion& bound, Boundaries boundaries, const Chains& chains,
               const Target& target, bool fuse_always);

  const std::unordered_set<const TensorView*>& outputs() const { return outputs_; }
  bool isStored(const TensorView* tensor) const {
    return tensor->isGiven() || outputs_.contains(tensor) || why_stored.contains(tensor);
  }
  // Whether writing and reading it beats computing it again from what is stored. The first answer
  // stands, though more may be stored later.
  bool isWorthStoring(const TensorView* tensor);
  void markWorthStoring(const TensorView* tensor) { worth_storing_[tensor] = true; }

  // How kernel number `kernel` gets the tensor. With `may_store_more`, it also loads what an
  // earlier kernel does not store yet, but is worth storing.
  Provision provide(const TensorView* tensor, size_t kernel, bool may_store_more);
  // Expands the group as kernel number `kernel`.
  std::optional<BuiltKernel> build(const Group& group, size_t kernel, bool may_store_more = true);

  Boundaries why_stored;
  std::unordered_map<const TensorView*, Home> homes;  // the first kernel that could store it

 private:
  void markRoundedProducts(const std::vector<Operation*>& operations);

  const BoundFusion& bound_;
  const Target& target_;
  Boundaries boundaries_;
  std::unordered_set<const TensorView*> outputs_;
  std::unordered_map<const TensorView*, bool> worth_storing_;
};

}  // namespace fusewright
