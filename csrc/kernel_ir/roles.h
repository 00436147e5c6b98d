// A kernel with warp roles is one list of statements, of which each role runs its own.
#pragma once

#include "kernel_ir/kernel.h"

namespace fusewright::kir {

// Those that run the statement itself. A loop or a branch has none: it goes with what it holds.
RoleSet rolesOf(const Kernel& kernel, const Stmt& stmt);

// What one role runs, with the positions that it has in the kernel.
Body bodyOf(const Kernel& kernel, size_t role);

// "role 1", or "roles 0, 2"
std::string describeRoles(RoleSet roles);

}  // namespace fusewright::kir
