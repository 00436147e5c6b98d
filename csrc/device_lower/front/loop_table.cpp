#include "device_lower/front/loop_table.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace fusewright {

LoopTable::LoopTable(const LoopNests& nests, const LaunchParams& given, const Target& target,
                     Assumptions& assumptions)
    : nests_(nests) {
  size_t serial_count = 0;
  for (const Operation* operation : nests.operations()) {
    for (const auto& [id, axis] : nests.placementOf(operation).levels) {
      auto [extent, type, step] = nests.loop(id);
      if (step) loops_.emplace(nests.representative(id), kir::For{*step, extent, type});
      if (axis == nullptr || loops_.contains(nests.representative(id))) continue;
      if ((type == ParallelType::Unroll || isTile(type) || isVector(type)) &&
          !extent.asConstant()) {
        const TensorView* tensor = operation->outputs[0];
        const std::optional<int64_t> fixed =
            assumptions.fix(extent, "unroll a loop of " + tensor->name());
        if (!fixed) {
          throw ScheduleError(str(describe(tensor), ": ", describeAxis(*operation, axis),
                                  " needs a constant extent for ", type,
                                  "; split it by a constant, or lower with example arguments"));
        }
        extent = *fixed;
      }
      const Expr index = isLaunch(type) ? kir::launchIndex(type)
                                        : Expr::symbol(str("i", serial_count++), Expr::Role::Index);
      loops_.emplace(nests.representative(id), kir::For{index, extent, type});
    }
  }
  sizeLaunch(given, target, assumptions);
}

Expr LoopTable::extentOf(const LoopNests::Placement& placement,
                         const LoopNests::Level& level) const {
  const kir::For& emitted = loop(level.loop);
  return isLaunch(emitted.type) ? placement.forms.extent(level.axis) : emitted.extent;
}

void LoopTable::sizeLaunch(const LaunchParams& given, const Target& target,
                           Assumptions& assumptions) {
  bool reduces_across_x = false;
  for (const ParallelType type : kLaunchTypes) {
    std::vector<Expr> extents;
    int64_t multiple = 1;
    for (const Operation* operation : nests_.operations()) {
      const LoopNests::Level* level = nests_.levelBoundTo(operation, type);
      if (level == nullptr) continue;
      reduces_across_x |= type == ParallelType::TIDx && level->axis->isReduction();
      const Expr extent = extentOf(nests_.placementOf(operation), *level);
      if (std::ranges::count(extents, extent) == 0) extents.push_back(extent);
      if (type == ParallelType::TIDx) multiple = std::lcm(multiple, level->axis->threadMultiple());
      if (!given[type] ||
          assumptions.demand(
              atMost(substitute(extent, {{parallelDim(type), *given[type]}}), *given[type]),
              str("launch over ", type)))
        continue;
      throw ScheduleError(
          str(describe(operation->outputs[0]), ": ", describeAxis(*operation, level->axis),
              " is longer than the ", *given[type], " that LaunchParams gives ", type,
              "; split it by parallelDim(", type, "), or leave that dimension at -1"));
    }
    if (given[type] && !extents.empty()) extents = {*given[type]};
    Expr& dim = launch_[type];
    dim = extents.empty() ? 1 : extents[0];
    for (const Expr& extent : extents) dim = maxOf(dim, extent);
    // An empty axis still gets a thread, which its guard keeps idle.
    const Expr at_least_one = maxOf(dim, 1);
    const bool has_constant =
        std::ranges::any_of(extents, [](const Expr& each) { return each.asConstant() > 0; });
    if (!has_constant && at_least_one != dim &&
        !assumptions.demand(atMost(1, dim), str("launch over ", type)))
      dim = at_least_one;
    dim = roundUp(dim, multiple);
  }
  // Shuffles need rows that fill warps, or that tile them.
  Expr& x = launch_[ParallelType::TIDx];
  const Expr rows = launch_[ParallelType::TIDy] * launch_[ParallelType::TIDz];
  const bool tiles_warps =
      x.asConstant() && floorMod(kWarpSize, x) == 0 && floorMod(x * rows, kWarpSize) == 0;
  if (!reduces_across_x || x == 1 || tiles_warps || given[ParallelType::TIDx]) return;
  const Expr padded = roundUp(x, kWarpSize);
  if (padded != x && (rows == 1 || assumptions.ask(atMost(padded * rows, target.threads_per_block),
                                                   "pad rows to whole warps")))
    x = padded;
}

}  // namespace fusewright
