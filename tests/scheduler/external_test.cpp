// How a plan is laid around work that the caller does.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ExternalSteps : public AutomaticTest {
 protected:
  static TensorView* call(size_t id, TensorView* x) {
    return external("outside", id, {x}, {{x->dtype(), x->sizes(), rowMajorStrides(x->sizes())}})[0];
  }

  ExecutionPlan plan() { return FusionExecutorCache(fusion).plan(arguments); }

  std::vector<std::string> schedulers() {
    std::vector<std::string> names;
    for (const ExecutionPlan::Step& step : plan().steps) names.push_back(step.scheduler);
    return names;
  }
};

TEST_F(ExternalSteps, KernelsThatShareAnInputStayOnTheirSides) {
  TensorView* x = counting({4, 6});
  fusion.addOutput(add(call(7, neg(x)), x));
  EXPECT_THAT(schedulers(), ElementsAre("pointwise", "external", "pointwise"));
  EXPECT_THAT(plan().steps[2].released, Contains(0));
}

TEST_F(ExternalSteps, NoKernelBeforeACallRecomputesFromItsResult) {
  TensorView* x = counting({4, 6});
  TensorView* half = counting({2, 6});
  fusion.addOutput(neg(half));
  TensorView* total = add(add(call(0, x), call(1, x)), call(2, x));
  fusion.addOutput(neg(total));
  fusion.addOutput(add(slice(total, {{0, 2}}), half));
  EXPECT_THAT(schedulers(), ElementsAre("pointwise", "external", "external", "external",
                                        "pointwise", "pointwise"));
}

TEST_F(ExternalSteps, AResultIsAnOutputWithoutACopy) {
  fusion.addOutput(call(0, counting({4, 6})));
  EXPECT_THAT(schedulers(), ElementsAre("external"));
}

TEST_F(ExternalSteps, AnUnusedCallRunsAndItsResultIsReleased) {
  call(0, counting({4}));
  const ExecutionPlan steps = plan();
  ASSERT_EQ(steps.steps.size(), 1);
  EXPECT_THAT(steps.steps[0].released, ElementsAre(0, 1));
}

TEST_F(ExternalSteps, AnInputArrivesInTheLayoutThatWasSet) {
  TensorView* y = neg(counting({4, 6}));
  fusion.setStrides(y, {1, y->size(0)});
  fusion.addOutput(call(0, y));
  const auto slot = std::get<ExecutionPlan::Slot>(plan().steps.at(1).inputs.at(0));
  EXPECT_THAT(slot.view.value_or(ExecutionPlan::View{}).strides, ElementsAre(1, 4));
}

TEST_F(ExternalSteps, AnInputIsOverwrittenOnlyAfterTheCallThatReadsIt) {
  TensorView* x = counting({4});
  fusion.aliasOutputToInput(neg(x), x);
  fusion.addOutput(call(0, x));
  EXPECT_THAT(schedulers(), ElementsAre("pointwise", "external", "pointwise"));
}

TEST_F(ExternalSteps, AnOverwrittenInputIsNotReleased) {
  TensorView* x = counting({4});
  TensorView* updated = add(x, counting({4}));
  fusion.aliasOutputToInput(updated, x);
  call(0, updated);
  ASSERT_THAT(schedulers(), ElementsAre("pointwise", "external"));
  EXPECT_THAT(plan().steps[0].released, ElementsAre(1));
}

TEST_F(ExternalSteps, AHandScheduleRefusesThem) {
  fusion.addOutput(neg(call(0, counting({4}))));
  EXPECT_THAT(errorOf([&] { lower(fusion); }), HasSubstr("cannot run the external step 'outside'"));
}

}  // namespace
}  // namespace fusewright::test
