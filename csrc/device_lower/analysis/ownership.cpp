#include "device_lower/analysis/ownership.h"

#include <algorithm>

namespace fusewright {
namespace {

// offset == slot * place + rest
struct Digit {
  Expr slot;
  Expr place;  // the index, or its distance from its last value
  Expr rest;
  int64_t width;
  const Facts* facts;
};

std::optional<Digit> digitOf(const kir::Kernel& kernel, const Site& site, const Facts& facts,
                             const Expr& index) {
  const int64_t element = sizeOf(kernel.buffers[site.access.buffer].dtype);
  const auto [slot, rest] = divideTerms(facts.simplify(site.access.index) * element, index);
  if (slot == 0 || slot.varies() || rest.contains(index)) return std::nullopt;
  const int64_t width = element * site.access.width;
  if (const Expr* extent = facts.extentOf(index); extent != nullptr && (-slot).plainlyNonNegative())
    return Digit{-slot, *extent - 1 - index, rest + slot * (*extent - 1), width, &facts};
  return Digit{slot, index, rest, width, &facts};
}

// The slots of all the values that the index can take, and the strides of the other indices.
void suggestPeriods(const Digit& digit, const Expr& index, std::vector<Expr>& periods) {
  const auto suggest = [&](const Expr& period) {
    if (period != 0 && !period.varies() && std::ranges::count(periods, period) == 0)
      periods.push_back(period);
  };
  for (const Expr& known : digit.facts->nonNegatives()) {
    if (known.contains(index)) suggest(digit.slot * (known + index + 1));
  }
  if (const Expr* extent = digit.facts->extentOf(index)) suggest(digit.slot * *extent);
  for (const Expr& other : symbolsOf(digit.rest)) {
    if (other.varies()) suggest(divideTerms(digit.rest, other).quotient);
  }
  // The stage of a circular buffer.
  for (const auto& [coefficient, monomial] : digit.rest.terms()) {
    for (const Expr& atom : monomial.factors()) {
      if (atom.kind() == Expr::Kind::Mod && atom.varies())
        suggest(divideTerms(digit.rest, atom).quotient);
    }
  }
}

bool fitsPeriod(const Digit& digit, int64_t origin, const Expr& period) {
  const Expr within = divideTerms(digit.rest - origin, period).rest;
  return digit.facts->provesWithin(within, digit.slot - digit.width + 1) &&
         digit.facts->proves(atMost(digit.slot * digit.place + within + digit.width, period));
}

}  // namespace

const Facts& Ownership::factsAt(size_t site) const {
  std::optional<Facts>& facts = facts_[site];
  if (!facts) facts = outline_.factsAt(outline_.sites[site]);
  return *facts;
}

std::optional<Expr> Ownership::period(size_t a, size_t b, const Expr& index) const {
  // A swizzle keeps the elements of one buffer apart, but moves them among another's.
  const kir::BufferId first_buffer = outline_.sites[a].access.buffer;
  const kir::BufferId second_buffer = outline_.sites[b].access.buffer;
  if (first_buffer != second_buffer && outline_.kernel.buffers[first_buffer].swizzle +
                                               outline_.kernel.buffers[second_buffer].swizzle >
                                           0)
    return std::nullopt;
  const auto isPinned = [&](size_t site) { return factsAt(site).proves(atMost(index, 0)); };
  if (isPinned(a) && isPinned(b)) return 1;
  const std::optional<Digit> first = digitOf(outline_.kernel, outline_.sites[a], factsAt(a), index);
  const std::optional<Digit> second =
      digitOf(outline_.kernel, outline_.sites[b], factsAt(b), index);
  if (!first || !second || first->slot != second->slot || first->place != second->place)
    return std::nullopt;
  std::vector<Expr> candidates;
  suggestPeriods(*first, index, candidates);
  suggestPeriods(*second, index, candidates);
  // Offsets may be counted from any byte, as long as it is the same for both.
  const int64_t origin = first->rest.offset();
  for (const Expr& candidate : candidates) {
    const auto fitsFrom = [&](int64_t byte) {
      return fitsPeriod(*first, byte, candidate) && fitsPeriod(*second, byte, candidate);
    };
    if (fitsFrom(0) || (origin != 0 && fitsFrom(origin))) return candidate;
  }
  return std::nullopt;
}

std::optional<std::vector<Expr>> Ownership::threadPeriods(size_t a, size_t b) const {
  std::vector<Expr> periods;
  for (const ParallelType type : kThreadTypes) {
    if (outline_.kernel.launch[type] == 1) continue;
    const std::optional<Expr> found = period(a, b, kir::launchIndex(type));
    if (!found) return std::nullopt;
    periods.push_back(*found);
  }
  return periods;
}

bool Ownership::keepsOwners(kir::BufferId a, kir::BufferId b) const {
  for (const size_t first : outline_.sites_of[a]) {
    for (const size_t second : outline_.sites_of[b]) {
      if (!threadPeriods(first, second)) return false;
    }
  }
  return true;
}

}  // namespace fusewright
