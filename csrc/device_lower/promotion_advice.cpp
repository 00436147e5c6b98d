#include "device_lower/promotion_advice.h"

#include <algorithm>

#include "base/text.h"
#include "device_lower/analysis/outline.h"
#include "device_lower/hand_schedule.h"
#include "device_lower/pass/barriers.h"
#include "device_lower/pass/packed_allocator.h"
#include "device_lower/pass/promote_reuse.h"
#include "device_lower/pass/stack_allocator.h"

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

}  // namespace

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

int64_t bytesWithoutPromotions(const MemoryPlan& plan) {
  kir::Kernel kernel = *plan.kernel;
  for (kir::Buffer& buffer : kernel.buffers) buffer.promote_reuse = false;
  const bool is_automatic =
      kernel.schedule == nullptr || kernel.schedule->options.automatic_promotion;
  return replan(std::move(kernel), plan.bindings, is_automatic, {}).bytes;
}

}  // namespace fusewright
