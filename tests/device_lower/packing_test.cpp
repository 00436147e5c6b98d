#include "device_lower/analysis/packing.h"

#include <gtest/gtest.h>

#include <random>

namespace fusewright {
namespace {

using Constraint = PackingProblem::Constraint;

// Looks only at the items that have an offset.
bool isValid(const PackingProblem& problem, const std::vector<int64_t>& offsets) {
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (offsets[i] < 0 || offsets[i] % problem.items[i].alignment != 0) return false;
  }
  for (const auto& [a, b, period] : problem.constraints) {
    if (a >= offsets.size() || b >= offsets.size()) continue;
    const int64_t distance = offsets[b] - offsets[a];
    if (distance >= problem.items[a].size || -distance >= problem.items[b].size) continue;
    if (period == Constraint::kNever) return false;
    if (period == Constraint::kSameOffset ? distance != 0 : distance % period != 0) return false;
  }
  return true;
}

// Tries every offset for every item.
bool fitsIn(const PackingProblem& problem, int64_t height, std::vector<int64_t>& offsets) {
  if (offsets.size() == problem.items.size()) return true;
  const PackingProblem::Item& item = problem.items[offsets.size()];
  for (int64_t offset = 0; offset + item.size <= height; offset += item.alignment) {
    offsets.push_back(offset);
    if (isValid(problem, offsets) && fitsIn(problem, height, offsets)) return true;
    offsets.pop_back();
  }
  return false;
}

PackingProblem randomProblem(std::mt19937& random, size_t count, int64_t max_size) {
  PackingProblem problem;
  for (size_t a = 0; a < count; ++a) {
    problem.items.push_back({1 + static_cast<int64_t>(random() % max_size), 1 << random() % 3});
    for (size_t b = 0; b < a; ++b) {
      const auto choice = static_cast<int64_t>(random() % 10);
      if (choice < 8)
        problem.constraints.push_back({a, b, choice < 4 ? choice : Constraint::kNever});
    }
  }
  return problem;
}

void expectConsistent(const PackingProblem& problem, const Packing& packing) {
  ASSERT_EQ(packing.offsets.size(), problem.items.size());
  EXPECT_TRUE(isValid(problem, packing.offsets));
  int64_t height = 0;
  for (size_t i = 0; i < problem.items.size(); ++i) {
    height = std::max(height, packing.offsets[i] + problem.items[i].size);
  }
  EXPECT_EQ(packing.height, height);
}

TEST(Packing, EqualsBruteForce) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable
  int beat_greedy = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const PackingProblem problem = randomProblem(random, 1 + trial % 6, 6);
    const Packing packing = pack(problem);
    expectConsistent(problem, packing);
    std::vector<int64_t> offsets;
    EXPECT_FALSE(fitsIn(problem, packing.height - 1, offsets)) << "trial " << trial;
    beat_greedy += packing.height < pack(problem, 0).height ? 1 : 0;
  }
  EXPECT_GT(beat_greedy, 50);
}

TEST(Packing, LoweringBudgetNearlyAlwaysSolvesEightItems) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): repeatable
  int optimal = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const PackingProblem problem = randomProblem(random, 8, 100);
    optimal += pack(problem).height == pack(problem, int64_t{1} << 40).height ? 1 : 0;
  }
  EXPECT_GE(optimal, 196);
}

TEST(Packing, LargeProblemsAreValidAndRepeatable) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): repeatable
  for (int trial = 0; trial < 20; ++trial) {
    const PackingProblem problem = randomProblem(random, 10 + 3 * trial, 5000);
    const Packing packing = pack(problem);
    expectConsistent(problem, packing);
    EXPECT_EQ(packing.offsets, pack(problem).offsets);
    EXPECT_LE(packing.height, pack(problem, 0).height);
  }
}

TEST(Packing, OverlapsAtAMultipleOfThePeriod) {
  // Item 2 cannot start where item 0 does, as item 1 must, but it can one period later.
  const PackingProblem problem{
      .items = {{96}, {20}, {64}},
      .constraints = {{0, 1, Constraint::kSameOffset}, {0, 2, 32}, {1, 2, Constraint::kNever}}};
  EXPECT_EQ(pack(problem).offsets, (std::vector<int64_t>{0, 0, 32}));
}

TEST(Packing, NoItemsTakeNoBytes) { EXPECT_EQ(pack({}).height, 0); }

}  // namespace
}  // namespace fusewright
