#include "report/dump_plan.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/text.h"
#include "device_lower/lower.h"
#include "ops/create.h"
#include "ops/pointwise.h"
#include "runtime/scoped_variable.h"

namespace fusewright {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

std::string dumped(const char* options) {
  Fusion fusion;
  FusionGuard guard(&fusion);
  TensorView* tile = ones({5})->setLabel("tile")->setMemoryType(MemoryType::Shared);
  fusion.addOutput(neg(tile));
  const kir::Kernel kernel = lower(fusion, {.shared_allocator = SharedAllocator::Stack});
  const test::ScopedVariable variable("FUSEWRIGHT_DUMP", options);
  ::testing::internal::CaptureStdout();
  dumpPlan(kernel, {});
  return ::testing::internal::GetCapturedStdout();
}

std::string contentsOf(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

TEST(DumpPlan, PrintsWhatIsAskedFor) {
  EXPECT_EQ(dumped("launch"), "");
  EXPECT_THAT(dumped("buffer_reuse"), AllOf(HasSubstr("\"tile\""), Not(HasSubstr("Decisions"))));
  EXPECT_THAT(dumped("buffer_reuse_verbose"),
              AllOf(HasSubstr("\"tile\""), HasSubstr("= neg("), HasSubstr("Decisions")));
  EXPECT_THAT(dumped("buffer_reuse_json"), HasSubstr("\"shared_bytes\": 20"));
}

TEST(DumpPlan, ThePageOverwritesNoFile) {
  const fs::path previous = fs::current_path();
  const fs::path folder = fs::temp_directory_path() / str("fusewright_dump_plan_", getpid());
  fs::create_directory(folder);
  fs::current_path(folder);
  std::ofstream("fusewright_plan_0.html") << "kept";
  const std::string printed = dumped("buffer_reuse_html");
  fs::current_path(previous);

  EXPECT_THAT(printed, HasSubstr("/fusewright_plan_1.html"));
  EXPECT_EQ(contentsOf(folder / "fusewright_plan_0.html"), "kept");
  EXPECT_THAT(contentsOf(folder / "fusewright_plan_1.html"), HasSubstr("__global__"));
  fs::remove_all(folder);
}

}  // namespace
}  // namespace fusewright
