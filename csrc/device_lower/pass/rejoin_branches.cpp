#include "device_lower/pass/rejoin_branches.h"

#include "kernel_ir/traversal.h"
#include "symbolic/slacks.h"

namespace fusewright {
namespace {

// `if (g) {} else { a }` as all that a loop holds, with g the same in every iteration.
void liftElseOutOfLoop(kir::Stmt& stmt) {
  auto* loop = stmt.as<kir::For>();
  auto* branch = loop != nullptr && loop->body.size() == 1 ? loop->body[0].as<kir::If>() : nullptr;
  if (branch == nullptr || !branch->body.empty() || dependsOn(branch->guard, loop->index)) return;
  kir::If lifted{std::move(branch->guard)};
  loop->body = kir::Body(std::move(branch->otherwise));
  lifted.otherwise.push_back(stmt);
  stmt.node = std::move(lifted);
}

void rejoinSides(kir::Body& body) {
  kir::Body result;
  for (kir::Stmt& stmt : body) {
    liftElseOutOfLoop(stmt);
    auto* branch = stmt.as<kir::If>();
    auto* previous = result.empty() ? nullptr : result.back().as<kir::If>();
    if (branch == nullptr || previous == nullptr || branch->guard != previous->guard ||
        (!branch->body.empty() && !previous->otherwise.empty())) {
      result.push_back(std::move(stmt));
      continue;
    }
    kir::append(previous->body, std::move(branch->body));
    kir::append(previous->otherwise, std::move(branch->otherwise));
    result.back().end_position = stmt.end_position;
  }
  body = std::move(result);
}

}  // namespace

void rejoinBranches(kir::Kernel& kernel, PassContext& /*context*/) {
  kir::forEachBody(kernel.body, rejoinSides);
}

}  // namespace fusewright
