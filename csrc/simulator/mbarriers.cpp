#include "simulator/mbarriers.h"

#include "simulator/simulator.h"

namespace fusewright::sim {

bool tryOnMbarrier(Launch& launch, Memory& arena, const MbarrierStep& step, int64_t byte,
                   int64_t number) {
  using enum MbarrierStep::Action;
  InFlight::Mbarrier& mbarrier = arena.in_flight.mbarriers[byte];
  const auto require = [&](bool holds, const char* why) {
    if (!holds)
      throw SimulatorError(SimulatorError::Kind::Deadlock,
                           str("in ", launch.describe(*step.stmt), ", ", why));
  };
  if (step.action == SetUp) {
    require(mbarrier.expected == 0, "the mbarrier is live, and must be invalidated first");
    mbarrier = {.expected = number};
  } else if (step.action == Invalidate) {
    require(mbarrier.expected > 0 && mbarrier.arrived == 0,
            "the mbarrier is not set up, or no thread has waited for its last phase");
    mbarrier = {};
  } else if (step.action != Wait) {
    mbarrier.arrived += number;
    require(mbarrier.arrived <= mbarrier.expected,
            "the mbarrier is not set up, or no thread has waited for its last phase");
    launch.clock.release(mbarrier.released, /*by_all_threads=*/step.action == Arrive);
  } else if (number == mbarrier.phase % 2) {  // the other parity's phase is over
    if (mbarrier.expected == 0 || mbarrier.arrived < mbarrier.expected) {
      require(!launch.kernel.roles.empty(), "the phase would never end");
      return false;
    }
    arena.completeForAll(mbarrier.writes);
    launch.clock.acquire(mbarrier.released);
    mbarrier = {.expected = mbarrier.expected, .phase = mbarrier.phase + 1};
  }
  return true;
}

}  // namespace fusewright::sim
