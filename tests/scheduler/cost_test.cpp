// The cost function, on work that is written out by hand.

#include "scheduler/strategy/cost.h"

#include <gtest/gtest.h>

#include "machine/machine.h"

namespace fusewright::test {
namespace {

class Cost : public ::testing::Test {
 protected:
  // Without the launch.
  double timeOf(const Work& work) const { return estimateTime(work, target) - rates.launch; }

  Target target = Target::named("h100");
  Rates rates = machineOf(target).rates;
  Work copy{.blocks = 21'120, .threads = 128, .registers = 32, .bytes = 3e8};
  Work tiles{.blocks = 132,
             .threads = 256,
             .registers = 128,
             .shared_bytes = 200'000,
             .is_pipelined = true,
             .multiply_adds = 100 * rates.group_mma,
             .uses_group_mma = true};
};

TEST_F(Cost, NothingTakesALaunchAndItsWaits) {
  EXPECT_DOUBLE_EQ(timeOf({.blocks = 0}), 0);
  EXPECT_DOUBLE_EQ(timeOf({.waits = 3}), 3);
}

TEST_F(Cost, ACopyRunsNearTheCardsBandwidth) {
  EXPECT_NEAR(timeOf(copy), 101, 1);
  EXPECT_NEAR(estimateTime(copy, Target::named("h200")) - rates.launch, 100 * 3 / 4.2, 3);
}

TEST_F(Cost, FewBlocksOrManyRoundTripsCannotUseTheBandwidth) {
  Work few = copy;
  few.blocks = 4;
  EXPECT_NEAR(timeOf(few), 3e8 / 4 / rates.peak_bytes, 1);
  copy.round_trips = 1000;
  const double with_all_threads = timeOf(copy);
  EXPECT_NEAR(with_all_threads, 10 * 1000 * rates.round_trip, 1);  // ten waves
  copy.shared_bytes = 50'000;  // four blocks in place of sixteen
  EXPECT_NEAR(timeOf(copy), 4 * with_all_threads, 1);
}

TEST_F(Cost, ReadingAgainIsCheapWhileTheRowsInFlightFitTheCache) {
  copy.repeated_bytes = 3e8;
  copy.reread_set = 1.2e8;
  EXPECT_LT(timeOf(copy), 110);
  copy.blocks = 2112;  // all at once
  EXPECT_GT(timeOf(copy), 185);
}

TEST_F(Cost, InstructionsHideBehindMemoryUntilTheyComeNearItsTime) {
  copy.instructions = 20 * rates.streaming_instructions * 132;
  EXPECT_LT(timeOf(copy), 103);
  copy.instructions *= 5;
  EXPECT_NEAR(timeOf(copy), 127, 2);
}

TEST_F(Cost, ShortPiecesAndPartsOfSectorsCostMoreThanTheirBytes) {
  Work in_pieces = copy;
  in_pieces.written_bursts = 3e8 / 32;
  EXPECT_GT(timeOf(in_pieces), 150);
  copy.cache_writes = 3e8;
  EXPECT_GT(timeOf(copy), 200);
}

TEST_F(Cost, OneTileTooManyTakesAWholeWave) {
  EXPECT_NEAR(timeOf(tiles), 100 + rates.fill_and_drain, 1e-9);
  tiles.blocks = 133;
  EXPECT_NEAR(timeOf(tiles), 200 + rates.fill_and_drain, 1e-9);
}

TEST_F(Cost, OnlyAnotherBlockHidesTheLatencyOfAMainLoop) {
  tiles.blocks = 264;
  tiles.main_loop_latency = 150;
  EXPECT_NEAR(timeOf(tiles), 300 + rates.fill_and_drain, 1e-9);
  tiles.shared_bytes = 100'000;
  EXPECT_NEAR(timeOf(tiles), 200 + rates.fill_and_drain, 1e-9);
}

}  // namespace
}  // namespace fusewright::test
