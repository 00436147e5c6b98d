#include "device_lower/pass/packed_allocator.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "device_lower/analysis/overlaps.h"
#include "device_lower/analysis/promotion.h"
#include "device_lower/pass/barrier_edits.h"
#include "kernel_ir/launch.h"

namespace fusewright {
namespace {

// Stands in for an argument that is not known. Only the plan's quality depends on it.
constexpr int64_t kTypicalSize = 128;

class PackedAllocator {
 public:
  PackedAllocator(kir::Kernel& kernel, PassContext& context)
      : kernel_(kernel),
        context_(context),
        outline_(kernel),
        tenants_(sharedTenants(outline_, SharedHome::Allocation)) {
    std::vector<int64_t> sizes;
    for (const Tenant& tenant : tenants_) {
      const kir::Buffer& buffer = kernel.buffers[tenant.host];
      is_symbolic_ |= !buffer.elements.asConstant();
      sizes.push_back(std::max<int64_t>(sample(buffer.bytes()), 1));
      problem_.items.push_back({sizes.back(), std::max(kSharedAlignment, buffer.alignment)});
    }
    problem_.lower_bound = mostBytesLive(tenants_, sizes);
    overlaps_ = possibleOverlaps(outline_, tenants_);
  }

  void run() {
    Plan plan = packWithin({});
    if (std::ranges::any_of(tenants_, &Tenant::promoted)) plan = withUserPromotions(plan);
    const size_t asked_for = plan.added.size();
    if (context_.options.automatic_promotion && !is_guessing_) plan = withOwnPromotions(plan);
    assignOffsets(plan);
    std::vector<PlannedBarrier> planned;
    for (size_t i = 0; i < plan.added.size(); ++i)
      planned.push_back({plan.added[i], explain(plan, i, i < asked_for)});
    insertPlanned(kernel_, planned);
  }

 private:
  struct Plan {
    std::vector<Barrier> added;
    Packing packing;
  };
  using Filter = std::function<bool(const Overlap&)>;

  int64_t sample(const Expr& expr) {
    if (context_.assumptions.example()) return evaluate(expr, *context_.assumptions.example());
    Bindings typical;
    for (const Expr& symbol : symbolsOf(expr)) typical[symbol] = kTypicalSize;
    is_guessing_ |= !typical.empty();
    return evaluate(expr, typical);
  }

  // An offset that is an expression can be equal to another for every size, but hardly congruent.
  int64_t periodOf(const Overlap& overlap, const std::vector<Barrier>& added) const {
    const int64_t period = overlap.period(outline_, added);
    return is_symbolic_ && period > 1 ? PackingProblem::Constraint::kSameOffset : period;
  }

  // The best packing that needs no barrier but `added`, except between the pairs that may pay.
  Plan packWithin(std::vector<Barrier> added, const Filter& may_pay = nullptr) {
    problem_.constraints.clear();
    for (const Overlap& overlap : overlaps_) {
      const int64_t period = periodOf(overlap, added);
      if (period == 1 || (!overlap.is_impossible && may_pay && may_pay(overlap))) continue;
      problem_.constraints.push_back({overlap.earlier, overlap.later, period});
    }
    return {std::move(added), pack(problem_)};
  }

  bool shareBytes(const Packing& packing, const Overlap& overlap) const {
    const int64_t distance = packing.offsets[overlap.earlier] - packing.offsets[overlap.later];
    return distance < problem_.items[overlap.later].size &&
           -distance < problem_.items[overlap.earlier].size;
  }

  // The hazards that a packing leaves to barriers.
  std::vector<Hazard> hazardsOf(const Packing& packing) const {
    std::vector<Hazard> hazards;
    for (const Overlap& overlap : overlaps_) {
      if (!shareBytes(packing, overlap)) continue;
      const int64_t distance = packing.offsets[overlap.earlier] - packing.offsets[overlap.later];
      for (const auto& [hazard, period] : overlap.hazards) {
        const bool is_congruent =
            period == 1 || (period > 1 && !is_symbolic_ && distance % period == 0);
        if (!is_congruent && (period == PackingProblem::Constraint::kNever || distance != 0))
          hazards.push_back(hazard);
      }
    }
    return hazards;
  }

  Plan buyBarriers(const Plan& start, const Filter& may_pay) {
    Plan plan = packWithin(start.added, may_pay);
    std::vector<Barrier> existing = outline_.barriers;
    existing.insert(existing.end(), start.added.begin(), start.added.end());
    for (const Barrier& barrier : fewestBarriers(outline_, hazardsOf(plan.packing), existing))
      plan.added.push_back(barrier);
    // The new barriers may serve other buffers too.
    Plan again = packWithin(plan.added);
    return again.packing.height < plan.packing.height ? again : plan;
  }

  // Drops each barrier, past the first `kept`, without which the height is still `isGoodEnough`.
  Plan prune(Plan plan, size_t kept, const std::function<bool(int64_t)>& isGoodEnough) {
    for (size_t i = plan.added.size(); i-- > kept;) {
      std::vector<Barrier> fewer = plan.added;
      fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(i));
      if (Plan trial = packWithin(std::move(fewer)); isGoodEnough(trial.packing.height))
        plan = std::move(trial);
    }
    return plan;
  }

  Plan withUserPromotions(const Plan& free) {
    if (free.packing.height <= problem_.lower_bound) return free;
    const Filter is_promoted = [&](const Overlap& overlap) {
      return tenants_[overlap.earlier].promoted;
    };
    Plan best = buyBarriers(free, is_promoted);
    if (best.packing.height > problem_.lower_bound) {
      // Where the stack allocator puts its barriers, they may happen to free more.
      Plan like_stack;
      for (const PlannedBarrier& planned : promotedBarriers(outline_))
        like_stack.added.push_back(planned.place);
      like_stack = buyBarriers(like_stack, is_promoted);
      if (like_stack.packing.height < best.packing.height) best = std::move(like_stack);
    }
    const int64_t height = best.packing.height;
    if (height >= free.packing.height) return free;
    return prune(std::move(best), 0, [&](int64_t other) { return other <= height; });
  }

  Plan withOwnPromotions(const Plan& start) {
    const int64_t threads = sample(kernel_.threadsPerBlock());
    const int64_t registers = kir::estimateRegisters(kernel_);
    const auto resident = [&](int64_t bytes) {
      return occupancy(kernel_.target, threads, registers, bytes).blocks_per_sm;
    };
    const int64_t before = resident(start.packing.height);
    if (resident(problem_.lower_bound) <= before) return start;
    Plan best = buyBarriers(start, [](const Overlap&) { return true; });
    const int64_t after = resident(best.packing.height);
    if (after <= before) return start;
    gain_ = before == 0 ? "so that the kernel fits"
                        : str("for ", after, " blocks an SM instead of ", before);
    return prune(std::move(best), start.added.size(),
                 [&](int64_t bytes) { return resident(bytes) >= after; });
  }

  // With symbolic sizes, who lies above whom is taken from the sample, and holds for any size.
  void assignOffsets(const Plan& plan) {
    const std::vector<int64_t>& sampled = plan.packing.offsets;
    std::vector<size_t> order(tenants_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t i) { return sampled[i]; });
    kernel_.shared_bytes = 0;
    for (const size_t i : order) {
      kir::Buffer& buffer = kernel_.buffers[tenants_[i].host];
      buffer.offset = is_symbolic_ ? floorAt(sampled[i], plan) : Expr(sampled[i]);
      if (is_symbolic_ && buffer.swizzle > 0)
        throw ScheduleError(describe(buffer) +
                            " is swizzled, so all shared buffers need constant sizes; split their "
                            "axes by constants");
      kernel_.shared_bytes = higherOf(kernel_.shared_bytes, *buffer.offset + buffer.bytes());
      kernel_.decisions.push_back(str("place ", buffer.name, " at ", *buffer.offset));
    }
    for (const Overlap& overlap : overlaps_) {
      if (!shareBytes(plan.packing, overlap)) continue;
      kernel_.decisions.push_back(
          str(nameOf(overlap.later), " takes bytes of ", nameOf(overlap.earlier), ": ",
              std::ranges::any_of(overlap.hazards, [](const auto& each) { return each.period < 0; })
                  ? "a new barrier lies between them"
                  : "each byte keeps its thread, or a barrier lies between them anyway"));
    }
    // Larger arguments may need barriers that these did not.
    if (is_symbolic_ && context_.options.automatic_promotion) {
      context_.assumptions.ask(atMost(kernel_.shared_bytes, kernel_.target.shared_bytes_per_block),
                               "fit in shared memory");
    }
  }

  // One expression for all the buffers at a sampled offset, so that they stay level with each
  // other.
  Expr floorAt(int64_t level, const Plan& plan) const {
    Expr units = 0;
    for (const Overlap& overlap : overlaps_) {
      const auto [low, high] = std::minmax(
          {overlap.earlier, overlap.later},
          [&](size_t a, size_t b) { return plan.packing.offsets[a] < plan.packing.offsets[b]; });
      if (plan.packing.offsets[high] != level || plan.packing.offsets[low] == level ||
          periodOf(overlap, plan.added) == 1)
        continue;
      const kir::Buffer& below = kernel_.buffers[tenants_[low].host];
      units = higherOf(units, ceilDiv(below.offset.value_or(0) + below.bytes(), kSharedAlignment));
    }
    return units * kSharedAlignment;
  }

  static Expr higherOf(const Expr& a, const Expr& b) {
    if (Facts().proves(atMost(a, b))) return b;
    return Facts().proves(atMost(b, a)) ? a : maxOf(a, b);
  }

  const std::string& nameOf(size_t tenant) const {
    return kernel_.buffers[tenants_[tenant].host].name;
  }

  kir::Sync explain(const Plan& plan, size_t barrier, bool was_asked_for) const {
    std::string reason = "buffers share bytes";
    std::vector<Hazard> hazards = hazardsOf(plan.packing);
    std::ranges::stable_sort(
        hazards, {}, [&](const Hazard& hazard) { return !outline_.sites[hazard.earlier].writes; });
    for (const Hazard& hazard : hazards) {
      if (outline_.sites[hazard.later].writes && isOrdered(outline_, hazard, {plan.added[barrier]}))
        reason = describe(outline_, hazard);
    }
    return {.cause = kir::SyncCause::Promotion,
            .reason = str(reason, " (", was_asked_for ? "promoteReuse" : gain_, ")")};
  }

  kir::Kernel& kernel_;
  PassContext& context_;
  Outline outline_;
  std::vector<Tenant> tenants_;
  std::vector<Overlap> overlaps_;
  PackingProblem problem_;
  bool is_symbolic_ = false;
  bool is_guessing_ = false;
  std::string gain_;
};

}  // namespace

void allocatePacked(kir::Kernel& kernel, PassContext& context) {
  if (std::ranges::count(kernel.buffers, MemoryType::Shared, &kir::Buffer::memory) > 0)
    PackedAllocator(kernel, context).run();
}

}  // namespace fusewright
