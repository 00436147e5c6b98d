// Launch dimensions that the user chooses, rather than leaving them to the schedule.
#pragma once

#include <optional>

#include "base/parallel_type.h"
#include "symbolic/expr.h"

namespace fusewright {

// A dimension may exceed the axes that are bound to it, whose extra threads or blocks stay idle.
// One that no axis is bound to stays 1.
class LaunchParams {
 public:
  static constexpr int64_t kUnset = -1;

  LaunchParams() = default;
  LaunchParams(int64_t blocks_x, int64_t blocks_y, int64_t blocks_z, int64_t threads_x,
               int64_t threads_y, int64_t threads_z);

  LaunchParams& bind(int64_t extent, ParallelType type);
  std::optional<int64_t> operator[](ParallelType type) const;
  bool operator==(const LaunchParams& other) const {
    return extents_.values == other.extents_.values;
  }

 private:
  PerLaunchType<std::optional<int64_t>> extents_;
};

// Stands for the extent that LaunchParams will give a dimension, as in split(0, parallelDim(TIDx)).
Expr parallelDim(ParallelType type);

}  // namespace fusewright
