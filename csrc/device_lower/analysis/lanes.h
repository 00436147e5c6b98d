// How an expression changes across the lanes of a vector.
#pragma once

#include <optional>

#include "symbolic/assumptions.h"

namespace fusewright {

class Lanes {
 public:
  // `lane` runs over [0, width). What cannot be proven of the arguments is put to `assumptions`:
  // demanded if `is_required`, and otherwise only asked.
  Lanes(Expr lane, int64_t width, Assumptions& assumptions, bool is_required, std::string purpose)
      : lane_(std::move(lane)),
        width_(width),
        assumptions_(assumptions),
        is_required_(is_required),
        purpose_(std::move(purpose)) {}

  // The first lane's index, if the lanes are consecutive.
  std::optional<Expr> start(const Expr& index) const;
  bool isMultiple(const Expr& expr) const;  // of the width
  // That it holds in every lane, or in any, if one lane decides that.
  enum class Quantifier : uint8_t { Every, Any };
  std::optional<Condition> across(Quantifier lanes, const Condition& condition) const;
  // The condition without the lane, if it holds for all lanes or for none.
  std::optional<Condition> uniform(const Condition& condition) const;
  // The same value with the lane outside every division, as far as that can be arranged.
  Expr separated(const Expr& expr) const;
  bool holds(const Condition& condition) const;

 private:
  // base + step * lane
  struct Line {
    Expr base;
    Expr step;
  };

  std::optional<Line> lineOf(const Expr& expr) const;

  Expr lane_;
  int64_t width_;
  Assumptions& assumptions_;
  bool is_required_;
  std::string purpose_;
};

// Proves it, or else makes it a demand on the arguments. False if it is neither.
inline bool demandMultiple(const Expr& expr, int64_t factor, Assumptions& assumptions,
                           std::string purpose) {
  return Lanes(0, factor, assumptions, /*is_required=*/true, std::move(purpose)).isMultiple(expr);
}

}  // namespace fusewright
