#include "ir/launch_params.h"

#include "base/error.h"

namespace fusewright {
namespace {

void requireLaunchType(ParallelType type) {
  FW_CHECK(isLaunch(type), type, " is not a dimension of the launch; use BIDx to TIDz");
}

}  // namespace

LaunchParams::LaunchParams(int64_t blocks_x, int64_t blocks_y, int64_t blocks_z, int64_t threads_x,
                           int64_t threads_y, int64_t threads_z) {
  const PerLaunchType<int64_t> given = {
      {blocks_x, blocks_y, blocks_z, threads_x, threads_y, threads_z}};
  for (const ParallelType type : kLaunchTypes) bind(given[type], type);
}

LaunchParams& LaunchParams::bind(int64_t extent, ParallelType type) {
  requireLaunchType(type);
  FW_CHECK(extent >= 1 || extent == kUnset, "LaunchParams: ", type, " has extent ", extent,
           "; use at least 1, or -1 to leave it to the schedule");
  extents_[type] = extent == kUnset ? std::nullopt : std::optional(extent);
  return *this;
}

std::optional<int64_t> LaunchParams::operator[](ParallelType type) const {
  requireLaunchType(type);
  return extents_[type];
}

Expr parallelDim(ParallelType type) {
  requireLaunchType(type);
  return Expr::symbol(str(type, "_extent"), Expr::Role::Size);
}

}  // namespace fusewright
