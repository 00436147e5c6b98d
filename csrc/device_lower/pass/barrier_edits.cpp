#include "device_lower/pass/barrier_edits.h"

namespace fusewright {
namespace {

// `stmt` under one side of a branch, with the branch pushed down to single statements.
kir::Stmt under(const Guard& guard, bool where_true, kir::Stmt stmt) {
  if (stmt.as<kir::Allocate>() != nullptr) return stmt;
  if (auto* loop = stmt.as<kir::For>()) {
    for (kir::Stmt& inner : loop->body) inner = under(guard, where_true, std::move(inner));
    return stmt;
  }
  kir::If branch{guard};
  (where_true ? branch.body : branch.otherwise).push_back(std::move(stmt));
  return {std::move(branch)};
}

}  // namespace

void openBranches(kir::Body& body) {
  kir::forEachBody(body, [](kir::Body& list) {
    kir::Body opened;
    for (kir::Stmt& stmt : list) {
      auto* branch = stmt.as<kir::If>();
      if (branch == nullptr || holdsBarrier(*branch)) {
        opened.push_back(std::move(stmt));
        continue;
      }
      for (kir::Stmt& inner : branch->body)
        opened.push_back(under(branch->guard, true, std::move(inner)));
      for (kir::Stmt& inner : branch->otherwise)
        opened.push_back(under(branch->guard, false, std::move(inner)));
    }
    list = std::move(opened);
  });
}

void insertPlanned(kir::Kernel& kernel, const std::vector<PlannedBarrier>& planned) {
  if (planned.empty()) return;
  const auto appendThoseAt = [&](int position, kir::Body& body) {
    for (const PlannedBarrier& barrier : planned) {
      if (barrier.place.position != position) continue;
      body.emplace_back(kir::Stmt{barrier.sync}).as<kir::Sync>()->roles = barrier.place.roles;
    }
  };
  kir::forEachBody(kernel.body, [&](kir::Body& list) {
    kir::Body result;
    for (kir::Stmt& stmt : list) {
      appendThoseAt(stmt.position, result);
      if (auto* loop = stmt.as<kir::For>()) appendThoseAt(stmt.end_position, loop->body);
      result.push_back(std::move(stmt));
    }
    list = std::move(result);
  });
  kir::number(kernel.body);
}

}  // namespace fusewright
