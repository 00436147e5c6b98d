// Scatters, scheduled by hand.

#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

class ScatterSchedules : public ScheduleTest {
 protected:
  TensorView* indices(const std::vector<double>& values) {
    TensorView* tensor = input({std::ssize(values)}, DataType::Int64);
    arguments.back() = Tensor::fromValues({std::ssize(values)}, values, DataType::Int64);
    return tensor;
  }

  // Into rows of 32, with a block for each index and vectors of 4.
  TensorView* scatterRows(TensorView* index, TensorView* values) {
    TensorView* updated = output(indexCopy(rows, 0, index, values));
    bindAxes(updated->split(1, 4), {BIDx, TIDx});
    transformAllLike(updated);
    updated->axis(2)->parallelize(Vectorize);
    inlineMost();
    return updated;
  }

  // Lowers into `kernel`, and validates it in the simulator and on the current device.
  void runInPlace() {
    kernel = lower(fusion, {.example = bindArguments(fusion.signature(), arguments)});
    Arguments copies = arguments;
    copies[0] = Tensor::fromValues({5, 32}, arguments[0].tensor().values(), DataType::Float);
    testValidate(fusion, simulate(kernel, copies), arguments);
    testValidate(fusion, arguments);
  }

  TensorView* rows = input({5, 32});
};

TEST_F(ScatterSchedules, StoresVectors) {
  TensorView* updated = scatterRows(indices({4, 0, 2}), neg(input({3, 32})));
  runInPlace();
  EXPECT_EQ(widestAccess(kernel, updated), 4);
}

TEST_F(ScatterSchedules, StoresVectorsOfAConstant) {
  TensorView* updated = scatterRows(indices({4, 0}), full({2, 32}, 7)->fold());
  runInPlace();
  EXPECT_EQ(widestAccess(kernel, updated), 4);
}

TEST_F(ScatterSchedules, AddsVectorsAtomically) {
  TensorView* updated = output(indexAdd(rows, 0, indices({4, 0, 4}), input({3, 32})));
  bindAxes(updated->split(1, 4), {BIDx, TIDx, Vectorize});
  runInPlace();
  EXPECT_EQ(widestAccess(kernel, updated), 4);
}

TEST_F(ScatterSchedules, TheStoreIsGuardedByItsIndex) {
  scatterRows(indices({4, 0}), input({2, 32}));
  runInPlace();
  EXPECT_THAT(emitCuda(kernel).text, ::testing::ContainsRegex("if \\(position. < 5\\)"));
}

TEST_F(ScatterSchedules, TheSimulatorStillSeesARaceWithAReader) {
  TensorView* other = input({2, 32});
  scatterRows(indices({1, 0}), other);
  runInPlace();
  const kir::BufferId from = kernel.findBuffer(other->name());
  kir::rewriteAccesses(kernel.body, [&](kir::Access access) {
    if (access.buffer == from) access.buffer = kernel.findBuffer(rows->name());
    return access;
  });
  EXPECT_THAT([&] { simulate(kernel, arguments); },
              ::testing::ThrowsMessage<SimulatorError>(HasSubstr("a race")));
}

TEST_F(ScatterSchedules, RefusesAReaderOfTheOldValues) {
  TensorView* index = indices({4, 0});
  output(indexCopy(rows, 0, index, indexSelect(rows, 0, index)->fold()));
  EXPECT_THAT(refusal(), HasSubstr("in the kernel that scatters into it"));
}

TEST_F(ScatterSchedules, RefusesAReaderOfTheNewValues) {
  output(neg(output(indexCopy(rows, 0, indices({4, 0}), input({2, 32})))));
  EXPECT_THAT(refusal(), HasSubstr("in the kernel that scatters into it"));
}

TEST_F(ScatterSchedules, RefusesAResultThatIsNoOutput) {
  indexCopy(rows, 0, indices({4, 0}), input({2, 32}));
  EXPECT_THAT(refusal(), HasSubstr("it must be an output"));
}

}  // namespace
}  // namespace fusewright::test
