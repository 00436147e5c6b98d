#include "device_lower/pass/stack_allocator.h"

#include <algorithm>

#include "base/text.h"
#include "device_lower/analysis/liveness.h"

namespace fusewright {
namespace {

class StackAllocator {
 public:
  explicit StackAllocator(kir::Kernel& kernel) : kernel_(kernel) {}

  void run() {
    const Outline outline(kernel_);
    std::vector<Tenant> unborn = sharedTenants(outline, SharedHome::KernelTop);
    kernel_.shared_bytes = 0;
    int count = 0;
    for (const Barrier& barrier : outline.barriers) {
      ++count;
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
      const std::string when = str("at barrier ", count);
      flush(when);
      for (; !stack_.empty() && isDead(stack_.back()); stack_.pop_back()) {
        kernel_.decisions.push_back(str(when, ": pop ", kernel_.buffers[stack_.back().host].name));
      }
    }
    waiting_.insert(waiting_.end(), unborn.begin(), unborn.end());
    flush("at the end");
  }

 private:
  void flush(const std::string& when) {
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
      kernel_.decisions.push_back(str(when, ": push ", buffer.name, " at ", offset));
      stack_.push_back(std::move(tenant));
    }
    waiting_.clear();
  }

  kir::Kernel& kernel_;
  std::vector<Tenant> waiting_;
  std::vector<Tenant> stack_;
};

}  // namespace

void allocateStack(kir::Kernel& kernel, PassContext& /*context*/) { StackAllocator(kernel).run(); }

}  // namespace fusewright
