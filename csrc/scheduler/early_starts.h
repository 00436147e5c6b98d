// Chooses the kernels of a plan that start while the one before them ends.
#pragma once

#include <unordered_set>

#include "scheduler/kernel_cache.h"

namespace fusewright {

class EarlyStarts {
 public:
  EarlyStarts(const BoundFusion& bound, const Target& target);

  // Null unless the kernel should be able to, which also lets the next one start early.
  IsSettled decide(const Candidate& candidate, bool follows_kernel, bool is_last) const;
  // For one that is able to. Null if it had better not.
  const char* reasonToOverlap(const Candidate& candidate) const;

 private:
  // Whether it is an input that no step changes.
  bool isSettled(const TensorView* tensor) const;
  double settledBytes(const Candidate& candidate) const;
  bool isBrief(const Candidate& candidate) const;

  const BoundFusion& bound_;
  const Target& target_;
  std::unordered_set<const TensorView*> overwritten_;
};

}  // namespace fusewright
