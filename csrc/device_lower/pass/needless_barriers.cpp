#include "device_lower/pass/needless_barriers.h"

#include <algorithm>

#include "base/text.h"
#include "device_lower/analysis/find_hazards.h"
#include "device_lower/analysis/meetings.h"
#include "device_lower/analysis/promotion.h"

namespace fusewright {
namespace {

// Whether no two threads meet in any of the hazards. Adds to `sizes` what that relies on.
bool rulesOutAll(const Outline& outline, const std::vector<Hazard>& hazards,
                 const std::optional<Bindings>& example, Guard& sizes) {
  // Only a barrier that the example does not need can use many.
  constexpr int64_t kSteps = 1'000'000;
  MeetingSearch search(outline, kSteps);
  const auto isRuledOut = [&](const Hazard& hazard) {
    return search.rulesOut(hazard, example.value_or(Bindings{}));
  };
  if (!std::ranges::all_of(hazards, isRuledOut)) return false;
  for (size_t i = 0; i < hazards.size() && example; ++i) {
    Bindings known = *example;
    for (const Expr& symbol : search.symbolsDeciding(hazards[i])) {
      Bindings fewer = known;
      fewer.erase(symbol);
      if (search.rulesOut(hazards[i], fewer)) {
        known = std::move(fewer);
      } else {
        addTo(sizes, equalTo(symbol, evaluate(symbol, known)));
      }
    }
  }
  return true;
}

}  // namespace

void dropNeedlessBarriers(kir::Kernel& kernel, PassContext& context) {
  if (!context.is_by_hand || !kernel.roles.empty()) return;
  std::vector<int> candidates;
  bool has_tiles = false;
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    has_tiles |= stmt.as<kir::Mma>() != nullptr || stmt.as<kir::BulkCopy>() != nullptr;
    // One with no reason came from `after_pass`. An overlap's is the check on aliases and offsets.
    const auto* sync = stmt.as<kir::Sync>();
    if (sync != nullptr && !sync->reason.empty() && sync->cause != kir::SyncCause::Overlap)
      candidates.push_back(stmt.position);
  });
  // A tile's accesses are only stood in for, and its barriers carry fences too.
  if (has_tiles || candidates.empty()) return;
  Outline outline(kernel);
  const std::vector<Hazard> hazards = findHazards(outline, {});
  const bool is_stack = kernel.shared_allocator == SharedAllocator::Stack;
  const size_t unmet = is_stack ? promotedBarriers(outline).size() : 0;
  Guard sizes;
  std::erase_if(candidates, [&](int position) {
    const std::vector<Barrier> all = outline.barriers;
    std::erase_if(outline.barriers, [&](const Barrier& each) { return each.position == position; });
    std::vector<Hazard> exposed = hazards;
    std::erase_if(exposed, [&](const Hazard& hazard) {
      return isOrdered(outline, hazard, outline.barriers) || !isOrdered(outline, hazard, all);
    });
    const bool is_needed = (is_stack && promotedBarriers(outline).size() > unmet) ||
                           !rulesOutAll(outline, exposed, context.assumptions.example(), sizes);
    if (is_needed) outline.barriers = all;
    return is_needed;
  });
  kir::forEachBody(kernel.body, [&](kir::Body& body) {
    std::erase_if(body, [&](const kir::Stmt& stmt) {
      return stmt.as<kir::Sync>() != nullptr && std::ranges::count(candidates, stmt.position) > 0;
    });
  });
  for (const Condition& size : sizes) context.assumptions.ask(size, "leave out a barrier");
  kernel.shortcut = std::move(sizes);
  for (const int position : candidates)
    kernel.decisions.push_back(
        str("leave out the barrier at ", position, ": no two threads need it"));
}

}  // namespace fusewright
