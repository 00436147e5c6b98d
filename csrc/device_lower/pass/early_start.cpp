#include "device_lower/pass/early_start.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "kernel_ir/traversal.h"
#include "machine/machine.h"

namespace fusewright {
namespace {

bool readsSettled(const kir::Kernel& kernel, const kir::Stmt& stmt) {
  return kir::hasEffect(
      stmt, [&](const kir::Effect& each) { return kernel.buffers[each.access.buffer].is_settled; });
}

bool mustWait(const kir::Kernel& kernel, const kir::Stmt& stmt) {
  const auto isUnsettled = [&](const kir::Effect& effect) {
    const kir::Buffer& buffer = kernel.buffers[effect.access.buffer];
    return buffer.memory == MemoryType::Global && !buffer.is_settled;
  };
  const auto mayReportFault = [](const kir::Stmt& each) {
    return each.as<kir::Assign>() != nullptr && !each.as<kir::Assign>()->lookups.empty();
  };
  return kir::hasEffect(stmt, isUnsettled) || kir::anyStmt(stmt, mayReportFault);
}

kir::Body::iterator firstToWait(const kir::Kernel& kernel, kir::Body& body) {
  return std::ranges::find_if(body, [&](const kir::Stmt& each) { return mustWait(kernel, each); });
}

class LoadHoister {
 public:
  explicit LoadHoister(const kir::Kernel& kernel) : kernel_(kernel) {}

  void hoistIn(kir::Body& body) {
    auto late = firstToWait(kernel_, body);
    if (late == body.end()) return;
    for (auto next = late + 1; next != body.end() && next->as<kir::UniformIndex>() == nullptr;
         ++next) {
      const std::optional<kir::BufferId> target = targetOfLoad(*next);
      if (!target || kernel_.buffers[*target].bytes().offset() > room_) continue;
      const auto usesTarget = [&](const kir::Stmt& stmt) {
        return kir::hasEffect(
            stmt, [&](const kir::Effect& each) { return each.access.buffer == target; });
      };
      if (std::any_of(late, next, usesTarget)) continue;
      room_ -= kernel_.buffers[*target].bytes().offset();
      const auto start = std::find_if(late, next, [&](const kir::Stmt& each) {
        return each.as<kir::Allocate>() != nullptr && each.as<kir::Allocate>()->buffer == target;
      });
      if (start != next) late = std::rotate(late, start, start + 1);
      late = std::rotate(late, next, next + 1);
    }
    if (auto* loop = late->as<kir::For>()) hoistIn(loop->body);
    if (auto* branch = late->as<kir::If>()) hoistIn(branch->body);
  }

 private:
  // Empty unless it only fills one register buffer from settled inputs.
  std::optional<kir::BufferId> targetOfLoad(const kir::Stmt& stmt) const {
    std::optional<kir::BufferId> target;
    const auto isOther = [&](const kir::Effect& effect) {
      const kir::Buffer& buffer = kernel_.buffers[effect.access.buffer];
      if (!effect.writes) return !buffer.is_settled;
      if (!target) target = effect.access.buffer;
      return buffer.memory != MemoryType::Local || target != effect.access.buffer;
    };
    const bool is_load = !kir::needsAllThreads(stmt) && !kir::hasEffect(stmt, isOther) &&
                         readsSettled(kernel_, stmt) && !mustWait(kernel_, stmt);
    return is_load ? target : std::nullopt;
  }

  const kir::Kernel& kernel_;
  int64_t room_ = machineOf(kernel_.target).budgets.early_in_thread;
};

void skipFirstTurns(kir::Stmt& stmt, const kir::For& loop, const Expr& slots) {
  kir::Stmt later = kir::guarded({atMost(slots, loop.index)}, stmt);
  later.position = later.end_position = stmt.position;
  stmt = std::move(later);
}

// Takes the copies of settled inputs into each slot's first turn out of `stmt`, if that is a role's
// pipeline, and gives the loops that make them. The waits for those turns go too: the slots start
// empty, and the reader may give one back before the loop has begun.
kir::Body takeFirstTurns(const kir::Kernel& kernel, kir::Stmt& stmt) {
  auto* loop = stmt.as<kir::For>();
  if (loop == nullptr || loop->isTrivial() || kir::anyStmt(stmt, kir::is<kir::Sync>)) return {};
  kir::Body ahead;
  for (kir::Stmt& copies : loop->body) {
    const kir::BulkCopy* copy = nullptr;
    const bool does_more = kir::anyStmt(copies, [&](const kir::Stmt& each) {
      if (each.as<kir::For>() != nullptr) return false;
      const kir::BulkCopy* before = std::exchange(copy, each.as<kir::BulkCopy>());
      return copy == nullptr || before != nullptr;
    });
    if (does_more || copy == nullptr || !copy->turn || !copy->signal || mustWait(kernel, copies))
      continue;
    const Expr slots = kernel.buffers[copy->signal->buffer].elements;
    kir::For first{loop->index, minOf(loop->extent, slots), ParallelType::Serial, {copies}};
    kir::substitute(first.body, {{*copy->turn, loop->index}});
    ahead.push_back({std::move(first), stmt.position, stmt.position});
    for (kir::Stmt& each : loop->body) {
      const auto* wait = each.as<kir::Mbarrier>();
      if (wait != nullptr && wait->parity.contains(*copy->turn)) skipFirstTurns(each, *loop, slots);
    }
    skipFirstTurns(copies, *loop, slots);
  }
  return ahead;
}

struct PlacedWait {
  bool follows_loads = false;
  bool is_certain = false;  // every thread that enters the list reaches one
};

// `is_first` holds in the first iteration of the loops around. After that, all have waited.
PlacedWait placeWait(const kir::Kernel& kernel, kir::Body& body, const Guard& is_first) {
  auto late = firstToWait(kernel, body);
  const bool follows_loads = std::any_of(
      body.begin(), late, [&](const kir::Stmt& each) { return readsSettled(kernel, each); });
  if (late == body.end()) return {follows_loads, false};
  kir::Stmt wait{kir::AwaitPredecessor{}, late->position, late->position};
  kir::Stmt guarded = kir::guarded(is_first, wait);
  guarded.position = guarded.end_position = late->position;

  if (kir::Body ahead = takeFirstTurns(kernel, *late); !ahead.empty()) {
    ahead.push_back(std::move(guarded));
    body.insert(late, ahead.begin(), ahead.end());
    return {true, true};
  }
  kir::Stmt entered = *late;
  PlacedWait inner;
  if (auto* loop = entered.as<kir::For>()) {
    inner = placeWait(kernel, loop->body,
                      loop->isTrivial() ? is_first : both(is_first, {equalTo(loop->index, 0)}));
    inner.is_certain &= loop->isTrivial() || loop->extent.asConstant() > 0;
  } else if (auto* branch = entered.as<kir::If>()) {
    inner = placeWait(kernel, branch->body, is_first);
    inner.is_certain &= placeWait(kernel, branch->otherwise, is_first).is_certain;
  }
  if (!inner.follows_loads) {
    body.insert(late, std::move(guarded));
    return {follows_loads, true};
  }
  *late = std::move(entered);
  if (!inner.is_certain) body.insert(late + 1, std::move(guarded));
  return {true, true};
}

}  // namespace

void loadSettledInputsFirst(kir::Kernel& kernel, PassContext& context) {
  const std::optional<std::vector<size_t>>& settled = context.options.settled_inputs;
  if (!settled) return;
  FW_CHECK(machineOf(kernel.target).has_dependent_launch,
           "settled_inputs needs sm_90 or later, but the target is ", kernel.target.name);
  kernel.starts_early = true;
  for (const size_t input : *settled) {
    FW_CHECK(input < kernel.signature.inputs.size() && kernel.signature.inputs[input].is_tensor,
             "settled_inputs names input ", input, ", which is no tensor of the fusion");
    for (kir::BufferId id = 0; id < kernel.buffers.size(); ++id)
      kernel.buffers[id].is_settled |= kernel.buffers[id].input == input && kernel.isReadOnly(id);
  }
  if (kernel.roles.empty()) LoadHoister(kernel).hoistIn(kernel.body);
}

void awaitPredecessor(kir::Kernel& kernel, PassContext& /*context*/) {
  // Its successor could take the room of a block that the others wait for.
  kernel.starts_early &= !kernel.isCooperative();
  // The next kernel waits for this one alone, so this must outlast its predecessor in any case.
  if (kernel.starts_early && !placeWait(kernel, kernel.body, {}).is_certain)
    kernel.body.push_back({kir::AwaitPredecessor{}});
}

}  // namespace fusewright
