#include "device_lower/memory_plan.h"

#include <algorithm>

#include "base/error.h"
#include "device_lower/analysis/bank_conflicts.h"
#include "device_lower/analysis/liveness.h"
#include "device_lower/pass/barriers.h"
#include "device_lower/pass/packed_allocator.h"
#include "device_lower/pass/promote_reuse.h"
#include "device_lower/pass/stack_allocator.h"
#include "kernel_ir/launch.h"

namespace fusewright {
namespace {

struct Outcome {
  int64_t bytes = 0;
  int64_t barriers = 0;
};

// What the kernel's allocator would do with `promoted` promoted too.
Outcome replan(kir::Kernel kernel, const Bindings& bindings, bool automatic_promotion,
               const std::vector<kir::BufferId>& promoted) {
  for (kir::Buffer& buffer : kernel.buffers) buffer.offset.reset();
  for (const kir::BufferId id : promoted) kernel.buffers[id].promote_reuse = true;
  kir::forEachBody(kernel.body, [](kir::Body& body) {
    std::erase_if(body, [](const kir::Stmt& stmt) {
      return stmt.as<kir::Sync>() != nullptr &&
             stmt.as<kir::Sync>()->cause != kir::SyncCause::DataFlow;
    });
  });
  const LowerOptions options{.shared_allocator = kernel.shared_allocator,
                             .automatic_promotion = automatic_promotion,
                             .target = kernel.target};
  PassContext context{options, Assumptions(bindings)};
  insertBarriers(kernel, context);
  if (kernel.shared_allocator == SharedAllocator::Stack) {
    insertPromotedBarriers(kernel, context);
    allocateStack(kernel, context);
  } else {
    allocatePacked(kernel, context);
  }
  insertBarriers(kernel, context);
  return {evaluate(kernel.shared_bytes, bindings), std::ssize(Outline(kernel).barriers)};
}

std::vector<std::string> promotionAdvice(const kir::Kernel& kernel, const Bindings& bindings,
                                         const MemoryPlan& plan) {
  std::vector<std::string> advice;
  if (plan.shared_bytes <= plan.lower_bound_bytes) return advice;
  // Advice is measured from the plan at hand, which may or may not have promotions of its own.
  Outcome base = replan(kernel, bindings, /*automatic_promotion=*/false, {});
  const bool automatic_promotion = base.bytes > plan.shared_bytes;
  if (automatic_promotion) base = replan(kernel, bindings, automatic_promotion, {});
  int64_t least_bytes = base.bytes;
  const auto consider = [&](const std::vector<kir::BufferId>& promoted, int64_t to_beat) {
    const Outcome outcome = replan(kernel, bindings, automatic_promotion, promoted);
    if (outcome.bytes >= to_beat || outcome.bytes >= plan.shared_bytes) return;
    least_bytes = std::min(least_bytes, outcome.bytes);
    const int64_t barriers = outcome.barriers - base.barriers;
    const int64_t resident =
        occupancy(kernel.target, plan.threads, plan.estimated_registers, outcome.bytes)
            .blocks_per_sm;
    advice.push_back(
        str("promoting ",
            join(promoted, " and ", [&](kir::BufferId id) { return kernel.buffers[id].name; }),
            " saves ", formatBytes(plan.shared_bytes - outcome.bytes), " for ",
            barriers <= 0   ? "no barrier"
            : barriers == 1 ? "one barrier"
                            : str(barriers, " barriers"),
            ": ",
            resident > plan.occupancy.blocks_per_sm ? str(plan.occupancy.blocks_per_sm, " → ")
                                                    : "still ",
            resident, " blocks an SM"));
  };
  int last_birth = 0;
  for (const kir::Buffer& buffer : kernel.buffers) {
    if (buffer.memory == MemoryType::Shared)
      last_birth = std::max(last_birth, buffer.lifetime.outer.first);
  }
  std::vector<kir::BufferId> candidates;
  for (kir::BufferId id = 0; id < kernel.buffers.size(); ++id) {
    const kir::Buffer& buffer = kernel.buffers[id];
    if (buffer.memory != MemoryType::Shared || buffer.promote_reuse || buffer.is_scratch ||
        buffer.lifetime.outer.last >= last_birth)
      continue;
    candidates.push_back(id);
    consider({id}, base.bytes);
  }
  if (candidates.size() > 1) consider(candidates, least_bytes);
  return advice;
}

}  // namespace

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
