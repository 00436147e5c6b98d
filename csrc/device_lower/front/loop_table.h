// Gives each loop of the nests its index and final extent, and sizes the launch.
#pragma once

#include <unordered_map>

#include "ir/loop_nests.h"
#include "kernel_ir/statement.h"
#include "machine/target.h"
#include "symbolic/assumptions.h"

namespace fusewright {

class LoopTable {
 public:
  LoopTable(const LoopNests& nests, const LaunchParams& given, const Target& target,
            Assumptions& assumptions);

  // With an empty body.
  const kir::For& loop(LoopNests::LoopId id) const { return loops_.at(nests_.representative(id)); }
  // The extent of an operation's own axis, which under threads or blocks need not be the loop's.
  Expr extentOf(const LoopNests::Placement& placement, const LoopNests::Level& level) const;
  const PerLaunchType<Expr>& launch() const { return launch_; }

 private:
  void sizeLaunch(const LaunchParams& given, const Target& target, Assumptions& assumptions);

  const LoopNests& nests_;
  std::unordered_map<LoopNests::LoopId, kir::For> loops_;
  PerLaunchType<Expr> launch_;
};

}  // namespace fusewright
