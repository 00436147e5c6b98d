// Saving, loading and running programs.

#include <filesystem>
#include <random>

#include "mock_driver/with_mock.h"
#include "ops/automatic_fixture.h"
#include "runtime/scoped_variable.h"
#include "saved/scratch_folder.h"

namespace fusewright::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Saved : public AutomaticTest, public ScratchFolder {
 protected:
  SavedProgram asUsersRunIt(SavedProgram made) const {
    return gpuAvailable() ? SavedProgram(path) : std::move(made);
  }
};

TEST_F(Saved, RunsAtEachSizeOfItsRange) {
  TensorView* x = randomInput({5, 96});
  fusion.addOutput(mul(softmax(x, 1), sum(x, {0})));
  SavedProgram program =
      asUsersRunIt(saveProgram(fusion, arguments, path, {.ranges = {{0, 0, 0, 40}}}));
  for (int64_t rows = 0; rows <= 40; ++rows) {
    const Arguments given = {randomTensor({rows, 96})};
    testValidate(fusion, program.run(given), given);
  }
  EXPECT_THAT(errorOf([&] { program.run({randomTensor({41, 96})}); }),
              HasSubstr("saved for sizes 0 to 40"));
  EXPECT_THAT(errorOf([&] { program.run({randomTensor({5, 97}).asStrided({5, 96}, {96, 1}, 1)}); }),
              AllOf(HasSubstr("outside the guards"), HasSubstr("not aligned")));
}

TEST_F(Saved, SizesThatWouldOverflow32BitsGetAnotherKernel) {
  fusion.addOutput(neg(randomInput({2, 1 << 16}, DataType::Int8)));
  const SaveOptions options{.targets = {Target{}}, .ranges = {{0, 0, 32'700, 32'800}}};
  saveProgram(fusion, arguments, path, options);
  const auto indexType = [&](int64_t rows) {
    const Tensor x(nullptr, DataType::Int8, {rows, 1 << 16}, {1 << 16, 1});
    return SavedProgram(path).planFor({x}, Target{}).steps.at(0).kernel->index_type;
  };
  EXPECT_EQ(indexType(32'800), DataType::Int64);
  saveProgram(fusion, arguments, path, {.targets = {Target{}}, .ranges = {{0, 0, 32'700, 32'700}}});
  EXPECT_EQ(indexType(32'700), DataType::Int32);
}

TEST_F(Saved, WeightsComeFromSafetensors) {
  TensorView* x = list({1, 2, 3});
  fusion.addOutput(mul(x, list({0, 0, 0}, DataType::Half)));
  const SaveOptions options{.names = {"x", "scale \"1\""}, .weights = 1};
  SavedProgram program = asUsersRunIt(saveProgram(fusion, arguments, path, options));
  const std::string weights = folder + "/weights";
  saveSafetensors({{"scale \"1\"", Tensor::fromValues({3}, {2, 3, 4}, DataType::Half)},
                   {"other", Tensor::empty({0, 2})}},
                  weights);
  program.setWeights(loadSafetensors(weights), Tensor::kHost);
  EXPECT_THAT(program.run({arguments[0]})[0].values(), ElementsAre(2, 6, 12));
  EXPECT_THAT(errorOf([&] { program.setWeights({}); }), HasSubstr("lack scale"));
  const std::string whole = readFile(weights);
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(errorOf([&] { loadSafetensors(fileOf(whole.substr(0, size))); }),
                HasSubstr("not a valid safetensors file"));
  }
}

TEST_F(Saved, AFailedSaveLeavesTheOldFile) {
  fusion.addOutput(neg(randomInput({4})));
  fileOf("old");
  EXPECT_THAT(errorOf([&] { saveProgram(fusion, arguments, path, {.ranges = {{0, 1, 1, 2}}}); }),
              HasSubstr("does not exist"));
  EXPECT_THAT(errorOf([&] { saveProgram(fusion, arguments, folder); }), HasSubstr("cannot write"));
  EXPECT_EQ(readFile(path), "old");
}

TEST(SavedOnTheMock, ItLaunchesWithoutNvrtc) {
  withMockDriver([] {
    Fusion fusion;
    const FusionGuard guard(&fusion);
    TensorView* x = makeContigConcreteTensor({1 << 16});
    fusion.addInput(x);
    fusion.addOutput(neg(x));
    const std::string path = str(::testing::TempDir(), "saved_", std::random_device()());
    const Arguments given = {emptyOnDevice({1 << 16})};
    useMockNvrtc();
    const ExecutionPlan plan = FusionExecutorCache(fusion).plan(given);
    saveProgram(fusion, given, path);
    const ScopedVariable broken("MOCK_nvrtcCompileProgram", "6");
    SavedProgram(path).run(given);
    std::filesystem::remove(path);
    EXPECT_EQ(
        MockDriver().mockRecord()->launch.blocks,
        kir::launchConfig(*plan.steps[0].kernel, bindSteps(plan, given)[0], Target{}).blocks());
  });
}

}  // namespace
}  // namespace fusewright::test
