// The cost function picks most candidates only for large tensors. Here each kind runs on small
// ones.

#include <gmock/gmock.h>

#include "codegen/cuda.h"
#include "scheduler/any_candidate.h"
#include "scheduler/shaped_programs.h"

namespace fusewright::test {
namespace {

// With few SMs, small tensors get the candidates that share rows among blocks.
Target smallGpu() {
  Target target = Target::named("h100");
  target.sm_count = 8;
  return target;
}

std::set<std::string> namesFor(const ShapedProgram& program) {
  return namesOffered(program.fusion, program.randomArguments(), smallGpu());
}

class EveryCandidate : public ::testing::TestWithParam<int> {};

// FUSEWRIGHT_TEST_SEEDS raises the number of shapes.
TEST_P(EveryCandidate, GivesTheReferencesValues) {
  const char* asked = std::getenv("FUSEWRIGHT_TEST_SEEDS");
  const int seeds = asked != nullptr ? std::stoi(asked) : 6;
  for (int seed = 0; seed < seeds; ++seed) {
    const ShapedProgram program(GetParam(), seed, 4000, /*is_symbolic=*/seed % 2 == 1);
    for (const std::string& name : namesFor(program)) {
      SCOPED_TRACE(program.describe() + ", as " + name);
      const ForcedRun run =
          runAs(name, program.fusion, program.randomArguments(), smallGpu(), seed);
      EXPECT_NO_THROW(testValidate(program.fusion, run.outputs, program.randomArguments()))
          << run.explanation;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kinds, EveryCandidate, ::testing::Range(0, ShapedProgram::kAllKinds));

TEST(Tiles, OfAnyWidthAreCopiedWithNoBarrierBetweenTheSteps) {
  for (const int64_t width : {7, 12, 14, 77, 96}) {
    Fusion fusion;
    const FusionGuard guard(&fusion);
    const Shape sizes = {20'000, 77, width};
    TensorView* x = makeContigConcreteTensor(sizes, DataType::BFloat16);
    fusion.addInput(x);
    TensorView* turned = transpose(x, 1, 2);
    fusion.addOutput(cat({turned, neg(turned)}, 1));
    const ExecutionPlan plan = FusionExecutorCache(fusion).planFor(
        {Tensor::empty(sizes, DataType::BFloat16)}, Target::named("h100"));
    EXPECT_THAT(emitCuda(*plan.steps[0].kernel).text,
                ::testing::Not(::testing::HasSubstr("in the next iteration")))
        << plan.explanation;
  }
}

// Such a reduction leaves the kernel without rows, and must not take in those that a schedule adds.
TEST(EveryCandidateKind, ReducesAnAxisOfOneElementAlone) {
  for (const bool then_rows : {false, true}) {
    for (const Shape& sizes : {Shape{98, 127, 7, 1}, {3, 1024, 4, 1}}) {
      Fusion fusion;
      const FusionGuard guard(&fusion);
      const Shape narrow = {1, 1, sizes[2], 1};
      TensorView* x = makeContigConcreteTensor(sizes);
      TensorView* v = makeContigConcreteTensor(narrow);
      fusion.addInput(x);
      fusion.addInput(v);
      TensorView* same = sum(mul(x, v), {3});
      fusion.addOutput(then_rows ? sum(same, {1}) : same);
      const Arguments arguments = {Tensor::random(sizes), Tensor::random(narrow)};
      for (const std::string& name : namesOffered(fusion, arguments, smallGpu())) {
        const ForcedRun run = runAs(name, fusion, arguments, smallGpu());
        EXPECT_NO_THROW(testValidate(fusion, run.outputs, arguments)) << run.explanation;
      }
    }
  }
}

TEST(EveryCandidateKind, IsAmongThoseThatRun) {
  std::set<std::string> names;
  for (int kind = 0; kind < ShapedProgram::kKinds; ++kind) {
    for (int seed = 0; seed < 6; ++seed)
      names.merge(namesFor(ShapedProgram(kind, seed, 4000, seed % 2 == 1)));
  }
  EXPECT_THAT(names,
              ::testing::IsSupersetOf(
                  {"pointwise", "pointwise, down columns", "transpose", "rows in tiles",
                   "inner reduction, across a cluster", "outer reduction, across a cluster",
                   "outer reduction, first of two steps", "inner reduction, first of two steps",
                   "rows in tiles, first of two steps",
                   "outer normalization, row in shared memory, across a cluster"}));
}

}  // namespace
}  // namespace fusewright::test
