#include <algorithm>

#include "base/error.h"
#include "device_lower/analysis/meetings.h"
#include "device_lower/analysis/overlaps.h"
#include "device_lower/pass/aliasing.h"
#include "device_lower/plan_advice.h"
#include "device_lower/promotion_advice.h"
#include "kernel_ir/roles.h"

namespace fusewright {
namespace {

using Cause = WhyNot::Cause;
using PlannedBuffer = MemoryPlan::Buffer;

const kir::Kernel& kernelOf(const MemoryPlan& plan) {
  FW_CHECK(plan.kernel != nullptr, "this plan has no kernel to ask; get one from memoryPlan");
  return *plan.kernel;
}

bool isAt(const Interval& interval, int position) {
  return interval.overlaps({position, position});
}

class Questioner {
 public:
  explicit Questioner(const MemoryPlan& plan)
      : plan_(plan), kernel_(kernelOf(plan)), outline_(kernel_) {}

  WhyNot ask(const PlannedBuffer& a, const PlannedBuffer& b) {
    const bool is_in_order = a.lifetime.inner.first <= b.lifetime.inner.first;
    const PlannedBuffer& first = is_in_order ? a : b;
    const PlannedBuffer& second = is_in_order ? b : a;
    WhyNot answer = explain(first, second);
    answer.first = first.name;
    answer.second = second.name;
    answer.reason = plan_.withLabels(str(first.name, " and ", second.name, " ", answer.reason));
    return answer;
  }

 private:
  template <class... Parts>
  static WhyNot because(Cause cause, int position, const Parts&... reason) {
    return {.cause = cause, .position = position, .reason = str(reason...)};
  }

  WhyNot explain(const PlannedBuffer& first, const PlannedBuffer& second) {
    if (plan_.sharesBytes(first.name, second.name))
      return because(Cause::None, -1, "do share bytes");
    if (first.memory != second.memory)
      return because(Cause::OtherMemory, -1, "are in ", first.memory, " and in ", second.memory,
                     " memory");
    if (first.memory == MemoryType::Global)
      return because(Cause::OtherMemory, -1,
                     "are in global memory, where each has its own allocation");
    const int birth = second.lifetime.inner.first;
    if (isAt(first.lifetime.inner, birth)) {
      return because(Cause::BothLive, birth, "are both live at ", birth,
                     ": the second is written there, and the first is used until ",
                     first.lifetime.inner.last);
    }
    if (first.memory == MemoryType::Local) {
      const auto objection = objectionToAlias(kernel_, kernel_.findBuffer(second.name),
                                              kernel_.findBuffer(first.name));
      return objection ? because(Cause::NoAlias, -1, "cannot be aliases: ", *objection)
                       : because(Cause::NotChosen, -1,
                                 "were not made aliases; the CUDA compiler may still give them the "
                                 "same registers");
    }
    if (const Interval& outer = first.lifetime.outer; outer.overlaps(second.lifetime.outer)) {
      const int position = isAt(outer, birth) ? birth
                           : isAt(second.lifetime.outer, first.lifetime.inner.last)
                               ? first.lifetime.inner.last
                               : std::max(outer.first, second.lifetime.outer.first);
      return because(Cause::BothLive, position, "are both live at ", position, ": ",
                     whyKept(first, second));
    }
    return explainShared(first, second);
  }

  // For two whose outer intervals overlap, though the inner ones do not.
  std::string whyKept(const PlannedBuffer& first, const PlannedBuffer& second) const {
    for (const PlannedBuffer* buffer : {&second, &first}) {
      const kir::BufferId id = kernel_.findBuffer(buffer->name);
      if (kernel_.buffers[id].holds_mbarriers) return "an mbarrier's bytes serve nothing else";
      for (const size_t each : outline_.sites_of[id]) {
        const Site& site = outline_.sites[each];
        if (site.roles != kir::kMainRole && site.writes == (buffer == &second))
          return str(kir::describeRoles(site.roles),
                     site.writes ? " may already write " : " may still read ", buffer->name);
      }
    }
    return "one is kept across the iterations of a loop that uses the other";
  }

  WhyNot explainShared(const PlannedBuffer& first, const PlannedBuffer& second) {
    const bool is_stack = plan_.allocator == SharedAllocator::Stack;
    std::vector<Tenant> pair =
        sharedTenants(outline_, is_stack ? SharedHome::KernelTop : SharedHome::Allocation);
    std::erase_if(pair, [&](const Tenant& tenant) {
      return tenant.host != kernel_.hostOf(kernel_.findBuffer(first.name)) &&
             tenant.host != kernel_.hostOf(kernel_.findBuffer(second.name));
    });
    if (pair.size() < 2 || first.bytes == 0 || second.bytes == 0)
      return because(Cause::NotChosen, -1, "have nothing to share, since one is empty");
    const Overlap overlap = possibleOverlaps(outline_, pair)[0];
    if (overlap.is_impossible) {
      const int position = pair[overlap.later].outer.first;
      return because(Cause::BothLive, position, "have storage that is live at ", position,
                     " for both, through an alias");
    }
    for (const auto& [hazard, period] : overlap.hazards) {
      if (period != PackingProblem::Constraint::kNever) continue;
      const Site& later = outline_.sites[hazard.later];
      if (!later.writes) continue;
      return because(Cause::NeedsBarrier, later.position, "would need a barrier between ",
                     outline_.sites[hazard.earlier].position, " and ", later.position,
                     hazard.crosses_back_edge ? " of the next iteration" : "", ": ",
                     changeOfThreads(hazard));
    }
    if (!is_stack) {
      return because(Cause::NotChosen, -1, "could share bytes with no new barrier, but ",
                     plan_.shared_bytes <= plan_.lower_bound_bytes
                         ? "the plan is at its lower bound"
                         : "no smaller plan was found in which they do");
    }
    const Interval between{pair[overlap.earlier].outer.last + 1, pair[overlap.later].outer.first};
    const auto barrier = std::ranges::find_if(outline_.barriers, [&](const Barrier& each) {
      return isAt(between, each.position) && outline_.isSure(each);
    });
    if (barrier == outline_.barriers.end()) {
      return because(Cause::NeedsBarrier, between.last, "would need a barrier between ",
                     between.first - 1, " and ", between.last,
                     ": Stack reuses bytes only across one, though Packed would need none");
    }
    return because(Cause::NotChosen, barrier->position, "have the barrier at ", barrier->position,
                   " between them, but Stack frees only its top, and puts the next buffer there");
  }

  // The first hazard may lie in iterations or branches where no element does.
  std::string changeOfThreads(const Hazard& hazard) const {
    constexpr int64_t kSteps = 100'000;
    const std::optional<Meeting> meeting =
        MeetingSearch(outline_, kSteps).exampleOf(hazard, plan_.bindings);
    if (!meeting) return "their elements may change threads";
    const auto tell = [&](size_t id, const Meeting::Touch& touch) {
      const Site& site = outline_.sites[id];
      return str(
          "thread (",
          join(kThreadTypes, ", ", [&](ParallelType type) { return str(touch.thread[type]); }),
          site.writes ? ") writes element " : ") reads element ", touch.element, " of ",
          kernel_.buffers[site.access.buffer].name);
    };
    return str(tell(hazard.earlier, meeting->earlier), ", and ", tell(hazard.later, meeting->later),
               " in its place");
  }

  const MemoryPlan& plan_;
  const kir::Kernel& kernel_;
  Outline outline_;
};

}  // namespace

WhyNot whyNot(const MemoryPlan& plan, std::string_view a, std::string_view b) {
  return Questioner(plan).ask(plan.buffer(a), plan.buffer(b));
}

std::vector<WhyNot> whyNotAmong(const MemoryPlan& plan, MemoryType memory, size_t most) {
  if (plan.kernel == nullptr) return {};
  std::vector<const PlannedBuffer*> largest;
  for (const PlannedBuffer& buffer : plan.buffers) {
    const kir::Kernel& kernel = *plan.kernel;
    if (buffer.memory == memory && !kernel.buffers[kernel.findBuffer(buffer.name)].holds_mbarriers)
      largest.push_back(&buffer);
  }
  std::ranges::stable_sort(largest, std::greater(), &PlannedBuffer::bytes);
  largest.resize(std::min(largest.size(), most));
  Questioner questioner(plan);
  std::vector<WhyNot> answers;
  for (size_t i = 0; i < largest.size(); ++i) {
    for (size_t k = 0; k < i; ++k) {
      if (!plan.sharesBytes(largest[k]->name, largest[i]->name))
        answers.push_back(questioner.ask(*largest[k], *largest[i]));
    }
  }
  return answers;
}

std::vector<std::string> idlePromotions(const MemoryPlan& plan) {
  if (plan.kernel == nullptr || std::ranges::none_of(plan.buffers, &PlannedBuffer::promoted))
    return {};
  const bool saves_bytes = bytesWithoutPromotions(plan) > plan.shared_bytes;
  std::vector<std::string> lines;
  for (const PlannedBuffer& promoted : plan.buffers) {
    if (!promoted.promoted) continue;
    const PlannedBuffer* next = nullptr;
    const PlannedBuffer* heir = nullptr;
    for (const PlannedBuffer& other : plan.buffers) {
      if (!other.offset || other.lifetime.inner.first <= promoted.lifetime.inner.first) continue;
      if (next == nullptr || other.bytes > next->bytes) next = &other;
      if (plan.sharesBytes(promoted.name, other.name)) heir = &other;
    }
    if (heir != nullptr && saves_bytes) continue;
    lines.push_back(
        plan.withLabels(str("promoteReuse on ", promoted.name, " did nothing: ")) +
        (next == nullptr ? "no shared buffer is written after it"
         : heir != nullptr
             ? plan.withLabels(
                   str(heir->name, " takes its bytes, but the kernel is as small without it"))
             : whyNot(plan, promoted.name, next->name).reason));
  }
  return lines;
}

}  // namespace fusewright
