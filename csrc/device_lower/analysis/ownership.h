// Proves that two accesses meet only within one thread, or within one iteration.
//
// Take an index t, of a thread or a loop, and write a byte's offset in its buffer as
//
//   period * q + slot * t + r        with r + width <= slot and slot * t + r + width <= period.
//
// Then t == (offset % period) / slot: the byte alone says who touches it. Two accesses with the
// same slot and period agree on that wherever their buffers start a multiple of the period apart.
// Two accesses that both run backwards count t from its last value.
#pragma once

#include <optional>
#include <vector>

#include "device_lower/analysis/outline.h"

namespace fusewright {

class Ownership {
 public:
  explicit Ownership(const Outline& outline) : outline_(outline), facts_(outline.sites.size()) {}

  // The period at which two sites agree on `index`, if they do.
  std::optional<Expr> period(size_t a, size_t b, const Expr& index) const;
  // The periods at which they agree on the whole thread index, if they do.
  std::optional<std::vector<Expr>> threadPeriods(size_t a, size_t b) const;

  // Whether every access of either buffer agrees with every access of the other.
  bool keepsOwners(kir::BufferId a, kir::BufferId b) const;

 private:
  const Facts& factsAt(size_t site) const;

  const Outline& outline_;
  mutable std::vector<std::optional<Facts>> facts_;
};

}  // namespace fusewright
