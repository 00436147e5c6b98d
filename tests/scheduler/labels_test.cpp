// The user's labels reach the kernels that the scheduler writes.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using AutomaticLabels = ScheduleTest;

TEST_F(AutomaticLabels, NameLoadsResultsAndScratch) {
  TensorView* x = input({300, 4096})->setLabel("scores");
  output(div(x, unsqueeze(sum(x, {1})->setLabel("total"), 1))->setLabel("shares"));
  const ExecutionPlan plan = FusionExecutorCache(fusion).planFor(arguments, Target::named("h100"));
  const kir::Kernel& written = *plan.steps.at(0).kernel;
  const MemoryPlan memory = memoryPlanAt(written, bindSteps(plan, arguments)[0]);
  EXPECT_THAT(toString(memory),
              mentions({"\"scores\"", "\"shares\"", "_partials 'total' is written"}));
  EXPECT_THAT(emitCuda(written).text, HasSubstr("// scores"));
  EXPECT_TRUE(changesForPeak(memory).empty());
}

}  // namespace
}  // namespace fusewright::test
