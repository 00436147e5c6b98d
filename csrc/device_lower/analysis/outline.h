// A kernel seen as its accesses, barriers and scopes, by position. Trivial loops open no scope: if
// they did, one block-bound loop around the kernel would make every lifetime the same.
#pragma once

#include <vector>

#include "kernel_ir/kernel.h"
#include "symbolic/facts.h"

namespace fusewright {

// The kernel, a loop that is not trivial, or a branch that holds a barrier.
struct Scope {
  size_t parent = 0;
  Interval span;
  bool is_sure = true;        // runs whenever its parent does
  std::optional<Expr> index;  // of a loop
  Expr extent;
  // The positions that a barrier of this scope can be put in front of. The last is its end.
  std::vector<int> gaps;
};

struct Site {
  kir::Access access;
  bool writes;
  Guard guard;  // all that it stands under
  int position;
  size_t scope;
  bool is_bulk = false;  // an mbarrier orders it before the reads of its buffer
  int completes;         // for an asynchronous write, the position of its wait
  size_t completes_in = scope;
  std::vector<Guard> unless;  // it is on the other side of branches with these guards
  kir::RoleSet roles = kir::kMainRole;
};

// It stands just ahead of `position`, so that it can be a real statement or a planned one.
struct Barrier {
  int position;
  size_t scope;
  kir::SyncScope reach = kir::SyncScope::Block;
  kir::RoleSet roles = kir::kMainRole;
};

struct PlannedBarrier {
  Barrier place;
  kir::Sync sync;
};

// The kernel must be numbered, and must outlive the outline unchanged.
struct Outline {
  explicit Outline(const kir::Kernel& kernel);

  bool encloses(size_t outer, size_t scope) const { return commonScope(outer, scope) == outer; }
  size_t commonScope(size_t a, size_t b) const;
  // Whether the main role passes it in every launch.
  bool isSure(const Barrier& barrier) const;
  // Ranges and guards that hold at the site.
  Facts factsAt(const Site& site) const;

  const kir::Kernel& kernel;
  std::vector<Scope> scopes;  // a parent comes first
  std::vector<Site> sites;    // in program order
  std::vector<Barrier> barriers;
  std::vector<std::vector<size_t>> sites_of;  // by buffer
  std::vector<size_t> home_of;                // by buffer, the scope of its Allocate
};

bool holdsBarrier(const kir::If& branch);

}  // namespace fusewright
