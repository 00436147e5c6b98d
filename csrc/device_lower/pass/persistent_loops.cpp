#include "device_lower/pass/persistent_loops.h"

#include <algorithm>
#include <set>

#include "kernel_ir/launch_facts.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

// How many iterations meet the condition, if those come first and are the same for a whole block.
std::optional<Expr> iterationsWithin(const Condition& condition, const Expr& index) {
  const auto [slope, rest] = divideTerms(condition.slack, index);
  if (condition.is_equality || slope.varies() || !(-slope - 1).plainlyNonNegative() ||
      !rest.varies() || kir::variesInBlock(rest))
    return std::nullopt;
  return floorDiv(rest - slope, -slope);
}

// Whether an iteration that fails the condition leaves nothing behind.
bool isIdleWithout(const kir::Body& body, const Condition& condition,
                   std::set<kir::BufferId>& own) {
  return std::ranges::all_of(body, [&](const kir::Stmt& stmt) {
    if (const auto* allocate = stmt.as<kir::Allocate>()) own.insert(allocate->buffer);
    if (const auto* loop = stmt.as<kir::For>()) return isIdleWithout(loop->body, condition, own);
    const auto* branch = stmt.as<kir::If>();
    return (branch != nullptr && branch->otherwise.empty() &&
            std::ranges::count(branch->guard, condition) > 0) ||
           !kir::hasEffect(stmt, [&](const kir::Effect& effect) {
             return effect.writes && !own.contains(effect.access.buffer);
           });
  });
}

void bound(kir::For& loop) {
  Guard conditions;
  kir::forEachStmt(loop.body, [&](const kir::Stmt& stmt) {
    if (const auto* branch = stmt.as<kir::If>()) conditions = both(conditions, branch->guard);
  });
  for (const Condition& condition : conditions) {
    const std::optional<Expr> count = iterationsWithin(condition, loop.index);
    std::set<kir::BufferId> own;
    if (!count || !isIdleWithout(loop.body, condition, own)) continue;
    loop.extent = minOf(loop.extent, *count);
    return kir::dropConditions(loop.body, [&](const Condition& each) { return each == condition; });
  }
}

}  // namespace

void boundPersistentLoops(kir::Kernel& kernel, PassContext& /*context*/) {
  if (kernel.roles.empty()) return;
  kir::forEach<kir::For>(kernel.body, [](kir::For& loop) {
    if (loop.type == ParallelType::Serial && !loop.isTrivial()) bound(loop);
  });
}

}  // namespace fusewright
