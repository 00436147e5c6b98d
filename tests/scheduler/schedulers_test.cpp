// Which scheduler, and which rung of the ladder, each kind of graph gets on each architecture.

#include <set>

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;

class Schedulers : public AutomaticTest, public ::testing::WithParamInterface<const char*> {
 protected:
  // It has no data, since these tests only plan.
  TensorView* shaped(const Shape& sizes, DataType dtype = BFloat16) {
    return input(Tensor(nullptr, dtype, sizes, contiguousStrides(sizes)));
  }

  static Target target() { return Target::named(GetParam()); }

  ExecutionPlan planOf(TensorView* output) const {
    const FusionExecutorCache cache = cacheFor({output});
    return Planner(*cache.fusion(), {.target = target()})
        .plan(bindArguments(cache.fusion()->signature(), arguments));
  }

  static Bindings bindingsOf(const ExecutionPlan::Step& step) {
    Arguments inputs;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (const auto* slot = std::get_if<ExecutionPlan::Slot>(&step.inputs[i])) {
        const ExecutionPlan::View view = slot->view.value_or(ExecutionPlan::View{});
        const DataType dtype = step.kernel->signature.inputs[i].dtype;
        inputs.emplace_back(Tensor(nullptr, dtype, view.sizes, view.strides));
      } else {
        inputs.emplace_back(std::get<int64_t>(step.inputs[i]));
      }
    }
    return bindArguments(step.kernel->signature, inputs);
  }

  // It also checks that the target can launch each kernel.
  std::vector<std::string> schedulersOf(TensorView* output) const {
    std::vector<std::string> names;
    for (const ExecutionPlan::Step& step : planOf(output).steps) {
      EXPECT_NO_THROW(kir::launchConfig(*step.kernel, bindingsOf(step), target()));
      names.push_back(step.scheduler);
    }
    return names;
  }
};

INSTANTIATE_TEST_SUITE_P(Each, Schedulers, ::testing::Values("sm_80", "sm_86", "sm_89", "sm_90"),
                         [](const auto& info) { return std::string(info.param); });

TEST_P(Schedulers, MovementsFoldIntoOnePointwiseKernel) {
  TensorView* x = shaped({4096, 1024});
  EXPECT_THAT(schedulersOf(gelu(add(x, shaped({1024})))), ElementsAre("pointwise"));
  TensorView* turned = cat({neg(slice(x, {{}, {512}})), slice(x, {{}, {0, 512}})}, 1);
  EXPECT_THAT(schedulersOf(pad(flip(turned, {0}), {8, 8})), ElementsAre("pointwise"));
  EXPECT_THAT(schedulersOf(mul(embedding(x, shaped({999}, Int64)), 2)), ElementsAre("pointwise"));
}

TEST_P(Schedulers, AReductionFollowsMemoryOrder) {
  TensorView* x = shaped({16384, 8192});
  EXPECT_THAT(schedulersOf(sum(x, {1})), ElementsAre("inner reduction"));
  EXPECT_THAT(schedulersOf(sum(transpose(x), {0})), ElementsAre("inner reduction"));
  EXPECT_THAT(schedulersOf(sum(x, {0})), ElementsAre(StartsWith("outer reduction")));
  EXPECT_THAT(schedulersOf(sum(shaped({512, 64, 512}), {1})), ElementsAre("outer reduction"));
}

TEST_P(Schedulers, FewLongRowsAreSharedAmongBlocks) {
  EXPECT_THAT(schedulersOf(sum(shaped({16384, 8192}), {0, 1})),
              ElementsAre("inner reduction, across blocks"));
  EXPECT_THAT(schedulersOf(sum(shaped({1 << 20, 64}), {0})),
              ElementsAre("outer reduction, across blocks"));
  EXPECT_THAT(schedulersOf(softmax(shaped({2, 1 << 22}), 1)),
              ElementsAre(AllOf(StartsWith("inner normalization"), EndsWith("across blocks"))));
}

TEST_P(Schedulers, ARowGoesDownTheLadderAsItGrows) {
  const auto normOf = [&](int64_t width) {
    return schedulersOf(layerNorm(shaped({4096, width}), 1, nullptr, nullptr).output);
  };
  EXPECT_THAT(normOf(64), ElementsAre("inner normalization, row in registers"));
  EXPECT_THAT(normOf(8192), ElementsAre("inner normalization, row in registers"));
  EXPECT_THAT(normOf(1 << 20), ElementsAre("inner normalization, row read again"));
  if (target().hasClusters()) {
    for (const int64_t width : {49152, 81920, 1 << 17})
      EXPECT_THAT(normOf(width),
                  ElementsAre("inner normalization, row in shared memory, across a cluster"));
    return;
  }
  EXPECT_THAT(normOf(49152), ElementsAre("inner normalization, row in shared memory"));
  EXPECT_THAT(normOf(1 << 17), ElementsAre("inner normalization, row read again"));
  // 160 KB, which only the data-centre card has.
  EXPECT_THAT(normOf(81920),
              ElementsAre(target().architecture == 80 ? "inner normalization, row in shared memory"
                                                      : "inner normalization, row read again"));
}

TEST_P(Schedulers, WorkThatARowSharesIsDoneOnceARow) {
  TensorView* x = shaped({4096, 50257});
  TensorView* y = x;
  for (int i = 0; i < 6; ++i) y = add(y, shaped({4096, 1}, Float));
  // The other cards' memory is too slow for it to matter.
  if (target().architecture == 90) {
    EXPECT_THAT(schedulersOf(castOp(BFloat16, y)), ElementsAre("pointwise, a row at a time"));
  }
  EXPECT_THAT(schedulersOf(neg(x)), ElementsAre("pointwise"));
}

TEST_P(Schedulers, ADearTableIsComputedOnce) {
  EXPECT_THAT(schedulersOf(mul(shaped({256, 2048, 64}), cos(shaped({2048, 64})))),
              ElementsAre("pointwise", "pointwise"));
}

TEST_P(Schedulers, ALossReadsItsLogitsOnce) {
  TensorView* logits = castOp(Float, shaped({4096, 50257}));
  TensorView* classes = shaped({4096, 1}, Int64);
  EXPECT_THAT(schedulersOf(gather(logSoftmax(logits, 1), 1, classes)),
              ElementsAre("inner reduction"));
}

TEST_P(Schedulers, ANormsGradientsAreOneKernel) {
  const NormGradients gradients =
      layerNormBackward(shaped({16, 1024, 4096}), shaped({16, 1024, 4096}), 1,
                        shaped({16, 1024, 1}, Float), shaped({16, 1024, 1}, Float), shaped({4096}));
  fusion.addOutput(gradients.grad_weight);
  fusion.addOutput(sum(reshape(gradients.grad_input, {-1, gradients.grad_input->size(2)}), {0}));
  EXPECT_THAT(schedulersOf(gradients.grad_input),
              ElementsAre("inner and outer reduction, resident blocks"));
}

TEST_P(Schedulers, NormalizationsAlongOtherAxesAreOneKernel) {
  EXPECT_THAT(schedulersOf(softmax(shaped({64, 65536}), 0)),
              ElementsAre("outer normalization, row in registers"));
  TensorView* channels_last = permute(shaped({64, 28, 28, 256}), {0, 3, 1, 2});
  EXPECT_THAT(
      schedulersOf(permute(batchNorm(channels_last, nullptr, nullptr).output, {0, 2, 3, 1})),
      ElementsAre(StartsWith("outer normalization")));
  TensorView* image = shaped({16, 640, 16, 16});
  EXPECT_THAT(schedulersOf(silu(groupNorm(image, 32, shaped({640}), nullptr).output)),
              ElementsAre(StartsWith("inner normalization")));
}

TEST_P(Schedulers, TransposesAvoidBankConflicts) {
  for (const DataType dtype : {UInt8, BFloat16, Float, Double}) {
    for (const int64_t side : {2048, 2047}) {
      SCOPED_TRACE(toString(dtype) + ", side " + std::to_string(side));
      // An L4's memory is so slow that its cache has time to serve single elements.
      if (target().architecture == 89 && sizeOf(dtype) < 4 && side % 2 == 1) continue;
      const ExecutionPlan plan = planOf(transpose(shaped({side, side}, dtype)));
      ASSERT_EQ(plan.steps.size(), 1);
      EXPECT_EQ(plan.steps[0].scheduler, "transpose");
      const MemoryPlan memory = memoryPlanAt(*plan.steps[0].kernel, bindingsOf(plan.steps[0]));
      EXPECT_THAT(memory.shared_accesses, Not(IsEmpty()));
      for (const MemoryPlan::SharedAccess& access : memory.shared_accesses) {
        // Gaps are whole vectors of the copy, which is too coarse for doubles, and for the single
        // elements in which odd rows of a narrow type are stored.
        const int most = side % 2 == 1 && sizeOf(dtype) < 4 ? 4 : dtype == Double ? 2 : 1;
        EXPECT_LE(access.bank_conflict_ways, most) << (access.writes ? "write" : "read");
      }
    }
  }
}

TEST_P(Schedulers, TwoHundredRowCountsNeedAtMostThreeKernels) {
  const auto expectFewKernels = [&](TensorView* output, int64_t width) {
    const FusionExecutorCache cache = cacheFor({output});
    const Signature signature = cache.fusion()->signature();
    Planner planner(*cache.fusion(), {.target = target()});
    std::set<std::shared_ptr<const kir::Kernel>> kernels;
    for (int64_t i = 0; i < 200; ++i) {
      const int64_t rows = 1 + i * i;
      for (const auto& step : planner.plan(bindSizes(signature, {{rows, width}})).steps) {
        kernels.insert(step.kernel);
      }
    }
    EXPECT_LE(kernels.size(), 3) << output->definition()->name << " at width " << width;
  };
  TensorView* x = makeContigTensor(2, BFloat16);
  fusion.addInput(x);
  expectFewKernels(layerNorm(x, 1, nullptr, nullptr).output, 4096);
  expectFewKernels(softmax(x, 1), 32768);
  if (target().hasClusters()) expectFewKernels(softmax(x, 1), 131072);
  expectFewKernels(sum(x, {1}), 1000);
  expectFewKernels(tanh(x), 1001);
}

TEST_P(Schedulers, ANormCompilesWithNoSpill) {
  TensorView* x = shaped({16384, 4096});
  const ExecutionPlan plan = planOf(layerNorm(x, 1, shaped({4096}), shaped({4096})).output);
  const CudaSource source = emitCuda(*plan.steps.at(0).kernel);
  EXPECT_EQ(compileCuda(source.text, target().architecture).stack_bytes, 0);
}

}  // namespace
}  // namespace fusewright::test
