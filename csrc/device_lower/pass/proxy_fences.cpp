#include "device_lower/pass/proxy_fences.h"

#include <algorithm>
#include <set>

namespace fusewright {

void addProxyFences(kir::Kernel& kernel, PassContext& /*context*/) {
  std::set<kir::BufferId> multiplied;
  std::set<kir::BufferId> loaded;
  std::set<kir::BufferId> stored;
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    const auto* product = stmt.as<kir::Mma>();
    if (product != nullptr && product->by_warpgroup) {
      multiplied.insert({product->a.origin.buffer, product->b.origin.buffer});
    } else if (product != nullptr || stmt.as<kir::Assign>() != nullptr) {
      for (const kir::Effect& effect : kir::effectsOf(stmt))
        (effect.writes ? stored : loaded).insert(effect.access.buffer);
    }
  });
  const auto feedsProduct = [&](kir::RoleSet roles, const kir::Stmt& stmt) {
    return std::ranges::any_of(multiplied, [&](kir::BufferId id) {
      return stored.contains(id) && kernel.buffers[id].roles == roles &&
             kernel.buffers[id].lifetime.outer.overlaps({stmt.position, stmt.position});
    });
  };
  kir::forEachBody(kernel.body, [&](kir::Body& body) {
    for (kir::Stmt& stmt : body) {
      if (auto* copy = stmt.as<kir::BulkCopy>()) {
        copy->has_proxy_fence = loaded.contains(copy->target.buffer);
      } else if (auto* sync = stmt.as<kir::Sync>()) {
        sync->has_proxy_fence = sync->roles == kir::kMainRole && feedsProduct(sync->roles, stmt);
      } else if (auto* mbarrier = stmt.as<kir::Mbarrier>()) {
        mbarrier->has_proxy_fence = mbarrier->arrives && mbarrier->roles != kir::kMainRole &&
                                    feedsProduct(mbarrier->roles, stmt);
      }
    }
  });
}

}  // namespace fusewright
