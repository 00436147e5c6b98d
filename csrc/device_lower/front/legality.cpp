#include "device_lower/front/legality.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "ir/fragments.h"
#include "ir/step_loops.h"

namespace fusewright {
namespace {

void checkBindings(const Operation& operation, const LoopNests& nests) {
  const std::vector<LoopNests::Level>& levels = nests.placementOf(&operation).levels;
  for (const LoopNests::Level& level : levels) {
    if (level.axis == nullptr) continue;
    const ParallelType type = nests.loop(level.loop).type;
    const auto refuse = [&](const auto&... why) {
      throw ScheduleError(str(describe(operation.outputs[0]), ": ",
                              describeAxis(operation, level.axis), " ", why...));
    };
    if (const auto* first = nests.levelBoundTo(&operation, type);
        isLaunch(type) && first != &level) {
      refuse("and ", describeAxis(operation, first->axis), " are both bound to ", type,
             ", itself or through inlining; merge the two, or bind one of them otherwise");
    }
    if (isLaunch(type) && level.axis->isReduction() && operation.start() != nullptr) {
      refuse("is reduced across ", type, ", so each position would add the start; leave out ",
             "accumulateInPlace");
    }
    if (type == ParallelType::Bulk && operation.compute_with > operation.inline_position)
      refuse("is copied in bulk, ahead of all its readers; leave out computeWith");
    if (isVector(type) && &level != &levels.back()) {
      refuse("is vectorized, but is not the innermost; reorder it there");
    }
    const bool computes = operation.takesRows() || (operation.kind == Operation::Kind::Pointwise &&
                                                    operation.opcode != Opcode::Where);
    if (type == ParallelType::Vectorize && computes) {
      refuse("is vectorized, but ", operation.name,
             " is not a copy; vectorize a copy made by cacheAfter or cacheBefore");
    }
  }
}

void checkExchanges(const Operation& producer, const LoopNests& nests) {
  for (const LoopNests::Use& use : nests.usesOf(&producer)) {
    const TensorView* tensor = use.read.tensor;
    if (tensor->getMemoryType() == MemoryType::Global) continue;
    if (tensor->getMemoryType() == MemoryType::Local && feedsMma(nests, use) &&
        !readsFragment(nests, use)) {
      throw ScheduleError(
          str(describe(tensor), " is in registers, but is not a fragment of the first operand of ",
              describe(use.reader->outputs[0]),
              "; give lane t of each four the columns 2t and 2t + 1 of every 8, or call "
              "setMemoryType(MemoryType::Shared)"));
    }
    const std::optional<LoopNests::Exchange> exchange = nests.exchangeOf(use);
    if (!exchange || isAsVisibleAs(tensor->getMemoryType(), exchange->needs)) continue;
    const bool across_blocks = isBlock(exchange->type);
    // Folding would only hand the read on to what the kernel computes ahead of it.
    const bool may_fold = !producer.takesRows() && !producer.boundsRecurrence() &&
                          tensor->getMemoryType() == MemoryType::Local &&
                          std::ranges::all_of(readsOf(producer), [&](const Read& read) {
                            return read.tensor->isGiven();
                          });
    throw ScheduleError(
        str(describe(tensor), " is in ", tensor->getMemoryType(), " memory, but ",
            describe(use.reader->outputs[0]), " reads its ", describeAxis(producer, exchange->axis),
            " across ", across_blocks ? "blocks" : "threads", "; bind both to ", exchange->type,
            " alike, ", may_fold ? "fold it, " : "", "or call setMemoryType(MemoryType::",
            across_blocks ? "Global" : "Shared", ") or inferMemoryTypes"));
  }
}

void checkPrefetch(const Operation& operation, const LoopNests& nests) {
  const TensorView* tensor = operation.outputs[0];
  if (tensor->stages() == 0) return;
  const auto refuseIf = [&](bool wrong, const char* why) {
    if (wrong) throw ScheduleError(str(describe(tensor), " cannot be fetched ahead: ", why));
  };
  const auto isInput = [](const Read& read) { return read.tensor->isFusionInput(); };
  refuseIf(
      operation.kind != Operation::Kind::Move ||
          (tensor->stages() == 1 && !std::ranges::all_of(readsOf(operation), isInput)),
      "it reads a tensor that the kernel computes; use a copy that cacheAfter makes of an input");
  refuseIf(tensor->getMemoryType() != MemoryType::Shared &&
               (tensor->getMemoryType() == MemoryType::Global || tensor->stages() == 1),
           "it needs shared memory, or else registers and 2 stages or more; call "
           "setMemoryType(MemoryType::Shared)");
  refuseIf(operation.compute_with > operation.inline_position,
           "it is computed with a consumer; leave out computeWith");
  const LoopNests::Placement& placement = nests.placementOf(&operation);
  refuseIf(tensor->stages() > 1 &&
               std::ranges::all_of(placement.levels | std::views::take(placement.shared),
                                   [&](const LoopNests::Level& level) {
                                     return isLaunch(nests.loop(level.loop).type);
                                   }),
           "it shares no serial loop with its consumers; inline it in one");
}

// Each element must be set, and overwritten in every step, by the same threads.
void checkCarry(const Operation& carry, const LoopNests& nests) {
  const TensorView* state = stateOf(carry);
  const TensorView* last = carry.outputs[0];
  const LoopNests::Placement& first = nests.placementOf(state->definition());
  const LoopNests::Placement& later = nests.placementOf(&carry);
  std::vector<LoopNests::Level> without_time = later.levels;
  without_time.erase(without_time.begin() + std::ssize(nests.aroundTimeLoop(&carry)));
  const auto isAlike = [&](const LoopNests::Level& a, const LoopNests::Level& b) {
    if (a.axis == nullptr || b.axis == nullptr) return a.axis == b.axis;
    const ParallelType type = nests.loop(a.loop).type;
    const ParallelType other = nests.loop(b.loop).type;
    return *first.forms.form(a.axis) == *later.forms.form(b.axis) &&
           first.forms.extent(a.axis) == later.forms.extent(b.axis) &&
           (type == other || (!isLaunch(type) && !isLaunch(other)));
  };
  if (state->getMemoryType() != last->getMemoryType() ||
      !std::ranges::equal(first.levels, without_time, isAlike)) {
    throw ScheduleError(str("the state ", describe(state), " and its last value ", describe(last),
                            " share a buffer; give both the same memory type, splits, order and "
                            "bindings"));
  }
  if (state->getMemoryType() == MemoryType::Global && first.shared > 0) {
    throw ScheduleError(str("the state ", describe(state), " is in global memory, so all its ",
                            "elements take each step together; do not inline it"));
  }
  for (const Read& read : readsOf(carry)) {
    if (read.tensor->definition()->kind != Operation::Kind::State ||
        (read.tensor == state && read.coordinates == ownCoordinates(carry)))
      continue;
    throw ScheduleError(str(describe(last), " would read the state ", describe(read.tensor),
                            " while states are overwritten; do not fold ",
                            describe(carry.operands[0].tensor)));
  }
}

bool readsOwnElement(const LoopNests::Use& use) {
  return use.read.coordinates == ownCoordinates(*use.reader) && !use.reader->takesRows() &&
         use.reader->outputs[0]->sizes() == use.read.tensor->sizes();
}

// Each element of the input that `output` overwrites must be read only by the thread that
// overwrites it, and beforehand.
std::optional<std::string> whyUpdateIsUnsafe(const Fusion::Output& output, const LoopNests& nests) {
  // Those whose element i is computed before element i of the output, by the same thread.
  std::unordered_set<const Operation*> ahead = {output.tensor->definition()};
  for (const Operation* operation : std::views::reverse(nests.operations())) {
    for (const LoopNests::Use& use : nests.usesOf(operation)) {
      if (ahead.contains(use.reader) && readsOwnElement(use) && !nests.exchangeOf(use))
        ahead.insert(operation);
    }
  }
  for (const LoopNests::Use& use : nests.usesOf(output.updates->definition())) {
    const std::string reader = describe(use.reader->outputs[0]);
    if (!readsOwnElement(use) || !ahead.contains(use.reader))
      return reader + " may read an element after it is overwritten";
    const LoopNests::Placement& placement = nests.placementOf(use.reader);
    const bool repeats =
        std::ranges::count(placement.levels, nullptr, &LoopNests::Level::axis) > 0 ||
        repeatsElements(*use.reader, placement.forms);
    const bool is_replicated =
        use.reader != output.tensor->definition() &&
        std::ranges::any_of(kLaunchTypes, [&](ParallelType type) {
          return nests.uses(type) && nests.levelBoundTo(use.reader, type) == nullptr;
        });
    if (repeats || is_replicated) return reader + " reads each element more than once";
  }
  return std::nullopt;
}

}  // namespace

void checkSchedule(const Fusion& fusion, const LoopNests& nests) {
  for (const Operation* operation : nests.operations()) checkBindings(*operation, nests);
  for (const Operation* operation : nests.operations()) {
    if (operation->kind == Operation::Kind::Carry) checkCarry(*operation, nests);
  }
  for (const Operation* operation : nests.operations()) checkExchanges(*operation, nests);
  for (const Operation* operation : nests.operations()) checkPrefetch(*operation, nests);
  for (const Operation* operation : nests.operations()) {
    if (!operation->scatters() || operation->outputs[0]->isFusionOutput()) continue;
    throw ScheduleError(str(describe(operation->outputs[0]),
                            " is written in place, so it must be an output; call addOutput"));
  }
  for (const Fusion::Output& output : fusion.outputs()) {
    if (output.updates == nullptr || output.tensor->definition()->scatters()) continue;
    if (const auto reason = whyUpdateIsUnsafe(output, nests)) {
      throw ScheduleError(
          str(describe(output.tensor), " cannot overwrite ", describe(output.updates), ": ",
              *reason, "; schedule both alike, or use FusionExecutorCache, which adds a copy"));
    }
  }
}

}  // namespace fusewright
