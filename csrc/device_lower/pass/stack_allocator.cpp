#include "device_lower/pass/stack_allocator.h"

#include <algorithm>

#include "base/text.h"
#include "device_lower/analysis/liveness.h"
#include "device_lower/pass/barriers.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

class StackAllocator {
 public:
  explicit StackAllocator(kir::Kernel& kernel) : kernel_(kernel) {}

  void run(PassContext& context) {
    const Outline outline(kernel_);
    std::vector<Tenant> unborn = sharedTenants(outline, SharedHome::KernelTop);
    kernel_.shared_bytes = 0;
    for (const Barrier& barrier : outline.barriers) {
      const size_t when = &barrier - outline.barriers.data();
      if (!outline.isSure(barrier)) continue;
      const auto isBorn = [&](const Tenant& tenant) {
        return tenant.outer.first < barrier.position;
      };
      const auto isDead = [&](const Tenant& tenant) {
        return tenant.outer.last < barrier.position;
      };
      std::ranges::copy_if(unborn, std::back_inserter(waiting_), isBorn);
      std::erase_if(unborn, isBorn);
      // Waiting lets a buffer that is born later but lives longer go underneath.
      if (!waiting_.empty() && std::ranges::none_of(waiting_, isDead)) continue;
      flush(when);
      for (; !stack_.empty() && isDead(stack_.back()); stack_.pop_back()) {
        steps_.emplace_back(when, str("pop ", kernel_.buffers[stack_.back().host].name));
      }
    }
    waiting_.insert(waiting_.end(), unborn.begin(), unborn.end());
    flush(outline.barriers.size());
    recordSteps(context);
  }

 private:
  // Barriers are named by the positions that they will have once overlaps have added theirs.
  void recordSteps(PassContext& context) {
    const size_t known = Outline(kernel_).barriers.size();
    kir::Kernel final_kernel = kernel_;
    kir::forEach<kir::Sync>(final_kernel.body,
                            [](kir::Sync& sync) { sync.cause = kir::SyncCause::Promotion; });
    if (known > 0) insertBarriers(final_kernel, context);
    std::vector<std::string> moments;
    kir::forEachStmt(final_kernel.body, [&](const kir::Stmt& stmt) {
      const auto* sync = stmt.as<kir::Sync>();
      if (sync != nullptr && sync->cause == kir::SyncCause::Promotion)
        moments.push_back(str("at the barrier at ", stmt.position));
    });
    moments.emplace_back("at the end");
    for (const auto& [when, step] : steps_)
      kernel_.decisions.push_back(str(moments[when], ": ", step));
  }

  void flush(size_t when) {
    std::ranges::sort(waiting_, std::greater{}, [](const Tenant& tenant) {
      return std::pair(tenant.outer.last, tenant.host);
    });
    for (Tenant& tenant : waiting_) {
      kir::Buffer& buffer = kernel_.buffers[tenant.host];
      Expr offset = 0;
      if (!stack_.empty()) {
        const kir::Buffer& top = kernel_.buffers[stack_.back().host];
        offset = roundUp(top.offset.value_or(0) + top.bytes(),
                         std::max(kSharedAlignment, buffer.alignment));
      }
      buffer.offset = offset;
      const Expr end = offset + buffer.bytes();
      kernel_.shared_bytes = Facts().proves(atMost(kernel_.shared_bytes, end))
                                 ? end
                                 : maxOf(kernel_.shared_bytes, end);
      steps_.emplace_back(when, str("push ", buffer.name, " at ", offset));
      stack_.push_back(std::move(tenant));
    }
    waiting_.clear();
  }

  kir::Kernel& kernel_;
  std::vector<Tenant> waiting_;
  std::vector<Tenant> stack_;
  std::vector<std::pair<size_t, std::string>> steps_;  // each with the number of its barrier
};

}  // namespace

void allocateStack(kir::Kernel& kernel, PassContext& context) {
  StackAllocator(kernel).run(context);
}

}  // namespace fusewright
