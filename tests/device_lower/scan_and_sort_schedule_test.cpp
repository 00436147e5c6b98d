// Scans and sorts, scheduled by hand.

#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using ScanSchedules = ScheduleTest;
using SortSchedules = ScheduleTest;

TEST_F(ScanSchedules, AWarpNeedsNoSharedMemory) {
  TensorView* total = cumsum(input({3, 100}), 1);
  for (TensorView* each : {total, output(neg(total))})
    bindAxes(each->split(1, 4)->split(1, 32), {BIDx, Serial, TIDx});
  EXPECT_EQ(run().shared_bytes, 0);
}

TEST_F(ScanSchedules, WarpsMeetInPlannedScratch) {
  TensorView* total = cumsum(symbolicInput({3, 1001}), 1);
  for (TensorView* each : {total, output(neg(total))})
    bindAxes(each->split(1, 2)->split(1, 96), {BIDx, Serial, TIDx});
  total->inlineAt(2);
  EXPECT_GT(run().shared_bytes, 0);
  rerun({Tensor::random({2, 5})});
}

TEST_F(ScanSchedules, BlocksShareARow) {
  TensorView* total = cumsum(input({1000}), 0);
  for (TensorView* each : {total, output(neg(total))})
    bindAxes(each->split(0, 64)->split(0, 3), {Serial, BIDx, TIDx});
  total->inlineAt(1);
  run();
  EXPECT_THAT(emitCuda(kernel).text, HasSubstr("gridArrive"));
}

TEST_F(ScanSchedules, RefusesAMergedAxis) {
  TensorView* total = cumsum(input({3, 8}), 1)->merge(0);
  output(neg(total));
  EXPECT_THAT(refusal(), HasSubstr("is merged with another; only split it"));
}

TEST_F(SortSchedules, SpansWarps) {
  TensorView* sorted = sort(input({3, 250}), 1, {.with_indices = false}).values;
  TensorView* result = output(sorted);
  bindAxes(result->split(1, 64), {BIDx, Serial, TIDx});
  transformAllLike(result);
  parallelizeAllLike(result);
  EXPECT_GT(run().shared_bytes, 0);
}

TEST_F(SortSchedules, RefusesThreadsThatAreNoPowerOfTwo) {
  TensorView* result = output(sort(input({96}), 0, {.with_indices = false}).values);
  bindAxes(result, {TIDx});
  parallelizeAllLike(result);
  EXPECT_THAT(refusal(), HasSubstr("of a constant power of two"));
}

}  // namespace
}  // namespace fusewright::test
