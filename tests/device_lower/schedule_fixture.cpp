#include "device_lower/schedule_fixture.h"

#include <algorithm>

namespace fusewright::test {

TensorView* ScheduleTest::input(const Shape& sizes, DataType dtype) {
  TensorView* tensor = makeContigConcreteTensor(sizes, dtype);
  fusion.addInput(tensor);
  arguments.emplace_back(Tensor::random(sizes, dtype, arguments.size()));
  return tensor;
}

TensorView* ScheduleTest::symbolicInput(const Shape& sizes, DataType dtype) {
  TensorView* tensor = makeSymbolicTensor(sizes.size(), dtype);
  fusion.addInput(tensor);
  arguments.emplace_back(Tensor::random(sizes, dtype, arguments.size()));
  return tensor;
}

Scalar ScheduleTest::integerInput(int64_t value) {
  Scalar scalar = makeScalar(DataType::Int64);
  fusion.addInput(scalar);
  arguments.emplace_back(value);
  return scalar;
}

TensorView* ScheduleTest::output(TensorView* tensor) {
  fusion.addOutput(tensor);
  return tensor;
}

MemoryPlan ScheduleTest::run(const LowerOptions& options) {
  KernelExecutor executor;
  executor.compile(fusion, arguments, options);
  kernel = executor.kernel();
  if (!gpuAvailable()) executor.binary();
  return rerun(arguments);
}

MemoryPlan ScheduleTest::rerun(const Arguments& others) {
  testValidate(fusion, simulate(kernel, others), others);
  if (gpuAvailable()) {
    KernelExecutor executor;
    executor.compile(kernel);
    testValidate(fusion, executor.run(others), others);
  }
  return memoryPlanAt(kernel, bindArguments(kernel.signature, others));
}

std::string ScheduleTest::refusal() {
  return refusalOf([&] { KernelExecutor().compile(fusion, arguments); });
}

int ScheduleTest::needlessBarriers() const {
  int needless = 0;
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& barrier) {
    if (barrier.as<kir::Sync>() == nullptr) return;
    kir::Kernel without = kernel;
    kir::forEachBody(without.body, [&](kir::Body& body) {
      std::erase_if(body, [&](const kir::Stmt& stmt) {
        return stmt.as<kir::Sync>() != nullptr && stmt.position == barrier.position;
      });
    });
    ++needless;
    try {
      simulate(without, arguments);
    } catch (const SimulatorError&) {
      --needless;
    }
  });
  return needless;
}

MemoryPlan ScheduleTest::lowerBuilt(const KernelBuilder& builder, const LowerOptions& options) {
  kernel = builder.kernel;
  kernel.shared_bytes = 0;
  for (kir::Buffer& buffer : kernel.buffers) buffer.offset.reset();
  kernel = runPasses(kernel, options);
  return memoryPlanAt(kernel, options.example.value_or(Bindings{}));
}

std::vector<double> ScheduleTest::runBuilt(const Arguments& inputs) const {
  std::vector<double> values = simulate(kernel, inputs).back().values();
  KernelExecutor executor;
  executor.compile(kernel);
  if (gpuAvailable()) {
    EXPECT_EQ(executor.run(inputs).back().values(), values);
  } else {
    executor.binary();
  }
  return values;
}

TensorView* shared(TensorView* tensor, const std::string& label) {
  return tensor->setMemoryType(MemoryType::Shared)->setLabel(label);
}

TensorView* bindAxes(TensorView* tensor, const std::vector<ParallelType>& types) {
  for (int64_t i = 0; i < std::ssize(types); ++i) tensor->axis(i)->parallelize(types[i]);
  return tensor;
}

TensorView* reversed(TensorView* tensor) { return flip(tensor, {-1})->fold(); }

bool shareBytes(const MemoryPlan& plan, std::string_view a, std::string_view b) {
  const MemoryPlan::Buffer& first = plan.buffer(a);
  const MemoryPlan::Buffer& second = plan.buffer(b);
  FW_CHECK(first.offset && second.offset, a, " and ", b, " are not both in shared memory");
  const int64_t distance = first.offset.value_or(0) - second.offset.value_or(0);
  return distance < second.bytes && -distance < first.bytes;
}

int barriersBetween(const MemoryPlan& plan, std::string_view earlier, std::string_view later) {
  return static_cast<int>(std::ranges::count_if(plan.barrier_list, [&](const auto& barrier) {
    return plan.buffer(earlier).lifetime.outer.last < barrier.position &&
           barrier.position < plan.buffer(later).lifetime.outer.first;
  }));
}

bool synchronizesInBranch(const kir::Kernel& kernel) {
  bool found = false;
  const auto look = [&](const kir::Stmt& stmt) {
    found |= stmt.as<kir::Sync>() != nullptr || stmt.as<kir::Shuffle>() != nullptr;
  };
  const auto dependsOnThread = [](const Condition& condition) {
    return std::ranges::any_of(kThreadTypes, [&](ParallelType type) {
      return condition.slack.contains(kir::launchIndex(type));
    });
  };
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    const auto* branch = stmt.as<kir::If>();
    if (branch == nullptr || std::ranges::none_of(branch->guard, dependsOnThread)) return;
    kir::forEachStmt(branch->body, look);
    kir::forEachStmt(branch->otherwise, look);
  });
  return found;
}

int widestAccess(const kir::Kernel& kernel, const TensorView* tensor) {
  const kir::BufferId buffer = kernel.findBuffer(tensor->name());
  int widest = 0;
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    for (const kir::Effect& effect : kir::effectsOf(stmt)) {
      if (effect.access.buffer == buffer) widest = std::max(widest, effect.access.width);
    }
  });
  return widest;
}

::testing::Matcher<const std::string&> mentions(const std::vector<std::string>& parts) {
  std::vector<::testing::Matcher<const std::string&>> each;
  each.reserve(parts.size());
  for (const std::string& part : parts) each.emplace_back(HasSubstr(part));
  return ::testing::AllOfArray(each);
}

std::string refusalOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const ScheduleError& error) {
    return error.what();
  }
  return "nothing was refused";
}

}  // namespace fusewright::test
