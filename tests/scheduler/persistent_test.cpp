// Recurrent cells as one resident kernel, and step by step where that cannot be.

#include <gmock/gmock.h>

#include "scheduler/recurrence_cells.h"

namespace fusewright::test {
namespace {

using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

// Its weights need many blocks at sizes that the simulator takes quickly.
LowerOptions smallGpu() {
  Target target = Target::named("a100");
  target.sm_count = 6;
  target.shared_bytes_per_block = 24 * 1024;
  return {.target = target};
}

double toleranceOf(DataType dtype) {
  return dtype == DataType::Double  ? 1e-13
         : dtype == DataType::Float ? 4e-6
         : dtype == DataType::Half  ? 6e-3
                                    : 5e-2;
}

void expectRight(FusionExecutorCache& cache, Cell cell, const Arguments& arguments,
                 bool simulate = false) {
  const std::vector<Tensor> outputs = cache.run(arguments, {.simulate = simulate});
  const std::vector<std::vector<double>> expected = cellInDoubles(cell, arguments);
  ASSERT_EQ(outputs.size(), expected.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    ASSERT_THAT(outputs[i].values(),
                Pointwise(DoubleNear(toleranceOf(outputs[i].dtype())), expected[i]))
        << "output " << i;
}

// Within the time loop.
int barriersInStep(const kir::Kernel& kernel, kir::SyncScope scope) {
  int count = 0;
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    const auto* loop = stmt.as<kir::For>();
    if (loop == nullptr || loop->isTrivial() || !loop->index.name().starts_with("step")) return;
    kir::forEachStmt(loop->body, [&](const kir::Stmt& inner) {
      count += inner.as<kir::Sync>() != nullptr && inner.as<kir::Sync>()->scope == scope ? 1 : 0;
    });
  });
  return count;
}

std::string reportOf(const kir::Kernel& kernel, const ExecutionPlan& plan,
                     const Arguments& arguments) {
  Arguments inputs;
  for (const ExecutionPlan::Source& source : plan.steps[0].inputs) {
    const auto* slot = std::get_if<ExecutionPlan::Slot>(&source);
    if (slot == nullptr) {
      inputs.emplace_back(std::get<int64_t>(source));
    } else {
      const Tensor& tensor = arguments[slot->index].tensor();
      inputs.emplace_back(tensor.asStrided({tensor.numel()}, {1}));
    }
  }
  try {
    simulate(kernel, inputs);
  } catch (const SimulatorError& error) {
    return error.what();
  }
  return "";
}

class Cells : public ::testing::TestWithParam<Cell> {};
INSTANTIATE_TEST_SUITE_P(Persistent, Cells, ::testing::Values(Cell::Rnn, Cell::Lstm),
                         [](const auto& info) { return info.param == Cell::Rnn ? "Rnn" : "Lstm"; });

TEST_P(Cells, OneKernelServesEveryLengthWithRowsThatBlocksDoNotDivide) {
  FusionExecutorCache cache(defineCell(GetParam(), DataType::Float), smallGpu());
  const int64_t hidden = GetParam() == Cell::Rnn ? 131 : 67;
  for (const int64_t length : {0, 1, 2, 500}) {
    const Arguments arguments = cellArguments(GetParam(), DataType::Float, {length, 1, 20, hidden});
    const ExecutionPlan plan = cache.plan(arguments);
    ASSERT_EQ(plan.steps.size(), 1);
    ASSERT_THAT(plan.explanation, HasSubstr("1/6 of"));
    EXPECT_EQ(barriersInStep(*plan.steps[0].kernel, kir::SyncScope::Grid), 1);
    expectRight(cache, GetParam(), arguments, /*simulate=*/true);
    if (gpuAvailable()) expectRight(cache, GetParam(), arguments);
  }
  EXPECT_EQ(cache.compiledKernelCount(), 1);
}

TEST_P(Cells, ABlockHoldsItsShareOfEachWeight) {
  FusionExecutorCache cache(defineCell(GetParam(), DataType::BFloat16));
  const Arguments arguments = cellArguments(GetParam(), DataType::BFloat16, {3, 1, 512, 1024});
  const ExecutionPlan plan = cache.planFor(arguments, Target{});
  ASSERT_EQ(plan.steps.size(), 1);
  const kir::Kernel& kernel = *plan.steps[0].kernel;
  const int64_t blocks = kernel.launch[ParallelType::BIDx].offset();
  EXPECT_GE(blocks, 64);
  const MemoryPlan memory = memoryPlanAt(kernel, bindSteps(plan, arguments)[0]);
  for (const auto& [label, argument] : {std::pair("W_ih", 3), std::pair("W_hh", 2)}) {
    const int64_t share = arguments.end()[-argument].tensor().spanBytes() / blocks;
    EXPECT_EQ(memory.buffer(label).memory, MemoryType::Shared);
    EXPECT_GE(memory.buffer(label).bytes, share);
    EXPECT_LE(memory.buffer(label).bytes, share + share / 50);  // gaps between rows
  }
  EXPECT_EQ(barriersInStep(kernel, kir::SyncScope::Grid), 1);
  EXPECT_EQ(compileCuda(emitCuda(kernel).text, 90).spilled_bytes, 0);
}

TEST_P(Cells, WithoutItsGridBarrierItRaces) {
  FusionExecutorCache cache(defineCell(GetParam(), DataType::Float), smallGpu());
  const Arguments arguments =
      cellArguments(GetParam(), DataType::Float, {3, 1, 20, GetParam() == Cell::Rnn ? 131 : 67});
  const ExecutionPlan plan = cache.plan(arguments);
  const auto edited = [&](bool keeps_arrival) {
    kir::Kernel kernel = *plan.steps[0].kernel;
    kir::forEachBody(kernel.body, [&](kir::Body& body) {
      if (!keeps_arrival)
        std::erase_if(body,
                      [](const kir::Stmt& stmt) { return stmt.as<kir::Arrive>() != nullptr; });
      for (kir::Stmt& stmt : body) {
        if (auto* sync = stmt.as<kir::Sync>(); sync != nullptr && sync->has_arrived) *sync = {};
      }
    });
    return kernel;
  };
  EXPECT_EQ(reportOf(*plan.steps[0].kernel, plan, arguments), "");
  EXPECT_THAT(reportOf(edited(false), plan, arguments),
              HasSubstr("with no grid barrier between them"));
  EXPECT_THAT(reportOf(edited(true), plan, arguments),
              HasSubstr("with no grid barrier between them"));
}

TEST_P(Cells, EveryTypeAndBatchIsRight) {
  for (const DataType dtype :
       {DataType::Float, DataType::BFloat16, DataType::Half, DataType::Double}) {
    FusionExecutorCache cache(defineCell(GetParam(), dtype));
    for (const CellSizes& sizes :
         {CellSizes{3, 1, 1, 1}, {3, 3, 5, 7}, {2, 8, 64, 96}, {2, 13, 33, 70}}) {
      SCOPED_TRACE(str(dtype, " ", sizes.batch, " by ", sizes.hidden));
      const Arguments arguments = cellArguments(GetParam(), dtype, sizes);
      EXPECT_THAT(cache.plan(arguments).steps[0].scheduler, HasSubstr("persistent"));
      expectRight(cache, GetParam(), arguments);
    }
  }
}

TEST_P(Cells, AClusterAndTensorCoresNeedNoGridBarrier) {
  FusionExecutorCache cache(defineCell(GetParam(), DataType::BFloat16),
                            {.target = Target::named("h200")});
  const Arguments arguments = cellArguments(GetParam(), DataType::BFloat16, {3, 8, 128, 250});
  const ExecutionPlan plan = cache.plan(arguments);
  EXPECT_THAT(plan.steps[0].scheduler, HasSubstr("a cluster of 8 blocks, on tensor cores"));
  EXPECT_FALSE(plan.steps[0].kernel->isCooperative());
  EXPECT_EQ(barriersInStep(*plan.steps[0].kernel, kir::SyncScope::Cluster), 1);
  expectRight(cache, GetParam(), arguments, /*simulate=*/true);
  EXPECT_FALSE(compileCuda(emitCuda(*plan.steps[0].kernel).text, 90).cubin.empty());
}

TEST_P(Cells, TensorCoresTakeSizesThatNothingDivides) {
  Target target = Target::named("a100");
  target.sm_count = 40;
  FusionExecutorCache cache(defineCell(GetParam(), DataType::Half), {.target = target});
  for (const CellSizes& sizes : {CellSizes{2, 8, 96, 523}, {2, 12, 3, 301}}) {
    SCOPED_TRACE(sizes.hidden);
    const Arguments arguments = cellArguments(GetParam(), DataType::Half, sizes);
    EXPECT_THAT(cache.plan(arguments).steps[0].scheduler, HasSubstr("on tensor cores"));
    expectRight(cache, GetParam(), arguments);
  }
}

TEST_P(Cells, WeightsThatDoNotFitRunStepByStep) {
  FusionExecutorCache cache(defineCell(GetParam(), DataType::Float), smallGpu());
  for (const int64_t length : {0, 1, 6}) {
    const Arguments arguments = cellArguments(GetParam(), DataType::Float, {length, 1, 7, 201});
    EXPECT_THAT(
        cache.plan(arguments).explanation,
        HasSubstr(
            "step by step: its weights do not fit in shared memory: each of 6 resident blocks"));
    expectRight(cache, GetParam(), arguments);
  }
}

TEST_P(Cells, ACutRunsItStepByStep) {
  FusionExecutorCache cache(defineCell(GetParam(), DataType::BFloat16, /*is_cut=*/true));
  const Arguments arguments = cellArguments(GetParam(), DataType::BFloat16, {10, 3, 5, 7});
  EXPECT_THAT(cache.plan(arguments).explanation, HasSubstr("step by step: the user cut its body"));
  expectRight(cache, GetParam(), arguments);
}

TEST_P(Cells, FullSizesAreRightOnAGpu) {
  if (!gpuAvailable()) GTEST_SKIP() << "there is no GPU";
  for (const DataType dtype : {DataType::Float, DataType::BFloat16}) {
    FusionExecutorCache cache(defineCell(GetParam(), dtype));
    for (const CellSizes& sizes : {CellSizes{500, 1, 100, 257},
                                   {500, 1, 96, 523},
                                   {0, 8, 96, 523},
                                   {1, 8, 96, 523},
                                   {40, 8, 200, 523}}) {
      SCOPED_TRACE(str(dtype, " ", sizes.length, " by ", sizes.batch, " by ", sizes.hidden));
      expectRight(cache, GetParam(), cellArguments(GetParam(), dtype, sizes));
    }
  }
}

}  // namespace
}  // namespace fusewright::test
