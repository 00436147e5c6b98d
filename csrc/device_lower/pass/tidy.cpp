#include "device_lower/pass/tidy.h"

#include <algorithm>

#include "device_lower/pass/rejoin_branches.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

// Past this many copies of a statement, unrolling costs more compile time than it saves: so large
// an array would not stay in registers anyway.
constexpr int64_t kMostUnrolledCopies = 256;

kir::If* plainBranch(kir::Stmt& stmt) {
  auto* branch = stmt.as<kir::If>();
  return branch != nullptr && branch->otherwise.empty() ? branch : nullptr;
}

bool isAllocation(const kir::Stmt& stmt) { return stmt.as<kir::Allocate>() != nullptr; }

// The statement's contents, under what is left of its guard once `lifted` is known.
kir::Body without(const Guard& lifted, kir::Stmt stmt) {
  kir::If& branch = *plainBranch(stmt);
  std::erase_if(branch.guard,
                [&](const Condition& each) { return std::ranges::count(lifted, each) > 0; });
  if (branch.guard.empty()) return std::move(branch.body);
  kir::Body body;
  body.push_back(std::move(stmt));
  return body;
}

void liftOutOfLoop(kir::Stmt& stmt) {
  auto* loop = stmt.as<kir::For>();
  if (loop == nullptr || loop->body.empty() || plainBranch(loop->body.back()) == nullptr) return;
  // What a trivial loop declares must stay visible after it.
  if (!std::all_of(loop->body.begin(), loop->body.end() - 1, isAllocation) ||
      (loop->isTrivial() && loop->body.size() > 1))
    return;
  Guard lifted = plainBranch(loop->body.back())->guard;
  std::erase_if(lifted, [&](const Condition& each) {
    return !isLaunch(loop->type) && each.slack.contains(loop->index);
  });
  if (lifted.empty()) return;
  kir::Body rest = without(lifted, std::move(loop->body.back()));
  loop->body.pop_back();
  kir::append(loop->body, std::move(rest));
  const int first = stmt.position;
  const int last = stmt.end_position;
  stmt = kir::guarded(std::move(lifted), std::move(stmt));
  stmt.position = first;
  stmt.end_position = last;
}

void mergeNeighbours(kir::Body& body) {
  kir::Body result;
  for (kir::Stmt& stmt : body) {
    const auto previous = std::find_if_not(result.rbegin(), result.rend(), isAllocation);
    Guard common;
    if (previous != result.rend() && plainBranch(*previous) != nullptr &&
        plainBranch(stmt) != nullptr) {
      common = plainBranch(stmt)->guard;
      std::erase_if(common, [&](const Condition& each) {
        return std::ranges::count(plainBranch(*previous)->guard, each) == 0;
      });
    }
    if (common.empty()) {
      result.push_back(std::move(stmt));
      continue;
    }
    // The declarations between the two move ahead of both.
    std::rotate(previous.base() - 1, previous.base(), result.end());
    const int first = result.back().position;
    const int last = stmt.end_position;
    kir::Body merged = without(common, std::move(result.back()));
    kir::append(merged, without(common, std::move(stmt)));
    result.back() = {kir::If{std::move(common), std::move(merged)}, first, last};
  }
  body = std::move(result);
}

// Returns the most copies of any statement in `body`, and adds the indices into registers.
int64_t markUnrolled(const kir::Kernel& kernel, kir::Body& body,
                     std::vector<Expr>& register_indices) {
  int64_t most = 1;
  for (kir::Stmt& stmt : body) {
    if (auto* branch = stmt.as<kir::If>()) {
      most = std::max({most, markUnrolled(kernel, branch->body, register_indices),
                       markUnrolled(kernel, branch->otherwise, register_indices)});
    } else if (auto* loop = stmt.as<kir::For>()) {
      const auto start = std::ssize(register_indices);
      const int64_t copies = markUnrolled(kernel, loop->body, register_indices);
      const int64_t extent = std::min(loop->extent.asConstant().value_or(kMostUnrolledCopies + 1),
                                      kMostUnrolledCopies + 1);
      if (loop->type == ParallelType::Serial && copies * extent <= kMostUnrolledCopies &&
          std::any_of(register_indices.begin() + start, register_indices.end(),
                      [&](const Expr& index) { return index.contains(loop->index); })) {
        loop->type = ParallelType::Unroll;
      }
      most = std::max(most, loop->type == ParallelType::Unroll
                                ? std::min(copies * extent, kMostUnrolledCopies + 1)
                                : copies);
    }
    for (const kir::Effect& effect : kir::effectsOf(stmt)) {
      if (kernel.buffers[effect.access.buffer].memory == MemoryType::Local)
        register_indices.push_back(effect.access.index);
    }
  }
  return most;
}

}  // namespace

void tidy(kir::Kernel& kernel, PassContext& context) {
  kir::forEachBody(kernel.body, [](kir::Body& body) {
    for (kir::Stmt& stmt : body) liftOutOfLoop(stmt);
    mergeNeighbours(body);
  });
  // The guards that were just lifted may have stood between the two sides of a branch.
  rejoinBranches(kernel, context);
  std::vector<Expr> register_indices;
  markUnrolled(kernel, kernel.body, register_indices);
}

}  // namespace fusewright
