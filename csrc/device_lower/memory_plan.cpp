#include "device_lower/memory_plan.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "base/error.h"
#include "device_lower/analysis/bank_conflicts.h"
#include "device_lower/analysis/liveness.h"
#include "device_lower/promotion_advice.h"
#include "kernel_ir/launch.h"
#include "kernel_ir/roles.h"

namespace fusewright {
namespace {

// From the top down, by the buffer that ends highest below; of equals, one that is live beside it.
std::vector<std::string> peakOf(const MemoryPlan& plan) {
  std::vector<std::string> names;
  int64_t level = plan.shared_bytes;
  for (Interval above; level > 0;) {
    const auto rankOf = [&](const MemoryPlan::Buffer& each) {
      const int64_t end = each.offset.value_or(level) + each.bytes;
      return std::pair(each.bytes > 0 && end <= level && each.alias.empty() ? end : 0,
                       each.lifetime.outer.overlaps(above));
    };
    const auto below = std::ranges::max_element(plan.buffers, {}, rankOf);
    if (below == plan.buffers.end() || rankOf(*below).first == 0) break;
    names.insert(names.begin(), below->name);
    level = below->offset.value_or(0);
    above = below->lifetime.outer;
  }
  return names;
}

MemoryPlan::Role laneOf(const kir::Kernel& kernel, size_t role) {
  MemoryPlan::Role lane{kernel.roles[role].warps, kernel.roles[role].registers};
  kir::forEachStmt(kir::bodyOf(kernel, role), [&](const kir::Stmt& stmt) {
    const auto* copy = stmt.as<kir::BulkCopy>();
    const auto* mbarrier = stmt.as<kir::Mbarrier>();
    if (copy != nullptr && copy->signal)
      lane.signals.push_back({stmt.position, kernel.buffers[copy->signal->buffer].name, false});
    if (mbarrier != nullptr && !mbarrier->changes())
      lane.signals.push_back(
          {stmt.position, kernel.buffers[mbarrier->at.buffer].name, mbarrier->waits()});
  });
  return lane;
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

bool MemoryPlan::sharesBytes(std::string_view a, std::string_view b) const {
  const Buffer& first = buffer(a);
  const Buffer& second = buffer(b);
  if (first.offset && second.offset) {
    return std::max(*first.offset, *second.offset) <
           std::min(*first.offset + first.bytes, *second.offset + second.bytes);
  }
  const auto hostOf = [](const Buffer& each) {
    return each.alias.empty() ? each.name : each.alias;
  };
  return hostOf(first) == hostOf(second);
}

std::string MemoryPlan::labelOf(std::string_view name) const {
  // Scratch is named after its tensor, as T3_partials is.
  for (const std::string_view owner : {name, name.substr(0, name.find('_'))}) {
    const auto own = std::ranges::find(buffers, owner, &Buffer::name);
    if (own != buffers.end() && !own->label.empty()) return own->label;
    if (kernel == nullptr) continue;
    const auto any = std::ranges::find(kernel->buffers, owner, &kir::Buffer::name);
    if (any != kernel->buffers.end() && !any->label.empty()) return any->label;
  }
  return "";
}

std::string MemoryPlan::withLabels(std::string_view text) const {
  const auto isInName = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  std::string result;
  while (!text.empty()) {
    const size_t length =
        std::max<size_t>(std::ranges::find_if_not(text, isInName) - text.begin(), 1);
    const std::string_view word = text.substr(0, length);
    const bool is_name =
        std::ranges::count(buffers, word, &Buffer::name) > 0 ||
        (kernel != nullptr && std::ranges::count(kernel->buffers, word, &kir::Buffer::name) > 0);
    const std::string label = is_name ? labelOf(word) : "";
    result += label.empty() ? std::string(word) : str(word, " '", label, "'");
    text.remove_prefix(length);
  }
  return result;
}

MemoryPlan memoryPlan(const kir::Kernel& kernel, const std::vector<Shape>& sizes) {
  return memoryPlanAt(kernel, sizes.empty() ? Bindings{} : bindSizes(kernel.signature, sizes));
}

MemoryPlan memoryPlanAt(const kir::Kernel& kernel, const Bindings& bindings) {
  if (!bindings.empty() && &kernel.versionFor(bindings) != &kernel)
    return memoryPlanAt(*kernel.fallback, bindings);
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
  for (size_t role = 0; role < kernel.roles.size(); ++role)
    plan.roles.push_back(laneOf(kernel, role));
  const Bindings sampled = withSampledSizes(kernel, bindings);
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
  plan.peak = peakOf(plan);
  plan.kernel = std::make_shared<const kir::Kernel>(kernel);
  plan.bindings = bindings;
  return plan;
}

}  // namespace fusewright
