// Dependent launches: what a kernel does before it waits for the one before it.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class EarlyStart : public AutomaticTest {
 protected:
  // x + w in steps of 64, with the load of x ahead of that of w.
  void defineSum(int64_t steps) {
    TensorView* x = set(randomInput({steps, 64}));
    TensorView* w = set(randomInput({steps, 64})->setLabel("w"));
    TensorView* y = add(x, w);
    fusion.addOutput(y);
    y->axis(1)->parallelize(ParallelType::TIDx);
    parallelizeAllLike(y);
    for (TensorView* load : {x, w}) load->inlineAt(1);
  }

  static std::vector<std::string> eventsOf(const kir::Kernel& kernel) {
    std::vector<std::string> events;
    kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
      if (stmt.as<kir::AwaitPredecessor>() != nullptr) events.emplace_back("wait");
      for (const kir::Effect& effect : kir::effectsOf(stmt)) {
        if (const auto& input = kernel.buffers[effect.access.buffer].input)
          events.push_back(str("load ", *input));
      }
    });
    return events;
  }

  static void dropWaits(kir::Kernel& kernel) {
    kir::forEachBody(kernel.body, [](kir::Body& body) {
      std::erase_if(body, [](const kir::Stmt& each) { return each.as<kir::AwaitPredecessor>(); });
    });
  }

  static std::vector<bool> overlapsOf(const ExecutionPlan& plan) {
    std::vector<bool> overlaps;
    overlaps.reserve(plan.steps.size());
    for (const ExecutionPlan::Step& step : plan.steps) overlaps.push_back(step.overlaps_previous);
    return overlaps;
  }

  const LowerOptions settled{.settled_inputs = std::vector<size_t>{1}};
};

TEST_F(EarlyStart, ASettledInputIsLoadedBeforeTheWait) {
  defineSum(3);
  const kir::Kernel kernel = lower(fusion, settled);
  EXPECT_THAT(eventsOf(kernel), ElementsAre("load 1", "wait", "load 0", "wait"));
  EXPECT_EQ(simulate(kernel, arguments)[0].get(130),
            simulate(lower(fusion), arguments)[0].get(130));
  compileCuda(emitCuda(kernel).text, 90);
}

TEST_F(EarlyStart, TheSimulatorObjectsToAnEarlyRead) {
  defineSum(3);
  kir::Kernel kernel = lower(fusion, settled);
  for (kir::Buffer& buffer : kernel.buffers) buffer.is_settled = false;
  EXPECT_THAT(errorOf([&] { simulate(kernel, arguments); }),
              HasSubstr("'w' before it has waited for the kernel before"));
}

TEST_F(EarlyStart, TheSimulatorObjectsToAnEarlyWrite) {
  defineSum(3);
  kir::Kernel kernel = lower(fusion, {.settled_inputs = std::vector<size_t>{0, 1}});
  dropWaits(kernel);
  EXPECT_THAT(errorOf([&] { simulate(kernel, arguments); }), HasSubstr("before it has waited"));
}

TEST_F(EarlyStart, AKernelThatDoesNothingStillWaits) {
  defineSum(0);
  kir::Kernel kernel = lower(fusion, settled);
  simulate(kernel, arguments);
  dropWaits(kernel);
  EXPECT_THAT(errorOf([&] { simulate(kernel, arguments); }), HasSubstr("no thread waits"));
}

TEST_F(EarlyStart, BadOptionsAreRefused) {
  defineSum(3);
  EXPECT_THAT(errorOf([&] { lower(fusion, {.settled_inputs = std::vector<size_t>{9}}); }),
              HasSubstr("input 9"));
  LowerOptions older = settled;
  older.target = Target::named("a100");
  EXPECT_THAT(errorOf([&] { lower(fusion, older); }), HasSubstr("needs sm_90"));
}

TEST_F(EarlyStart, AnInputThatThePlanOverwritesIsNotSettled) {
  TensorView* counts = randomInput({64})->setLabel("counts");
  TensorView* weight = randomInput({64})->setLabel("weight");
  TensorView* first = neg(counts);
  fusion.cutAfter(first);
  fusion.aliasOutputToInput(mul(add(flip(first, {0}), counts), weight), counts);
  const ExecutionPlan plan = cacheFor({}).planFor(arguments, Target::named("h100"));
  ASSERT_THAT(overlapsOf(plan), ElementsAre(false, true));
  std::vector<std::string> labels;
  for (const kir::Buffer& buffer : plan.steps[1].kernel->buffers) {
    if (buffer.is_settled) labels.push_back(buffer.label);
  }
  EXPECT_THAT(labels, ElementsAre("weight"));
}

TEST_F(EarlyStart, ALoneKernelIsLaunchedAsUsual) {
  const ExecutionPlan plan =
      cacheFor({neg(randomInput({64}))}).planFor(arguments, Target::named("h100"));
  EXPECT_FALSE(plan.steps.at(0).kernel->starts_early);
}

}  // namespace
}  // namespace fusewright::test
