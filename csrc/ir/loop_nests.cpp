#include "ir/loop_nests.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "ir/fragments.h"
#include "ir/step_loops.h"

namespace fusewright {
namespace {

// Whether a read moves when an axis of this form does.
bool affects(const Expr& form, const Read& read) {
  return std::ranges::any_of(symbolsOf(form), [&](const Expr& symbol) {
    return symbol.varies() && std::ranges::any_of(read.coordinates, [&](const Expr& each) {
             return each.contains(symbol);
           });
  });
}

// Serial gives way to any other type.
std::optional<ParallelType> commonType(ParallelType a, ParallelType b) {
  if (a == b || b == ParallelType::Serial) return a;
  if (a == ParallelType::Serial) return b;
  return std::nullopt;
}

std::string nameOf(const Operation* operation) { return describe(operation->outputs[0]); }

// Any thread may write any element, so no read of the destination could be ordered with the write.
void checkScatterIsAlone(const Operation& scatter, const std::vector<Operation*>& all) {
  const TensorView* old = overwrittenBy(scatter.outputs[0]);
  if (!old->isGiven()) {
    throw ScheduleError(str(nameOf(&scatter), " would scatter into ", describe(old),
                            ", a copy that the same kernel makes; scatter into an input, with no "
                            "cacheAfter, or use FusionExecutorCache"));
  }
  for (const Operation* reader : all) {
    for (const Operand& operand : reader->operands) {
      if (&operand == &scatter.operands[1] ||
          (operand.tensor != old && operand.tensor != scatter.outputs[0]))
        continue;
      throw ScheduleError(str(nameOf(reader), " uses ", describe(operand.tensor),
                              " in the kernel that scatters into it; use FusionExecutorCache"));
    }
  }
}

}  // namespace

std::string describeAxis(const Operation& operation, const IterDomain* axis) {
  const Axes& loop = operation.domain.loop();
  return str("axis ", std::ranges::find(loop, axis) - loop.begin(), " (", *axis, ")");
}

LoopNests::LoopNests(const Fusion& fusion) {
  fusion.refuseExternalWork("a hand schedule");
  const std::vector<Operation*> all = fusion.operations();
  for (const Operation* operation : all) {
    if (operation->scatters()) checkScatterIsAlone(*operation, all);
  }
  const StepLoops step_loops(fusion, all);
  for (const std::vector<Operation*>& members : step_loops.loops()) {
    const auto& [index, length] = *step_loops.around(members[0]);
    for (const Operation* member : members) time_loops_.emplace(member, nodes_.size());
    nodes_.push_back({{fusion.resolve(length), ParallelType::Serial, index}, nodes_.size()});
  }
  for (Operation* operation : all) {
    if (operation->folded || operation->kind == Operation::Kind::Input) continue;
    operations_.push_back(operation);
    const Operand* start = operation->start();
    const auto at_start = start != nullptr ? readsOf(*operation, *start) : std::vector<Read>{};
    for (Read& read : readsOf(*operation)) {
      const Operation* producer = read.tensor->definition();
      const bool is_start = std::ranges::count(at_start, read) > 0;
      uses_[producer].push_back({operation, std::move(read), is_start});
    }
  }
}

LoopNests LoopNests::ofSchedule(const Fusion& fusion) {
  LoopNests nests(fusion);
  if (const std::optional<std::string> problem = nests.placeAll()) throw ScheduleError(*problem);
  nests.checkTimeLoops();
  return nests;
}

std::optional<std::string> LoopNests::placeAll() {
  for (const Operation* operation : std::views::reverse(operations_)) {
    const auto problem = place(*operation, operation->inline_position);
    if (!problem) continue;
    return str(nameOf(operation), " cannot be ",
               operation->compute_with > operation->inline_position ? "computed with a consumer"
                                                                    : "inlined",
               " at ", operation->sharedAxes(), ": ", *problem);
  }
  for (const Operation* operation : operations_) {
    if (auto problem = checkLaterReaders(*operation)) return problem;
  }
  return std::nullopt;
}

std::span<const LoopNests::Level> LoopNests::aroundTimeLoop(const Operation* operation) const {
  const std::vector<Level>& levels = placementOf(operation).levels;
  return {levels.begin(), std::ranges::find_if(levels, [&](const Level& level) {
            return loop(level.loop).step.has_value();
          })};
}

// A recurrence has one time loop, and its states are set anew just ahead of it.
void LoopNests::checkTimeLoops() const {
  const auto idOf = [&](const Level& level) { return representative(level.loop); };
  for (const Operation* operation : operations_) {
    if (!time_loops_.contains(operation)) continue;
    const auto check = [&](const Operation* other, std::span<const Level> theirs) {
      if (std::ranges::equal(aroundTimeLoop(operation), theirs, {}, idOf, idOf)) return;
      throw ScheduleError(str(nameOf(operation), " and ", nameOf(other),
                              " would have their recurrence in different loops; inline all its "
                              "states and last states alike, or none, and stack no outputs"));
    };
    const Operation* first = nodes_[time_loops_.at(operation)].members[0];
    check(first, aroundTimeLoop(first));
    if (operation->kind != Operation::Kind::Carry) continue;
    const Operation* state = stateOf(*operation)->definition();
    check(state, std::span(placementOf(state).levels).first(placementOf(state).shared));
  }
}

const std::vector<LoopNests::Use>& LoopNests::usesOf(const Operation* operation) const {
  static const std::vector<Use> none;
  const auto found = uses_.find(operation);
  return found == uses_.end() ? none : found->second;
}

LoopNests::LoopId LoopNests::representative(LoopId id) const {
  while (nodes_[id].joined_to != id) id = nodes_[id].joined_to;
  return id;
}

std::optional<std::string> LoopNests::match(const Use& use, size_t inline_position, Widths& widths,
                                            std::vector<Level>& levels) const {
  const Operation& producer = *use.read.tensor->definition();
  constexpr const char* kOutlivesStep = "it outlives a step of its recurrence; leave it at 0";
  if (producer.kind == Operation::Kind::Stack) return kOutlivesStep;
  const Placement& reader = placementOf(use.reader);
  const AxisForms forms(use.read, reader.forms, widths, inline_position);
  for (size_t position = 0; position < inline_position; ++position) {
    const IterDomain* axis = producer.domain.loop()[position];
    if (axis->isBroadcast()) continue;
    const auto problem = [&](const auto&... why) {
      return str("its ", describeAxis(producer, axis), " ", why..., "; inline it at ", position,
                 " or less");
    };
    if (axis->isReduction()) return problem("is reduced, so a consumer would see a partial result");
    if (isVector(axis->getParallelType())) return problem("is vectorized");
    while (true) {
      if (use.is_start && levels.size() >= reader.shared)
        return problem("would lie within the loops of ", nameOf(use.reader),
                       ", which starts at it");
      const Level* next =
          levels.size() < reader.levels.size() ? &reader.levels[levels.size()] : nullptr;
      if (next != nullptr && loop(next->loop).step) {
        if (producer.boundsRecurrence())
          return str(kOutlivesStep, ", or inline all states and last states alike");
        if (use.reader->kind == Operation::Kind::Carry) {
          return str(nameOf(use.reader),
                     " overwrites a state, so it must wait for the whole step; leave it at ",
                     position);
        }
      }
      const Expr* form =
          next != nullptr && next->axis != nullptr ? reader.forms.form(next->axis) : nullptr;
      const bool in_step = form != nullptr && reader.forms.same(*form, *forms.form(axis));
      const bool matches =
          in_step &&
          (forms.extent(axis) == loop(next->loop).extent ||
           (isLaunch(axis->getParallelType()) && axis->getParallelType() == loop(next->loop).type));
      if (next == nullptr || (!matches && form != nullptr && affects(*form, use.read))) {
        return problem(in_step ? "differs in extent from its counterpart in "
                               : "does not walk in step with the next loop of ",
                       nameOf(use.reader),
                       ", which would read elements that this iteration does not compute") +
               ", or transform both alike (computeAt does)";
      }
      if (isTile(loop(next->loop).type) || isTile(axis->getParallelType()))
        return problem("would lie within a tile that the hardware takes at once");
      if (isVector(loop(next->loop).type))
        return problem("would lie within the vectorized loop of ", nameOf(use.reader));
      if (matches && !commonType(axis->getParallelType(), loop(next->loop).type)) {
        return problem("would share a loop of ", nameOf(use.reader), " that is bound to ",
                       loop(next->loop).type);
      }
      const Loop& passed = loop(next->loop);
      if (matches && !isLaunch(passed.type) && !isLaunch(axis->getParallelType()) &&
          !mayStepAlong(producer, axis, levels)) {
        return problem("is needed whole by ", producer.name);
      }
      if (!matches && !isLaunch(passed.type) && passed.extent.asConstant().value_or(0) < 1 &&
          std::ranges::any_of(producer.outputs, &TensorView::isFusionOutput)) {
        return problem("would lie within a loop of ", nameOf(use.reader),
                       " that may be empty, leaving this output unwritten");
      }
      levels.push_back({representative(next->loop), matches ? axis : nullptr});
      if (matches) break;
    }
  }
  return std::nullopt;
}

bool LoopNests::mayStepAlong(const Operation& operation, const IterDomain* axis,
                             std::span<const Level> around) const {
  if (!operation.runsAlongAxis() || axis->extent() == 1) return true;
  const Axes parts = operation.partsOfAxis();
  const auto own = std::ranges::find(parts, axis);
  return own == parts.end() ||
         (operation.kind == Operation::Kind::Scan &&
          std::all_of(parts.begin(), own, [&](const IterDomain* outer) {
            const auto level = std::ranges::find(around, outer, &Level::axis);
            return outer->extent() == 1 ||
                   (level != around.end() && !isLaunch(loop(level->loop).type) &&
                    !isLaunch(outer->getParallelType()));
          }));
}

void LoopNests::followIntoTimeLoop(const Use& use, std::vector<Level>& levels) const {
  const std::vector<Level>& theirs = placementOf(use.reader).levels;
  for (const size_t depth = aroundTimeLoop(use.reader).size(); levels.size() <= depth;)
    levels.push_back({representative(theirs[levels.size()].loop), nullptr});
}

bool LoopNests::leadsTo(std::vector<const Operation*> from, const std::vector<LoopId>& loops,
                        size_t depth) const {
  absl::flat_hash_set<const Operation*> seen(from.begin(), from.end());
  std::vector<const Operation*> pending = std::move(from);
  while (!pending.empty()) {
    const Operation* operation = pending.back();
    pending.pop_back();
    for (const Use& use : usesOf(operation)) {
      if (!seen.insert(use.reader).second) continue;
      pending.push_back(use.reader);
      const std::vector<Level>& levels = placementOf(use.reader).levels;
      if (depth >= levels.size()) continue;
      // A loop runs as a whole, so what waits for one of its members waits for all.
      const LoopId reached = representative(levels[depth].loop);
      if (std::ranges::count(loops, reached) > 0) return true;
      for (const Operation* member : nodes_[reached].members) {
        if (seen.insert(member).second) pending.push_back(member);
      }
    }
  }
  return false;
}

std::optional<std::string> LoopNests::checkJoin(
    const std::vector<std::vector<Level>>& prefixes) const {
  for (size_t depth = 0; depth < prefixes[0].size(); ++depth) {
    const Loop& first = loop(prefixes[0][depth].loop);
    ParallelType type = first.type;
    std::vector<LoopId> loops;
    for (const std::vector<Level>& prefix : prefixes) {
      const Loop& other = loop(prefix[depth].loop);
      const std::optional<ParallelType> common = commonType(type, other.type);
      const bool extents_agree =
          first.extent == other.extent || (isLaunch(first.type) && first.type == other.type);
      if (!common || !extents_agree || first.step != other.step) {
        return str("its consumers differ in the extent or the binding of the loop at axis ", depth,
                   "; schedule them alike, or inline it less deeply");
      }
      type = *common;
      if (std::ranges::count(loops, prefix[depth].loop) == 0) loops.push_back(prefix[depth].loop);
    }
    if (loops.size() > 1 && std::ranges::any_of(loops, [&](LoopId id) {
          return leadsTo(nodes_[id].members, loops, depth);
        })) {
      return str("its consumers would share the loop at axis ", depth,
                 ", but one needs another's whole result, so the loops have no valid order; ",
                 "inline it less deeply, or inline the tensors between them too");
    }
  }
  return std::nullopt;
}

std::optional<std::string> LoopNests::followFirstReader(const Operation& operation,
                                                        Placement& placement) const {
  if (time_loops_.contains(&operation) || operation.boundsRecurrence())
    return "it is part of a recurrence; leave out computeWith";
  const Use& first = usesOf(&operation)[0];
  Widths widths;
  std::vector<Level> levels;
  if (auto problem = match(first, operation.compute_with, widths, levels))
    return problem->substr(0, problem->rfind(';')) +
           "; leave out computeWith, or give it best_effort";
  if (widths != placement.widths ||
      std::ranges::count(levels | std::views::drop(placement.shared), nullptr, &Level::axis) > 0) {
    return str(nameOf(first.reader),
               " has loops there that it does not depend on; leave out computeWith");
  }
  placement.levels = std::move(levels);
  return std::nullopt;
}

// A reader of what is computed with another either keeps in step too, or waits for the whole loop.
std::optional<std::string> LoopNests::checkLaterReaders(const Operation& operation) const {
  const Placement& placement = placementOf(&operation);
  if (placement.computed == placement.shared) return std::nullopt;
  const size_t depth = placement.shared;
  const auto idOf = [&](const Level& level) { return representative(level.loop); };
  const LoopId outermost = idOf(placement.levels[depth]);
  for (const Use& use : usesOf(&operation)) {
    const std::vector<Level>& theirs = placementOf(use.reader).levels;
    Widths widths;
    std::vector<Level> levels;
    const bool is_fine =
        depth >= theirs.size() ? !leadsTo({use.reader}, {outermost}, depth)
        : idOf(theirs[depth]) != outermost
            ? !leadsTo(nodes_[idOf(theirs[depth])].members, {outermost}, depth)
            : !match(use, operation.compute_with, widths, levels) && widths == placement.widths &&
                  std::ranges::equal(levels,
                                     placement.levels | std::views::take(placement.computed), {},
                                     idOf, idOf);
    if (is_fine) continue;
    return str(nameOf(&operation), " cannot be computed with ",
               nameOf(usesOf(&operation)[0].reader), ": ", nameOf(use.reader),
               " needs it before their loop has ended; leave out computeWith");
  }
  return std::nullopt;
}

std::vector<const Operation*> LoopNests::readersOfOtherWidths(const Operation& operation,
                                                              size_t inline_position) const {
  std::optional<Widths> first;
  std::vector<const Operation*> others;
  for (const Use& use : usesOf(&operation)) {
    Widths widths;
    std::vector<Level> levels;
    if (match(use, inline_position, widths, levels)) return {};
    if (!first) first = widths;
    if (widths != *first && use.reader != usesOf(&operation)[0].reader)
      others.push_back(use.reader);
  }
  return others;
}

void LoopNests::join(LoopId a, LoopId b) {
  a = representative(a);
  b = representative(b);
  if (a == b) return;
  if (nodes_[a].members.size() < nodes_[b].members.size()) std::swap(a, b);
  Node& kept = nodes_[a];
  kept.loop.type = commonType(kept.loop.type, nodes_[b].loop.type).value_or(kept.loop.type);
  kept.members.insert(kept.members.end(), nodes_[b].members.begin(), nodes_[b].members.end());
  nodes_[b].joined_to = a;
}

size_t LoopNests::enterTimeLoop(const Operation& operation, Placement& placement) const {
  const auto time_loop = time_loops_.find(&operation);
  if (time_loop == time_loops_.end() || !operation.boundsRecurrence()) return 0;
  if (operation.kind == Operation::Kind::Carry) {
    placement.levels.push_back({time_loop->second, nullptr});
    placement.shared = placement.levels.size();
    return 0;
  }
  const IterDomain* axis = operation.domain.root()[0];
  if (operation.domain.loop()[0] != axis || axis->getParallelType() != ParallelType::Serial) {
    throw ScheduleError(str(nameOf(&operation),
                            ": its first axis counts the steps of a recurrence, so it must stay "
                            "whole, outermost and serial; schedule only the other axes"));
  }
  placement.levels = {{time_loop->second, axis->isBroadcast() ? nullptr : axis}};
  return 1;
}

std::optional<std::string> LoopNests::place(const Operation& operation, size_t inline_position) {
  const std::vector<Use>& uses = usesOf(&operation);
  if (uses.empty() && operation.kind != Operation::Kind::Carry) inline_position = 0;
  const bool follows_readers = time_loops_.contains(&operation) && !operation.boundsRecurrence();
  Widths widths;
  std::vector<std::vector<Level>> prefixes;
  for (const Use& use : uses) {
    if (inline_position == 0 && !follows_readers) break;
    Widths needed;
    std::vector<Level>& prefix = prefixes.emplace_back();
    if (auto problem = match(use, inline_position, needed, prefix)) return problem;
    if (follows_readers) followIntoTimeLoop(use, prefix);
    if (prefixes.size() == 1) widths = needed;
    if (needed != widths ||
        !std::ranges::equal(prefixes.back(), prefixes[0], {}, &Level::axis, &Level::axis)) {
      return str(nameOf(uses[0].reader), " and ", nameOf(use.reader),
                 " read it in different loops ",
                 inline_position == 0 ? "around their recurrence"
                                      : str("up to axis ", inline_position - 1),
                 "; schedule them alike, or inline it less deeply");
    }
  }
  Placement placement{.widths = widths, .forms = AxisForms(operation, widths)};
  if (!prefixes.empty()) {
    if (auto problem = checkJoin(prefixes)) return problem;
    placement.levels = prefixes[0];
    placement.shared = placement.levels.size();
  }
  if (operation.compute_with > inline_position && !uses.empty()) {
    if (auto problem = followFirstReader(operation, placement)) return problem;
    inline_position = operation.compute_with;
  }
  const size_t with_first_reader = placement.levels.size();
  for (size_t depth = 0; depth < with_first_reader; ++depth) {
    const auto& [id, axis] = placement.levels[depth];
    for (const std::vector<Level>& prefix : prefixes) {
      if (depth < placement.shared) join(id, prefix[depth].loop);
    }
    ParallelType& type = nodes_[representative(id)].loop.type;
    if (axis != nullptr) type = commonType(type, axis->getParallelType()).value_or(type);
  }
  const auto addOwnLoops = [&](const auto& axes) {
    for (const IterDomain* axis : axes) {
      if (axis->isBroadcast()) continue;
      placement.levels.push_back({nodes_.size(), axis});
      nodes_.push_back({{placement.forms.extent(axis), axis->getParallelType()}, nodes_.size()});
    }
  };
  // A last state that nothing reads has no consumer to take its outer loops from.
  if (uses.empty()) addOwnLoops(operation.domain.loop() | std::views::take(inline_position));
  const size_t first_own = inline_position + enterTimeLoop(operation, placement);
  addOwnLoops(operation.domain.loop() | std::views::drop(first_own));
  placement.computed = std::max(placement.shared, with_first_reader);
  for (size_t depth = placement.computed + 1; depth < placement.levels.size(); ++depth) {
    Level& outer = placement.levels[depth - 1];
    if (isVector(loop(outer.loop).type) && isLaunch(loop(placement.levels[depth].loop).type))
      std::swap(outer, placement.levels[depth]);
  }
  for (const Level& level : placement.levels)
    nodes_[representative(level.loop)].members.push_back(&operation);
  placements_.emplace(&operation, std::move(placement));
  return std::nullopt;
}

const LoopNests::Level* LoopNests::levelBoundTo(const Operation* operation,
                                                ParallelType type) const {
  for (const Level& level : placementOf(operation).levels) {
    if (level.axis != nullptr && loop(level.loop).type == type) return &level;
  }
  return nullptr;
}

bool LoopNests::uses(ParallelType type) const {
  return std::ranges::any_of(nodes_, [&](const Node& node) { return node.loop.type == type; });
}

std::optional<LoopNests::Exchange> LoopNests::exchangeOf(const Use& use) const {
  const Operation* producer = use.read.tensor->definition();
  const AxisForms& reader = placementOf(use.reader).forms;
  Widths widths = placementOf(producer).widths;
  const AxisForms forms(use.read, reader, widths);
  const auto isGlobal = [](const TensorView* tensor) {
    return tensor->getMemoryType() == MemoryType::Global;
  };
  for (const ParallelType type : kLaunchTypes) {
    if (type == ParallelType::TIDx && readsFragment(*this, use)) continue;
    const MemoryType needs = isBlock(type) ? MemoryType::Global : MemoryType::Shared;
    const Level* written = levelBoundTo(producer, type);
    const Level* read = levelBoundTo(use.reader, type);
    if (written != nullptr && !written->axis->isReduction()) {
      if (read == nullptr || !reader.same(*reader.form(read->axis), *forms.form(written->axis))) {
        return Exchange{needs, type, written->axis};
      }
    } else if (isBlock(type) && isGlobal(use.read.tensor) && uses(type)) {
      // Block 0 stores it. A reader stays there too only if it is global and unbound itself.
      if (read != nullptr || !std::ranges::all_of(use.reader->outputs, isGlobal))
        return Exchange{needs, type, nullptr};
    }
  }
  return std::nullopt;
}

}  // namespace fusewright
