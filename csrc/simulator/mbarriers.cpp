#include "simulator/mbarriers.h"

#include "simulator/simulator.h"

namespace fusewright::sim {
namespace {

constexpr const char* kMissesPhase =
    "nothing orders the wait for a phase ahead of the next phase's arrivals, so a thread that is "
    "late would miss it and wait forever";

}  // namespace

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
  } else if (step.action == Arrive) {
    mbarrier.arrived += number;
    require(mbarrier.arrived <= mbarrier.expected,
            "the mbarrier is not set up, or no thread has waited for its last phase");
    require(launch.clock.precedes(mbarrier.last_wait), kMissesPhase);
    launch.clock.release(mbarrier.released);
  } else if (number != mbarrier.phase % 2) {  // the other parity's phase is over
    require(mbarrier.arrived == 0, kMissesPhase);
    mbarrier.last_wait = launch.clock.now();
  } else {
    if (mbarrier.expected == 0 || mbarrier.arrived < mbarrier.expected) {
      require(!launch.kernel.roles.empty(), "the phase would never end");
      return false;
    }
    arena.completeForAll(mbarrier.writes);
    launch.clock.acquire(mbarrier.released);
    mbarrier = {.expected = mbarrier.expected,
                .phase = mbarrier.phase + 1,
                .last_wait = launch.clock.now()};
  }
  return true;
}

}  // namespace fusewright::sim
