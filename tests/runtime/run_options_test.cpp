// The hooks through which a framework takes part in a run.

#include <fusewright.h>
#include <gmock/gmock.h>

#include <atomic>
#include <thread>
#include <utility>

#include "runtime/parallel.h"

namespace fusewright::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using External = ExecutionPlan::External;

class Hooks : public ::testing::Test {
 protected:
  TensorView* input(size_t rank, DataType dtype = DataType::Float) {
    TensorView* tensor = makeContigTensor(rank, dtype);
    fusion.addInput(tensor);
    return tensor;
  }
  static TensorView* outside(TensorView* x) {
    return external("outside", 5, {x}, {{x->dtype(), x->sizes(), rowMajorStrides(x->sizes())}})[0];
  }
  std::vector<Tensor> run(const Arguments& arguments) {
    return FusionExecutorCache(fusion).run(arguments, options);
  }

  Fusion fusion;
  FusionGuard guard{&fusion};
  RunOptions options;
  const Tensor matrix = Tensor::fromValues({2, 3}, {1, 2, 3, 4, 5, 6});
};

TEST_F(Hooks, OutputsAreTheAllocatorsOwnTensors) {
  TensorView* y = neg(input(2));
  fusion.addOutput(y, {1, y->size(0)});
  std::vector<Tensor> given;
  options.allocator = [&](const Tensor& layout) {
    return given.emplace_back(
        Tensor::emptyStrided(layout.sizes(), layout.strides(), layout.dtype()));
  };
  const Tensor output = run({matrix})[0];
  ASSERT_EQ(given.size(), 1);
  EXPECT_EQ(output.owner(), given[0].owner());
  EXPECT_THAT(given[0].strides(), ElementsAre(1, 2));
  EXPECT_THAT(given[0].values(), ElementsAre(-1, -2, -3, -4, -5, -6));
}

TEST_F(Hooks, AnAllocationOfAnotherLayoutIsRefused) {
  fusion.addOutput(neg(input(2)));
  options.allocator = [](const Tensor& /*layout*/) { return Tensor::empty({5}); };
  EXPECT_THAT([&] { run({matrix}); },
              ThrowsMessage<Error>(HasSubstr("the allocator's tensor must be float[2, 3]")));
}

TEST_F(Hooks, AnExternalStepRunsBetweenKernels) {
  fusion.addOutput(sum(outside(neg(input(2))), {1}));
  options.externals = [](const External& step, const std::vector<Tensor>& inputs) {
    EXPECT_EQ(step.id, 5);
    std::vector<double> values = inputs.at(0).values();
    std::ranges::reverse(values);
    return std::vector{Tensor::fromValues(step.results[0].sizes(), values)};
  };
  EXPECT_THAT(run({matrix})[0].values(), ElementsAre(-15, -6));
}

TEST_F(Hooks, WrongExternalResultsAreRefused) {
  fusion.addOutput(neg(outside(input(2))));
  options.simulate = true;
  const auto giving = [&](const std::vector<Tensor>& results) {
    options.externals = [results](const External&, const std::vector<Tensor>&) { return results; };
    return [&] { run({matrix}); };
  };
  EXPECT_THAT([&] { run({matrix}); }, ThrowsMessage<Error>(HasSubstr("no `externals` callback")));
  EXPECT_THAT(giving({}), ThrowsMessage<Error>(HasSubstr("must give 1 results, but gave 0")));
  EXPECT_THAT(giving({Tensor::empty({2, 3}, DataType::Int32)}),
              ThrowsMessage<Error>(HasSubstr("result 0 of outside must be float[2, 3]")));
  EXPECT_THAT(giving({matrix.asStrided({2, 3}, {1, 2})}),
              ThrowsMessage<Error>(HasSubstr("with strides [1, 2]")));
  EXPECT_THAT(giving({Tensor::empty({7}).asStrided({2, 3}, {3, 1}, 1)}),
              ThrowsMessage<Error>(HasSubstr("misaligned")));
}

TEST_F(Hooks, AnArgumentIsReleasedAfterItsLastReader) {
  TensorView* early = input(2);
  TensorView* late = input(2);
  input(2);  // unread
  fusion.addOutput(add(outside(neg(early)), late));
  Arguments arguments = {matrix, matrix, matrix};
  std::vector<std::string> events;
  options.simulate = true;
  options.release = [&](size_t argument) {
    arguments[argument] = 0;
    events.push_back(str(argument));
  };
  options.externals = [&](const External& step, std::vector<Tensor> inputs) {
    events.push_back(step.name);
    return inputs;
  };
  EXPECT_THAT(run(arguments)[0].values(), Each(0));
  EXPECT_THAT(events, ElementsAre("2", "0", "outside", "1"));
}

TEST_F(Hooks, APlanCanBeMadeForAnAbsentGpuAndNoMemory) {
  fusion.addOutput(softmax(input(2), 1));
  const Arguments arguments = {Tensor(nullptr, DataType::Float, {4096, 512}, {512, 1})};
  const ExecutionPlan plan = FusionExecutorCache(fusion).planFor(arguments, Target::named("l4"));
  const MemoryPlan memory =
      memoryPlanAt(*plan.steps.at(0).kernel, bindSteps(plan, arguments).at(0));
  EXPECT_EQ(memory.target, "l4");
}

TEST_F(Hooks, ASizeThatIsOnlyAValueMustStillNotBeNegative) {
  const Expr n = Expr::symbol("n", Expr::Role::Size);
  TensorView* x = input(2);
  fusion.addInput(n);
  fusion.addOutput(mul(x, n));
  FusionExecutorCache cache(fusion);
  EXPECT_EQ(cache.run({matrix, 2})[0].values()[5], 12);
  EXPECT_THAT([&] { cache.run({matrix, -2}); },
              ThrowsMessage<Error>(HasSubstr("is a size, but is -2")));
}

TEST_F(Hooks, TheSimulatorCanBeChosenForOneCall) {
  fusion.addOutput(neg(input(2)));
  options.simulate = true;
  EXPECT_EQ(run({matrix})[0].values()[0], -1);
  const Tensor on_gpu(matrix.data(), DataType::Float, {2, 3}, {3, 1}, 0);
  EXPECT_THAT([&] { run({on_gpu}); }, ThrowsMessage<Error>(HasSubstr("run in the simulator")));
}

TEST_F(Hooks, ADeferredFaultIsThrownOnceByALaterCall) {
  if (!gpuAvailable()) GTEST_SKIP() << "needs a GPU";
  TensorView* table = input(2);
  fusion.addOutput(embedding(table, input(1, DataType::Int64)));
  FusionExecutorCache cache(fusion);
  options.defer_faults = true;
  const auto lookUp = [&](double row) {
    return cache.run({toDevice(matrix), toDevice(Tensor::fromValues({1}, {row}, DataType::Int64))},
                     options)[0];
  };
  lookUp(2);
  EXPECT_THAT([&] { lookUp(0); },
              ThrowsMessage<Error>(AllOf(HasSubstr("index"), HasSubstr("an earlier call"))));
  EXPECT_THAT(toHost(lookUp(1)).values(), ElementsAre(4, 5, 6));
  lookUp(-1);
  EXPECT_THROW(synchronize(), Error);
  synchronize();
}

TEST(Parallel, ProgressIsCountedOnTheCallingThread) {
  std::vector<std::atomic<int>> runs(5);
  std::vector<size_t> counts;
  runtime::runInParallel(
      runs.size(), [&](size_t i) { ++runs[i]; },
      [&, caller = std::this_thread::get_id()](size_t done, size_t total) {
        EXPECT_EQ(std::this_thread::get_id(), caller);
        EXPECT_EQ(total, 5);
        counts.push_back(done);
      });
  EXPECT_THAT(counts, ElementsAre(0, 1, 2, 3, 4, 5));
  for (const std::atomic<int>& count : runs) EXPECT_EQ(count, 1);
}

TEST(Parallel, ThreadsServeOneCallAfterAnother) {
  int new_threads = 0;
  for (int call = 0; call < 200; ++call) {
    const auto count = [&](size_t /*job*/) {
      thread_local bool is_new = true;
      if (std::exchange(is_new, false)) ++new_threads;
    };
    runtime::runInParallel(1, count, nullptr);
  }
  EXPECT_LT(new_threads, 100);
}

TEST(Parallel, AJobsExceptionReachesTheCaller) {
  const auto job = [](size_t i) { FW_CHECK(i != 3, "job ", i, " failed"); };
  EXPECT_THAT([&] { runtime::runInParallel(100, job, nullptr); },
              ThrowsMessage<Error>(HasSubstr("job 3 failed")));
}

}  // namespace
}  // namespace fusewright::test
