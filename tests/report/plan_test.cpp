#include <gmock/gmock.h>

#include "report/escape.h"
#include "report/plan_html.h"
#include "report/plan_json.h"
#include "report/plan_text.h"

namespace fusewright {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

MemoryPlan samplePlan(const std::string& label) {
  constexpr DataType kFloat = DataType::Float;
  return {
      .kernel_name = "kernel",
      .target = "h100",
      .shared_bytes = 64,
      .lower_bound_bytes = 60,
      .barriers = 1,
      .threads = 32,
      .estimated_registers = 24,
      .occupancy = {32, "blocks"},
      .positions = 6,
      .buffers = {{"T1", label, kFloat, MemoryType::Shared, 32, 0, {{0, 1}, {0, 1}}, "", true},
                  {"T2", "", kFloat, MemoryType::Shared, 64, 0, {{3, 4}, {3, 5}}},
                  {"T3", "", kFloat, MemoryType::Local, 4, std::nullopt, {{1, 3}, {1, 3}}, "T0"}},
      .barrier_list = {{2, kir::SyncScope::Block, kir::SyncCause::Promotion, "T2 reuses T1"}},
      .shared_accesses = {{0, "T1", true, 1}, {4, "T2", false, 8}},
      .advice = {"pad T2"}};
}

TEST(PlanReport, Text) {
  EXPECT_EQ(toString(samplePlan("tile")), R"(Memory plan of kernel for h100 (packed allocator)
  64 shared bytes (lower bound 60), 1 barrier
  32 threads a block, about 24 registers a thread: 32 blocks an SM, limited by blocks

  buffer  type   memory  bytes  offset  inner   outer   alias  notes
  T1      float  shared     32       0  [0, 1]  [0, 1]  -      "tile"; promoted
  T2      float  shared     64       0  [3, 4]  [3, 5]  -
  T3      float  local       4       -  [1, 3]  [1, 3]  T0

Barriers
  at 2 (block, promotion): T2 reuses T1 'tile'

Bank conflicts
  at 4: 8-way, reading T2

Advice
  pad T2

Shared memory (addresses upwards, inner intervals across, | is a barrier)
       64
       32 ..........|.[T2====]....
        0 [T1====]..|.[T2====]....
          0                      5
)");
}

TEST(PlanReport, ALongKernelsPictureStaysNarrow) {
  MemoryPlan plan = samplePlan("");
  plan.positions = 5000;
  plan.buffers[1].lifetime.inner = {4999, 4999};
  EXPECT_THAT(toString(plan), HasSubstr("0 ]" + std::string(86, '.') + "]\n"));
}

TEST(PlanReport, Json) {
  const std::string json = toJson(samplePlan("tile"));
  EXPECT_THAT(json, HasSubstr(R"({"name": "T3", "label": "", "dtype": "float", "memory": "local", )"
                              R"("bytes": 4, "offset": null, "inner": [1, 3], "outer": [1, 3], )"
                              R"("alias": "T0", "promoted": false, "note": ""})"));
  EXPECT_THAT(json, HasSubstr(R"("occupancy": {"blocks_per_sm": 32, "limited_by": "blocks"})"));
  EXPECT_THAT(json, HasSubstr(R"("cause": "promotion", "reason": "T2 reuses T1")"));
}

TEST(PlanReport, LabelsStayText) {
  const MemoryPlan plan = samplePlan("</script><!--\"\\\n\x1b[2J\xff é @DATA@");
  EXPECT_THAT(toString(plan), HasSubstr(R"("\\u000a\u001b[2J\xff é)"));
  const std::string escaped = R"("\u003c/script>\u003c!--\"\\\u000a\u001b[2J\ufffd é @DATA@")";
  EXPECT_THAT(toJson(plan), HasSubstr(escaped));
  const std::string page = toHtml(plan, {.text = "T1 </script><b>\n", .line_positions = {0}});
  EXPECT_THAT(page, HasSubstr(escaped));
  EXPECT_THAT(page, Not(HasSubstr("</script><")));
}

TEST(PlanReport, OnlyValidUtf8PassesThrough) {
  EXPECT_EQ(report::printable("é€😀"), "é€😀");
  EXPECT_EQ(report::printable("\xc0\xaf"), R"(\xc0\xaf)");                  // overlong
  EXPECT_EQ(report::printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");          // a surrogate
  EXPECT_EQ(report::printable("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");  // past U+10FFFF
  EXPECT_EQ(report::printable("a\xe2\x82"), R"(a\xe2\x82)");                // cut short
  EXPECT_EQ(report::printable("\xc2\x9b\xe2\x80\xa8"), R"(\u009b\u2028)");
}

}  // namespace
}  // namespace fusewright
