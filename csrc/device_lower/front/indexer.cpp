#include "device_lower/front/indexer.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "kernel_ir/launch_facts.h"

namespace fusewright {
namespace {

// Empty while an axis that it depends on has no position.
std::optional<Expr> offsetAt(const Transform& split, const Domain& domain,
                             const std::unordered_map<const IterDomain*, Expr>& positions) {
  Substitution at;
  for (size_t i = 0; i < domain.root().size() && split.offset.varies(); ++i) {
    if (!split.offset.contains(coordinate(i))) continue;
    const auto known = positions.find(domain.root()[i]);
    if (known == positions.end()) return std::nullopt;
    at.emplace(coordinate(i), known->second);
  }
  return substitute(split.offset, at);
}

Condition dividesEvenly(const Transform& split, const AxisForms& forms) {
  if (split.offset != 0) return {-1};
  const bool is_inner = split.kind == Transform::Kind::InnerSplit;
  return multipleOf(forms.extent(split.whole), forms.extent(is_inner ? split.inner : split.outer));
}

// x / d <= a is x <= a * d + d - 1, which costs no division, and which vectors can be tested by.
Condition withoutQuotient(const Condition& bound) {
  for (const auto& [coefficient, monomial] : bound.slack.terms()) {
    if (coefficient != -1 || monomial.kind() != Expr::Kind::FloorDiv || !monomial.varies())
      continue;
    const int64_t divisor = monomial.operands()[1].asConstant().value_or(0);
    if (divisor > 0)
      return lessThan(monomial.operands()[0], (bound.slack + monomial + 1) * divisor);
  }
  return bound;
}

// The same layout on axes nearer the root. Splitting a position into digits only to add them up
// again would leave divisions that the simplifier cannot always cancel.
Layout withoutNeedlessDigits(Layout layout, const Domain& domain, const AxisForms& forms,
                             const std::unordered_set<const IterDomain*>& worked_out) {
  auto& strides = layout.strides;
  const auto entryOf = [&](const IterDomain* axis) {
    return worked_out.contains(axis)
               ? std::ranges::find(strides, axis, &std::pair<const IterDomain*, Expr>::first)
               : strides.end();
  };
  for (const Transform& transform : std::views::reverse(domain.transforms())) {
    const auto& [kind, whole, outer, inner, factor, offset] = transform;
    if (whole->isBroadcast()) continue;  // its parts have no positions
    if (const auto merged = entryOf(whole); !transform.isSplit() && merged != strides.end()) {
      const Expr stride = merged->second;
      *merged = {inner, stride};
      strides.emplace_back(outer, stride * forms.extent(inner));
    }
    const auto high = entryOf(outer);
    const auto low = entryOf(inner);
    if (transform.isSplit() && offset == 0 && high != strides.end() && low != strides.end() &&
        high->second == low->second * forms.extent(inner)) {
      low->first = whole;
      strides.erase(high);
    }
  }
  return layout;
}

}  // namespace

void askAboutSplits(const LoopNests& nests, Assumptions& assumptions) {
  for (const Operation* operation : nests.operations()) {
    const LoopNests::Placement& placement = nests.placementOf(operation);
    Axes on_blocks;
    const IterDomain* vector = nullptr;
    for (IterDomain* axis : operation->domain.loop()) {
      const auto level = std::ranges::find(placement.levels, axis, &LoopNests::Level::axis);
      if (level == placement.levels.end()) continue;
      if (isBlock(nests.loop(level->loop).type)) on_blocks.push_back(axis);
      if (isVector(nests.loop(level->loop).type)) vector = axis;
    }
    on_blocks = operation->domain.ancestry(on_blocks);
    // Whether the last block is full is not asked: it would double the kernels for one comparison.
    for (const Transform& split : operation->domain.transforms()) {
      if (!split.isSplit() || split.whole->isBroadcast() || split.offset != 0) continue;
      if (split.inner != vector && std::ranges::count(on_blocks, split.whole) > 0) continue;
      if (!assumptions.ask(dividesEvenly(split, placement.forms),
                           "drop a guard of " + operation->outputs[0]->name()))
        break;
    }
  }
}

Indexer::Indexer(const Frame& frame, const Operation& operation, Extent extent)
    : frame_(frame),
      operation_(operation),
      placement_(frame.nests.placementOf(&operation)),
      facts_(launchFacts(frame.kernel)) {
  decode(extent);
  const auto remember = [&](const IterDomain* axis) {
    const Expr* form = placement_.forms.form(axis);
    if (form != nullptr && positions_.contains(axis) && !form->asConstant())
      by_form_[*form] = positions_.at(axis);
  };
  for (size_t i = 0; i < operation.domain.root().size(); ++i) {
    const IterDomain* root = operation.domain.root()[i];
    if (!root->isBroadcast() && positions_.contains(root))
      by_coordinate_[coordinate(i)] = positions_.at(root);
    remember(root);
  }
  // Of axes with one form, the nearest to the loops has the simplest position.
  for (const Transform& transform : operation.domain.transforms()) {
    for (const IterDomain* axis : {transform.outer, transform.inner, transform.whole}) {
      if (transform.consumes(axis) && !axis->isBroadcast()) continue;
      remember(axis);
    }
  }
}

void Indexer::require(const Condition& in_range) {
  if (facts_.proves(in_range)) return;
  addTo(guard_, withoutQuotient(in_range));
  facts_.assume(in_range);
}

// An axis overflows where a launch dimension exceeds it, or where a split rounds its extent up. One
// guard on an unevenly split axis also covers the overflow of its outer part. Every other overflow
// is guarded where it starts: a test of the logical axes alone would visit elements twice.
void Indexer::decode(Extent extent) {
  const Domain& domain = operation_.domain;
  const AxisForms& forms = placement_.forms;
  const auto isDecoded = [&](const IterDomain* axis) {
    return !axis->isBroadcast() && (extent == Extent::Everything || !axis->isReduction());
  };
  const auto isUneven = [&](const Transform& split) {
    return split.isSplit() && isDecoded(split.whole) &&
           !frame_.assumptions.known(dividesEvenly(split, forms));
  };
  std::unordered_set<const IterDomain*> covered;
  for (const Transform& split : domain.transforms()) {
    if (isUneven(split)) covered.insert(split.outer);
  }
  const auto mayOverflow = [&](const IterDomain* axis) {
    if (!covered.contains(axis)) require(lessThan(positions_.at(axis), forms.extent(axis)));
  };

  for (const LoopNests::Level& level : placement_.levels) {
    if (const auto& [length, type, step] = frame_.nests.loop(level.loop); step)
      facts_.bound(*step, length);
    if (level.axis == nullptr || !isDecoded(level.axis)) continue;
    const kir::For& loop = frame_.loops.loop(level.loop);
    if (!isLaunch(loop.type)) facts_.bound(loop.index, loop.extent);
    positions_[level.axis] = facts_.simplify(loop.index);
    if (isLaunch(loop.type)) mayOverflow(level.axis);
  }
  // False if it must wait: an offset needs the positions of other root axes.
  const auto undo = [&](const Transform& transform) {
    const auto& [kind, whole, outer, inner, factor, offset] = transform;
    const Expr& stride = forms.extent(inner);
    if (!isDecoded(whole) ||
        (!transform.isSplit() && extent != Extent::Everything && outer->isReduction()))
      return true;
    if (!transform.isSplit()) {
      if (!positions_.contains(whole)) return false;
      const Expr position = positions_.at(whole);
      positions_[outer] = facts_.simplify(floorDiv(position, stride));
      positions_[inner] = facts_.simplify(floorMod(position, stride));
      return true;
    }
    const std::optional<Expr> shift = offsetAt(transform, domain, positions_);
    if (!shift || !positions_.contains(outer) || !positions_.contains(inner)) return false;
    positions_[whole] =
        facts_.simplify(positions_.at(outer) * stride + positions_.at(inner) - *shift);
    if (offset != 0) require(atMost(0, positions_.at(whole)));
    if (isUneven(transform)) mayOverflow(whole);
    return true;
  };
  for (std::vector<Transform> waiting(domain.transforms().rbegin(), domain.transforms().rend());
       !waiting.empty();) {
    std::vector<Transform> still;
    std::ranges::remove_copy_if(waiting, std::back_inserter(still), undo);
    if (still.size() == waiting.size()) {
      throw ScheduleError(
          str(describe(operation_.outputs[0]),
              ": the starts of two aligned splits depend on each other; align only one"));
    }
    waiting = std::move(still);
  }
}

Guard Indexer::singleWriter(MemoryType memory, std::span<const ParallelType> types) const {
  Guard guard;
  if (memory == MemoryType::Local) return guard;
  for (const ParallelType type : types) {
    const LoopNests::Level* level = frame_.nests.levelBoundTo(&operation_, type);
    const bool is_spread = level != nullptr && !level->axis->isReduction();
    if (!is_spread && frame_.kernel.launch[type] != 1 &&
        (isThread(type) || memory == MemoryType::Global)) {
      addTo(guard, equalTo(kir::launchIndex(type), 0));
    }
  }
  if (memory != MemoryType::Global || types.size() != kLaunchTypes.size()) return guard;
  // A widened axis has a copy for each position, but one that a split made longer has not.
  for (const Transform& merge : operation_.domain.transforms()) {
    for (const IterDomain* side : {merge.outer, merge.inner}) {
      if (!merge.isSplit() && side->isBroadcast() && positions_.contains(side) &&
          placement_.forms.extent(side) != 1 && !placement_.widths.contains(side)) {
        addTo(guard, equalTo(positions_.at(side), 0));
      }
    }
  }
  return guard;
}

Guard Indexer::firstOfExpanded(const Layout& layout) const {
  Guard guard;
  for (const IterDomain* axis : layout.left_out) addTo(guard, equalTo(positions_.at(axis), 0));
  return guard;
}

kir::Access Indexer::address(const Layout& layout, const Positions& positions,
                             const Expr& start) const {
  Expr element = start;
  for (const auto& [axis, stride] : layout.strides) element = element + positions.at(axis) * stride;
  return {layout.buffer,
          facts_.simplify(layout.padding.gap > 0 ? layout.padded(element) : element)};
}

kir::Access Indexer::write(const Layout& layout) const {
  return address(layout, positions_, layout.written_at);
}

Expr Indexer::index(const Expr& expr) const {
  return facts_.simplify(substitute(expr, by_coordinate_));
}

Guard Indexer::index(const Guard& guard) const {
  return facts_.simplify(substitute(guard, by_coordinate_));
}

kir::Access Indexer::read(const Read& read) const {
  const Layout& layout = frame_.storage.layoutOf(read.tensor);
  const Domain& domain = read.tensor->domain();
  const auto inStep = [&](const Expr& form) -> std::optional<Expr> {
    const auto found = by_form_.find(form);
    return found == by_form_.end() ? std::nullopt : std::optional(found->second);
  };
  Positions positions;
  for (size_t i = 0; i < domain.logical().size(); ++i) {
    positions[domain.logical()[i]] = substitute(read.coordinates[i], by_coordinate_);
  }
  const auto isWidened = [](const auto& entry) { return entry.first->isBroadcast(); };
  if (read.tensor->getMemoryType() == MemoryType::Global &&
      std::ranges::none_of(layout.strides, isWidened))
    return address(layout, positions, layout.read_at);

  // An axis in step with one of ours takes its position as it is; the others are worked out.
  Widths widths = frame_.nests.placementOf(read.tensor->definition()).widths;
  const AxisForms forms(read, placement_.forms, widths);
  std::unordered_set<const IterDomain*> worked_out;
  const auto settle = [&](const IterDomain* axis, const auto& workOut) {
    const std::optional<Expr> known = inStep(*forms.form(axis));
    positions[axis] = known ? *known : facts_.simplify(workOut());
    if (!known) worked_out.insert(axis);
  };
  for (const Transform& transform : domain.transforms()) {
    if (forms.form(transform.whole) == nullptr) continue;
    const Expr& stride = forms.extent(transform.inner);
    if (transform.isSplit()) {
      if (transform.whole->isBroadcast()) continue;
      const Expr whole =
          positions.at(transform.whole) + offsetAt(transform, domain, positions).value_or(0);
      settle(transform.outer, [&] { return floorDiv(whole, stride); });
      settle(transform.inner, [&] { return floorMod(whole, stride); });
    } else if (!transform.outer->isReduction() && !transform.whole->isBroadcast()) {
      for (const IterDomain* side : {transform.outer, transform.inner}) {
        if (side->isBroadcast()) settle(side, [] { return Expr(0); });
      }
      settle(transform.whole, [&] {
        return positions.at(transform.outer) * stride + positions.at(transform.inner);
      });
    }
  }
  return address(withoutNeedlessDigits(layout, domain, forms, worked_out), positions,
                 layout.read_at);
}

}  // namespace fusewright
