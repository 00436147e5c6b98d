#include <gmock/gmock.h>

#include "random/campaign.h"
#include "random/draft.h"

namespace fusewright::fuzz {
namespace {

using ::testing::HasSubstr;

constexpr int kJobs = 2;

// Edits each statement list after every pass.
CheckOptions planting(void (*bug)(kir::Body&)) {
  return {.after_pass = [bug](std::string_view /*pass*/, kir::Kernel& kernel) {
    kir::forEachBody(kernel.body, bug);
  }};
}

TEST(RandomPrograms, HandSchedulesMatchTheReference) {
  const Tally tally = run({.legal_programs = 1000, .jobs = kJobs});
  EXPECT_TRUE(tally.failures.empty()) << toString(tally);
  EXPECT_EQ(tally.legal, 1000);
  EXPECT_LT(tally.generated, 2000);
  EXPECT_GE(3 * tally.reused_shared, tally.legal);
  EXPECT_GE(10 * tally.aliased, tally.legal);
  EXPECT_GE(10 * tally.promoted, tally.legal);
  for (const char* feature :
       {"a cluster", "a circular buffer", "an asynchronous copy", "a partial vector",
        "a matrix product", "a NaN result", "an infinite result"})
    EXPECT_TRUE(tally.features.contains(feature)) << feature;
}

TEST(RandomPrograms, AutomaticSchedulesMatchTheReference) {
  const Tally tally = run({.mode = Mode::Automatic, .legal_programs = 300, .jobs = kJobs});
  EXPECT_TRUE(tally.failures.empty()) << toString(tally);
  EXPECT_EQ(tally.legal, 300);
  EXPECT_EQ(tally.generated, 300);
  for (const char* feature :
       {"a cluster", "resident blocks", "a realigned load", "a partial vector", "tensor cores",
        "a NaN result", "an infinite result"})
    EXPECT_TRUE(tally.features.contains(feature)) << feature;
}

TEST(RandomPrograms, IrregularProgramsMatchTheReference) {
  const Tally tally = run({.mode = Mode::Irregular, .legal_programs = 300, .jobs = kJobs});
  EXPECT_TRUE(tally.failures.empty()) << toString(tally);
  EXPECT_EQ(tally.legal, 300);
  for (const char* feature :
       {"a scan", "a sort", "a scatter", "windows in registers", "a chain of products"})
    EXPECT_TRUE(tally.features.contains(feature)) << feature;
}

TEST(RandomPrograms, ASeedGivesOneProgram) {
  EXPECT_EQ(toTest(generate(Mode::Hand, 7), {}), toTest(generate(Mode::Hand, 7), {}));
}

TEST(RandomPrograms, MissingBarriersAreFoundAndShrunk) {
  const CheckOptions options = planting([](kir::Body& body) {
    std::erase_if(body, [](const kir::Stmt& stmt) { return stmt.as<kir::Sync>() != nullptr; });
  });
  Program program;
  Verdict verdict;
  for (uint64_t seed = 0; seed < 100 && verdict.outcome != Verdict::Outcome::Failed; ++seed) {
    program = generate(Mode::Hand, seed);
    verdict = check(program, options);
  }
  ASSERT_THAT(verdict.kind, HasSubstr("simulator report"));
  const Program small = shrink(program, options);
  EXPECT_EQ(check(small, options).kind, verdict.kind);
  EXPECT_EQ(check(small).outcome, Verdict::Outcome::Passed);
  EXPECT_LT(small.graph.size() + small.schedule.size(),
            program.graph.size() + program.schedule.size());
  EXPECT_THAT(toTest(small, verdict), HasSubstr("->parallelize(ParallelType::"));
}

TEST(RandomPrograms, WrongValuesAreFound) {
  const CheckOptions options = planting([](kir::Body& body) {
    for (kir::Stmt& stmt : body) {
      auto* assign = stmt.as<kir::Assign>();
      if (assign == nullptr || assign->values[0]->kind != kir::ValueNode::Kind::Apply) continue;
      kir::Value& value = assign->values[0];
      if (value->opcode == Opcode::Sub) value = kir::apply(Opcode::Add, value->operands);
    }
  });
  EXPECT_TRUE(run({.legal_programs = 30, .check = options}).failures.contains("wrong value"));
}

// This maximum is right for numbers, but drops a NaN on its left.
TEST(RandomPrograms, ALostNanIsFound) {
  const CheckOptions options = planting([](kir::Body& body) {
    for (kir::Stmt& stmt : body) {
      auto* assign = stmt.as<kir::Assign>();
      if (assign == nullptr || assign->values[0]->kind != kir::ValueNode::Kind::Apply) continue;
      kir::Value& value = assign->values[0];
      if (value->opcode != Opcode::Maximum) continue;
      const std::vector<kir::Value> sides = value->operands;
      value = kir::apply(Opcode::Where, {kir::apply(Opcode::Gt, sides), sides[0], sides[1]});
    }
  });
  EXPECT_TRUE(run({.legal_programs = 200, .check = options}).failures.contains("wrong value"));
}

}  // namespace
}  // namespace fusewright::fuzz
