#include "device_lower/pass/aliasing.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "device_lower/analysis/liveness.h"
#include "device_lower/analysis/ownership.h"

namespace fusewright {
namespace {

// Bounds the search, and the account of it, in kernels with thousands of buffers.
constexpr size_t kMostHostsTried = 16;

class Aliaser {
 public:
  Aliaser(kir::Kernel& kernel, bool is_inner)
      : kernel_(kernel),
        is_inner_(is_inner),
        outline_(kernel),
        ownership_(outline_),
        lifetimes_(lifetimesOf(outline_, SharedHome::KernelTop)),
        leaves_main_role_(usedByOtherRoles(outline_)),
        members_(kernel.buffers.size()) {
    for (kir::BufferId id = 0; id < members_.size(); ++id)
      members_[kernel.hostOf(id)].push_back(id);
  }

  void run() {
    std::vector<kir::BufferId> order(members_.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](kir::BufferId id) {
      const kir::Buffer& buffer = kernel_.buffers[id];
      const bool may_alias =
          buffer.memory == MemoryType::Local || (is_inner_ && buffer.memory == MemoryType::Shared);
      return !may_alias || buffer.alias || buffer.stages > 0 || buffer.crosses_blocks ||
             buffer.swizzle > 0 || buffer.holds_mbarriers || outline_.sites_of[id].empty();
    });
    std::ranges::stable_sort(order, {},
                             [&](kir::BufferId id) { return lifetimes_[id].inner.first; });
    std::vector<kir::BufferId> hosts;
    for (const kir::BufferId guest : order) {
      if (members_[guest].size() > 1 || !lodge(guest, hosts)) hosts.push_back(guest);
    }
  }

  std::optional<std::string> objectionTo(kir::BufferId guest, kir::BufferId host) const {
    const kir::Buffer& a = kernel_.buffers[guest];
    const kir::Buffer& b = kernel_.buffers[host];
    if (a.memory == MemoryType::Local ? a.roles != b.roles
                                      : leaves_main_role_[guest] || leaves_main_role_[host])
      return "another role uses one of them";
    if (a.elements != b.elements) return "their element counts may differ";
    if (sizeOf(a.dtype) != sizeOf(b.dtype)) return "their elements differ in width";
    for (const kir::BufferId member : members_[host]) {
      const Lifetime& theirs = lifetimes_[member];
      const Lifetime& ours = lifetimes_[guest];
      if (is_inner_ ? theirs.inner.overlaps(ours.inner) : theirs.outer.overlaps(ours.outer)) {
        return kernel_.buffers[member].name + " is live at the same time";
      }
      if (auto objection = is_inner_ ? objectionToTakingTurns(guest, member) : std::nullopt)
        return objection;
    }
    if (a.memory == MemoryType::Local &&
        !outline_.encloses(outline_.home_of[host], outline_.home_of[guest])) {
      return b.name + " is out of scope";
    }
    return std::nullopt;
  }

 private:
  bool lodge(kir::BufferId guest, const std::vector<kir::BufferId>& hosts) {
    kir::Buffer& buffer = kernel_.buffers[guest];
    const char* kind = is_inner_ ? "inner" : "outer";
    for (size_t i = hosts.size() - std::min(hosts.size(), kMostHostsTried); i < hosts.size(); ++i) {
      const kir::BufferId host = hosts[i];
      // The inner sweep is for those that share loops.
      if (kernel_.buffers[host].memory != buffer.memory ||
          (is_inner_ && !lifetimes_[host].outer.overlaps(lifetimes_[guest].outer)))
        continue;
      const std::optional<std::string> objection = objectionTo(guest, host);
      kernel_.decisions.push_back(str(kind, " alias of ", buffer.name, " to ",
                                      kernel_.buffers[host].name,
                                      objection ? " refused: " + *objection : " made"));
      if (objection) continue;
      buffer.alias = host;
      members_[host].push_back(guest);
      return true;
    }
    return false;
  }

  std::optional<std::string> objectionToTakingTurns(kir::BufferId guest,
                                                    kir::BufferId member) const {
    const bool is_shared = kernel_.buffers[guest].memory == MemoryType::Shared;
    if (is_shared && !ownership_.keepsOwners(guest, member))
      return "different threads touch the same element";
    // Around a loop that holds accesses of both, each starts afresh in every iteration, or each
    // element belongs to one iteration.
    for (size_t scope = 1; scope < outline_.scopes.size(); ++scope) {
      const Scope& loop = outline_.scopes[scope];
      if (!loop.index || !loop.span.overlaps(lifetimes_[guest].inner) ||
          !loop.span.overlaps(lifetimes_[member].inner))
        continue;
      if (outline_.encloses(scope, outline_.home_of[guest]) &&
          outline_.encloses(scope, outline_.home_of[member]))
        continue;
      for (const size_t a : outline_.sites_of[guest]) {
        for (const size_t b : outline_.sites_of[member]) {
          const bool both_inside = outline_.encloses(scope, outline_.sites[a].scope) &&
                                   outline_.encloses(scope, outline_.sites[b].scope);
          if (both_inside && !ownership_.period(a, b, *loop.index)) {
            return str("an element may be used again in a later iteration of ", *loop.index);
          }
        }
      }
    }
    return std::nullopt;
  }

  kir::Kernel& kernel_;
  bool is_inner_;
  Outline outline_;
  Ownership ownership_;
  std::vector<Lifetime> lifetimes_;
  std::vector<bool> leaves_main_role_;
  std::vector<std::vector<kir::BufferId>> members_;  // by host: itself and its guests
};

}  // namespace

void aliasInner(kir::Kernel& kernel, PassContext& /*context*/) { Aliaser(kernel, true).run(); }
void aliasOuter(kir::Kernel& kernel, PassContext& /*context*/) { Aliaser(kernel, false).run(); }

std::optional<std::string> objectionToAlias(kir::Kernel kernel, kir::BufferId guest,
                                            kir::BufferId host) {
  return Aliaser(kernel, true).objectionTo(guest, kernel.hostOf(host));
}

}  // namespace fusewright
