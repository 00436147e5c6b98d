#include "device_lower/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "device_lower/analysis/bank_conflicts.h"
#include "device_lower/analysis/liveness.h"
#include "device_lower/promotion_advice.h"
#include "kernel_ir/launch.h"

namespace fusewright {

const MemoryPlan::Buffer& MemoryPlan::buffer(std::string_view name) const {
  auto found = std::ranges::find(buffers, name, &Buffer::name);
  if (found == buffers.end() && !name.empty())
    found = std::ranges::find(buffers, name, &Buffer::label);
  FW_CHECK(found != buffers.end(), "the plan has no buffer named '", name,
           "'; inputs, outputs and folded tensors have none");
  return *found;
}

MemoryPlan memoryPlan(const kir::Kernel& kernel, const std::vector<Shape>& sizes) {
  return memoryPlanAt(kernel, sizes.empty() ? Bindings{} : bindSizes(kernel.signature, sizes));
}

MemoryPlan memoryPlanAt(const kir::Kernel& kernel, const Bindings& bindings) {
  const auto valueOf = [&](const Expr& expr) {
    const std::optional<int64_t> value = tryEvaluate(expr, bindings);
    FW_CHECK(value.has_value(), "the plan depends on ", expr,
             "; give memoryPlan the arguments' sizes");
    return value.value_or(0);
  };
  const Outline outline(kernel);
  MemoryPlan plan{.kernel_name = kernel.name,
                  .allocator = kernel.shared_allocator,
                  .target = kernel.target.name,
                  .shared_bytes = valueOf(kernel.shared_bytes),
                  .threads = valueOf(kernel.threadsPerBlock()),
                  .estimated_registers = kir::estimateRegisters(kernel),
                  .positions = outline.scopes[0].span.last};
  plan.occupancy =
      occupancy(kernel.target, plan.threads, plan.estimated_registers, plan.shared_bytes);
  for (const kir::Buffer& buffer : kernel.buffers) {
    if (buffer.input || buffer.output) continue;
    plan.buffers.push_back({buffer.name, buffer.label, buffer.dtype, buffer.memory,
                            std::max<int64_t>(valueOf(buffer.bytes()), 0),
                            buffer.offset ? std::optional(valueOf(*buffer.offset)) : std::nullopt,
                            buffer.lifetime, buffer.alias ? kernel.buffers[*buffer.alias].name : "",
                            buffer.promote_reuse, buffer.note});
  }
  const std::vector<Tenant> tenants = sharedTenants(outline, SharedHome::Allocation);
  std::vector<int64_t> sizes;
  sizes.reserve(tenants.size());
  for (const Tenant& tenant : tenants)
    sizes.push_back(valueOf(kernel.buffers[tenant.host].bytes()));
  plan.lower_bound_bytes = mostBytesLive(tenants, sizes);

  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    if (const auto* sync = stmt.as<kir::Sync>())
      plan.barrier_list.push_back({stmt.position, sync->scope, sync->cause, sync->reason});
  });
  plan.barriers = std::ssize(plan.barrier_list);
  // A plan without sizes can still leave a guard open, such as the last block's.
  Bindings sampled = bindings;
  for (const Expr& symbol : kir::symbolsOf(kernel))
    sampled.emplace(symbol, kernel.target.threads_per_block);
  int last_position = -1;
  for (const Site& site : outline.sites) {
    const kir::Buffer& buffer = kernel.buffers[site.access.buffer];
    // An unswitched copy goes over the same positions again.
    if (buffer.memory != MemoryType::Shared || site.position < last_position) continue;
    last_position = site.position;
    plan.shared_accesses.push_back(
        {site.position, buffer.name, site.writes, bankConflictWays(kernel, site, sampled)});
  }
  plan.advice = promotionAdvice(kernel, bindings, plan);
  return plan;
}

}  // namespace fusewright
