#include "device_lower/analysis/outline.h"

#include <algorithm>
#include <utility>

#include "kernel_ir/launch_facts.h"
#include "kernel_ir/roles.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

class Surveyor {
 public:
  explicit Surveyor(Outline& outline) : outline_(outline) {
    for (const Assumption& assumption : outline.kernel.assumptions) {
      if (assumption.answer && !assumption.condition.is_equality)
        assumed_.assume(assumption.condition);
    }
  }

  void openScope(Scope scope, const kir::Body& body, const Guard& guard) {
    const size_t id = outline_.scopes.size();
    const int end = scope.span.last;
    outline_.scopes.push_back(std::move(scope));
    walk(body, id, guard, true);
    if (id == 0 || outline_.scopes[id].index) outline_.scopes[id].gaps.push_back(end);
  }

 private:
  // `is_open`: every thread that is in the scope gets here.
  void walk(const kir::Body& body, size_t scope, const Guard& guard, bool is_open) {
    for (const kir::Stmt& stmt : body) {
      const auto* loop = stmt.as<kir::For>();
      if (is_open) outline_.scopes[scope].gaps.push_back(stmt.position);
      if (loop != nullptr && loop->isTrivial()) {
        walk(loop->body, scope, guard, is_open);
      } else if (loop != nullptr) {
        openScope({scope,
                   {stmt.position, stmt.end_position},
                   assumed_.proves(atMost(1, loop->extent)),
                   loop->index,
                   loop->extent},
                  loop->body, guard);
      } else if (const auto* branch = stmt.as<kir::If>()) {
        const bool is_scope = holdsBarrier(*branch);
        for (const kir::Body* side : {&branch->body, &branch->otherwise}) {
          if (side->empty()) continue;
          const Guard known = side == &branch->body ? both(guard, branch->guard) : guard;
          if (side == &branch->otherwise) unless_.push_back(branch->guard);
          if (is_scope) {
            openScope({scope, {side->front().position, side->back().end_position}, false}, *side,
                      known);
          } else {
            walk(*side, scope, known, false);
          }
          if (side == &branch->otherwise) unless_.pop_back();
        }
      } else if (const auto* sync = stmt.as<kir::Sync>()) {
        outline_.barriers.push_back({stmt.position, scope, sync->scope, sync->roles});
      } else if (const auto* wait = stmt.as<kir::AwaitCopies>()) {
        complete(*wait, stmt.position, scope);
      } else if (const auto* allocation = stmt.as<kir::Allocate>()) {
        outline_.home_of[allocation->buffer] = scope;
      }
      const kir::RoleSet roles = kir::rolesOf(outline_.kernel, stmt);
      for (kir::Effect& effect : kir::effectsOf(stmt)) {
        outline_.sites_of[effect.access.buffer].push_back(outline_.sites.size());
        if (const auto* copy = stmt.as<kir::Assign>();
            copy != nullptr && copy->is_async && effect.writes)
          in_flight_.push_back(outline_.sites.size());
        outline_.sites.push_back({std::move(effect.access), effect.writes,
                                  both(guard, effect.guard), stmt.position, scope,
                                  effect.writes && stmt.as<kir::BulkCopy>() != nullptr,
                                  stmt.position, scope, unless_, roles});
      }
    }
  }

  // A circular buffer's first copies pass the wait of their prologue, and arrive at the next one:
  // that of the loop which reads them.
  void complete(const kir::AwaitCopies& wait, int position, size_t scope) {
    for (const size_t site : std::exchange(in_flight_, {})) {
      outline_.sites[site].completes = position;
      outline_.sites[site].completes_in = scope;
      if (wait.ends_prologue) in_flight_.push_back(site);
    }
  }

  Outline& outline_;
  Facts assumed_;
  std::vector<size_t> in_flight_;
  std::vector<Guard> unless_;
};

}  // namespace

bool holdsBarrier(const kir::If& branch) {
  return kir::anyStmt(branch.body, kir::is<kir::Sync>) ||
         kir::anyStmt(branch.otherwise, kir::is<kir::Sync>);
}

Outline::Outline(const kir::Kernel& kernel)
    : kernel(kernel), sites_of(kernel.buffers.size()), home_of(kernel.buffers.size()) {
  int end = 0;
  kir::forEachStmt(kernel.body,
                   [&](const kir::Stmt& stmt) { end = std::max(end, stmt.end_position + 1); });
  Surveyor(*this).openScope({.span = {0, end}}, kernel.body, {});
}

size_t Outline::commonScope(size_t a, size_t b) const {
  while (a != b) {
    size_t& deeper = a > b ? a : b;
    deeper = scopes[deeper].parent;
  }
  return a;
}

bool Outline::isSure(const Barrier& barrier) const {
  size_t scope = barrier.scope;
  while (scope != 0 && scopes[scope].is_sure) scope = scopes[scope].parent;
  return scope == 0 && (barrier.roles & kir::kMainRole) != 0;
}

Facts Outline::factsAt(const Site& site) const {
  Facts facts = launchFacts(kernel);
  for (size_t scope = site.scope; scope != 0; scope = scopes[scope].parent) {
    if (const std::optional<Expr>& index = scopes[scope].index)
      facts.bound(*index, scopes[scope].extent);
  }
  facts.assume(site.guard);
  return facts;
}

}  // namespace fusewright
