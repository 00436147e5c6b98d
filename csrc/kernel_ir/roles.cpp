#include "kernel_ir/roles.h"

#include "base/text.h"

namespace fusewright::kir {

RoleSet rolesOf(const Kernel& kernel, const Stmt& stmt) {
  if (const auto* sync = stmt.as<Sync>()) return sync->roles;
  if (const auto* mbarrier = stmt.as<Mbarrier>()) return mbarrier->roles;
  if (const auto* allocate = stmt.as<Allocate>()) return kernel.buffers[allocate->buffer].roles;
  if (const auto* uniform = stmt.as<UniformIndex>())
    return kernel.buffers[uniform->source.buffer].roles;
  if (stmt.as<For>() != nullptr || stmt.as<If>() != nullptr) return 0;
  if (kernel.roles.empty() || stmt.as<AwaitPredecessor>() != nullptr) return kernel.allRoles();
  RoleSet roles = 0;
  bool writes = false;
  for (const Effect& effect : effectsOf(stmt)) {
    if (effect.writes) roles |= kernel.buffers[effect.access.buffer].roles;
    writes |= effect.writes;
  }
  return writes ? roles : kMainRole;
}

Body bodyOf(const Kernel& kernel, size_t role) {
  Body body = kernel.body;
  forEachBody(body, [&](Body& list) {
    std::erase_if(list, [&](const Stmt& stmt) {
      if (const auto* loop = stmt.as<For>()) return loop->body.empty();
      if (const auto* branch = stmt.as<If>())
        return branch->body.empty() && branch->otherwise.empty();
      return (rolesOf(kernel, stmt) & onlyRole(role)) == 0;
    });
  });
  return body;
}

std::string describeRoles(RoleSet roles) {
  std::vector<size_t> numbers;
  for (size_t role = 0; roles >> role != 0; ++role) {
    if ((roles & onlyRole(role)) != 0) numbers.push_back(role);
  }
  return str(numbers.size() == 1 ? "role " : "roles ", join(numbers));
}

}  // namespace fusewright::kir
