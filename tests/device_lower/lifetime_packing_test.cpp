#include "device_lower/analysis/lifetime_packing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace fusewright {
namespace {

constexpr int64_t kHeight = 4096;

// Pieces of a full rectangle, so the best packing is known.
std::vector<LiveItem> cutUp(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<LiveItem> pieces = {{0, 500, kHeight}};
  while (pieces.size() < count) {
    LiveItem& piece = pieces[random() % pieces.size()];
    if (piece.size < 8 || piece.end - piece.begin < 8) continue;
    LiveItem other = piece;
    if (random() % 2 == 0) {
      piece.end = other.begin += 1 + static_cast<int64_t>(random() % (piece.end - piece.begin - 1));
    } else {
      other.size = 1 + static_cast<int64_t>(random() % (piece.size - 1));
      piece.size -= other.size;
    }
    pieces.push_back(other);
  }
  return pieces;
}

int64_t checkedHeight(const std::vector<LiveItem>& items, const Packing& packing) {
  int64_t height = 0;
  for (size_t a = 0; a < items.size(); ++a) {
    EXPECT_GE(packing.offsets[a], 0);
    height = std::max(height, packing.offsets[a] + items[a].size);
    for (size_t b = 0; b < a; ++b) {
      EXPECT_FALSE(items[a].begin < items[b].end && items[b].begin < items[a].end &&
                   packing.offsets[a] < packing.offsets[b] + items[b].size &&
                   packing.offsets[b] < packing.offsets[a] + items[a].size);
    }
  }
  EXPECT_EQ(packing.height, height);
  return height;
}

TEST(LifetimePacking, PiecesOfARectangleEndWithinThreePercent) {
  int beat_greedy = 0;
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const std::vector<LiveItem> items = cutUp(50 + 25 * seed, seed);
    ASSERT_EQ(mostLiveAtOnce(items), kHeight);
    const int64_t height =
        checkedHeight(items, packLifetimes(items, planningStepsFor(items.size())));
    EXPECT_LE(height * 100, kHeight * 103) << seed;
    beat_greedy += height < packLifetimes(items, 0).height ? 1 : 0;
  }
  EXPECT_GE(beat_greedy, 6);
}

TEST(LifetimePacking, AnyBudgetGivesAValidAndRepeatablePacking) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    std::mt19937_64 random(seed);
    std::vector<LiveItem> items(60);
    for (auto& [begin, end, size] : items) {
      begin = static_cast<int64_t>(random() % 40);
      end = begin + 1 + static_cast<int64_t>(random() % 8);
      size = 1 + static_cast<int64_t>(random() % 12);
    }
    const auto steps = static_cast<int64_t>(seed * 20'000);
    const Packing packing = packLifetimes(items, steps);
    EXPECT_GE(checkedHeight(items, packing), mostLiveAtOnce(items));
    EXPECT_EQ(packing.offsets, packLifetimes(items, steps).offsets);
  }
  EXPECT_EQ(packLifetimes({}, 1000).height, 0);
}

}  // namespace
}  // namespace fusewright
