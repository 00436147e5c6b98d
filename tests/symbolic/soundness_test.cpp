// Whatever is rewritten or proven must hold at every point of a small box.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/arithmetic.h"
#include "base/text.h"
#include "symbolic/facts.h"

namespace fusewright::test {
namespace {

using Values = std::vector<int64_t>;

// An expression, and its value at each point by plain arithmetic, which no rewrite has touched.
struct Sample {
  Expr expr;
  Values values;
};

// Random expressions in a size n, an integer s, and indices i and j with random bounds.
class Box {
 public:
  explicit Box(uint32_t seed) : random_(seed) {
    const std::array<Expr, 5> extents = {1, 4, n_, n_ + 1, ceilDiv(n_, 2)};
    const Expr& i_extent = extents.at(below(extents.size()));
    const Expr& j_extent = extents.at(below(extents.size()));
    facts.bound(i_, i_extent);
    facts.bound(j_, j_extent);
    for (const int64_t n : {1, 2, 3, 6}) {
      for (const int64_t s : {-5, 0, 2}) {
        for (int64_t i = 0; i < evaluate(i_extent, {{n_, n}}); ++i) {
          for (int64_t j = 0; j < evaluate(j_extent, {{n_, n}}); ++j)
            points.push_back({{n_, n}, {s_, s}, {i_, i}, {j_, j}});
        }
      }
    }
  }

  Sample draw(int depth) {
    if (depth == 0) {
      const std::array<Expr, 7> leaves = {i_, j_, i_, j_, n_, s_, below(12) - 3};
      return leaf(leaves.at(below(leaves.size())));
    }
    const Sample a = draw(depth - 1);
    const Sample b = draw(static_cast<int>(below(depth)));
    // Proofs take divisors to be positive.
    const std::array<Expr, 8> divisors = {2, 3, 4, 8, n_, n_, 2 * n_, j_ + 1};
    const Sample d = leaf(divisors.at(below(divisors.size())));
    const auto divide = [](const auto& x, const auto& y) { return floorDiv(x, y); };
    const auto modulo = [](const auto& x, const auto& y) { return floorMod(x, y); };
    switch (below(10)) {
      case 0: return combine(a, b, std::plus{});
      case 1: return combine(a, b, std::minus{});
      case 2: return combine(a, draw(0), std::multiplies{});
      case 3:
      case 4: return combine(combine(a, d, std::multiplies{}), b, std::plus{});
      case 5: return combine(a, d, divide);
      case 6: return combine(a, d, modulo);
      case 7:  // a split index that is merged again, with the right extent or a wrong one
        return combine(combine(combine(a, d, divide), below(2) == 0 ? d : b, std::multiplies{}),
                       combine(a, d, modulo), std::plus{});
      case 8: return {minOf(a.expr, b.expr), zip(a, b, std::ranges::min)};
      default: return {maxOf(a.expr, b.expr), zip(a, b, std::ranges::max)};
    }
  }

  // Adds a random fact, and drops the points that break it.
  void narrow() {
    const Condition condition = drawCondition(1);
    facts.assume(condition);
    std::erase_if(points, [&](const Bindings& point) { return !holds(condition, point); });
  }

  Condition drawCondition(int depth) {
    const Expr a = draw(depth).expr;
    const Expr b = draw(1).expr;
    return below(6) == 0 ? equalTo(a, b) : atMost(a, b);
  }

  Values valuesOf(const Expr& expr) const {
    Values values;
    for (const Bindings& point : points) values.push_back(evaluate(expr, point));
    return values;
  }

  Facts facts;
  std::vector<Bindings> points;

 private:
  int64_t below(size_t count) { return static_cast<int64_t>(random_() % count); }
  Sample leaf(const Expr& expr) const { return {expr, valuesOf(expr)}; }

  static Values zip(const Sample& a, const Sample& b,
                    const std::function<int64_t(int64_t, int64_t)>& operation) {
    Values values(a.values.size());
    std::ranges::transform(a.values, b.values, values.begin(), operation);
    return values;
  }

  template <class Operation>
  static Sample combine(const Sample& a, const Sample& b, Operation operation) {
    return {operation(a.expr, b.expr), zip(a, b, operation)};
  }

  std::mt19937 random_;
  Expr n_ = Expr::symbol("n", Expr::Role::Size);
  Expr s_ = Expr::symbol("s", Expr::Role::Integer);
  Expr i_ = Expr::symbol("i", Expr::Role::Index);
  Expr j_ = Expr::symbol("j", Expr::Role::Index);
};

constexpr uint32_t kBoxes = 300;
constexpr int kDrawsPerBox = 10;

TEST(SymbolicSoundness, RewritesKeepEveryValue) {
  int simplified = 0;
  for (uint32_t seed = 0; seed < kBoxes; ++seed) {
    Box box(seed);
    if (seed % 2 == 1) box.narrow();
    for (int draw = 0; draw < kDrawsPerBox; ++draw) {
      const auto [expr, values] = box.draw(3);
      const Expr simple = box.facts.simplify(expr);
      ASSERT_EQ(box.valuesOf(expr), values) << str("seed ", seed, ": ", expr);
      ASSERT_EQ(box.valuesOf(simple), values) << str("seed ", seed, ": ", expr, " to ", simple);
      simplified += simple != expr ? 1 : 0;
    }
  }
  EXPECT_GT(simplified, kBoxes);
}

// A bound that is off by one is the likeliest to be proven by mistake.
TEST(SymbolicSoundness, NoBoundIsProvenPastTheTruth) {
  int tight = 0;
  for (uint32_t seed = 0; seed < kBoxes; ++seed) {
    Box box(seed);
    for (uint32_t fact = 0; fact < seed % 3; ++fact) box.narrow();
    for (int draw = 0; draw < kDrawsPerBox && !box.points.empty(); ++draw) {
      const auto [expr, values] = box.draw(1 + draw % 3);
      const auto [least, most] = std::ranges::minmax(values);
      ASSERT_FALSE(box.facts.proves(lessThan(least, expr))) << str("seed ", seed, ": ", expr);
      ASSERT_FALSE(box.facts.proves(lessThan(expr, most))) << str("seed ", seed, ": ", expr);
      tight += box.facts.proves(atMost(least, expr)) ? 1 : 0;
    }
  }
  EXPECT_GT(tight, kBoxes);
}

TEST(SymbolicSoundness, ASimplifiedGuardHoldsAtTheSamePoints) {
  int shortened = 0;
  for (uint32_t seed = 0; seed < kBoxes; ++seed) {
    Box box(seed);
    for (int draw = 0; draw < kDrawsPerBox; ++draw) {
      const Guard guard = {box.drawCondition(1), box.drawCondition(2), box.drawCondition(1)};
      const Guard simple = box.facts.simplify(guard);
      for (const Bindings& point : box.points) {
        ASSERT_EQ(holds(simple, point), holds(guard, point))
            << str("seed ", seed, ": ", guard, " to ", simple);
      }
      shortened += simple.size() < guard.size() ? 1 : 0;
    }
  }
  EXPECT_GT(shortened, kBoxes);
}

}  // namespace
}  // namespace fusewright::test
