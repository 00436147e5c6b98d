#include "ir/accommodation.h"

#include <algorithm>
#include <ranges>

namespace fusewright {
namespace {

bool readsDirectly(const Operation* reader, const Operation& producer) {
  return std::ranges::any_of(reader->operands, [&](const Operand& operand) {
    return operand.tensor != nullptr && operand.tensor->definition() == &producer;
  });
}

// Null if none of the readers can be given it.
Operation* twinFor(std::vector<const Operation*> readers, const Operation& operation) {
  std::erase_if(readers, [&](auto* reader) { return !readsDirectly(reader, operation); });
  if (readers.empty() || operation.boundsRecurrence() || operation.scatters()) return nullptr;
  Operation* twin = operation.fusion().duplicate(operation);
  for (const Operation* reader : readers) {
    for (Operand& operand : reader->outputs[0]->definition()->operands) {
      const auto output = std::ranges::find(operation.outputs, operand.tensor);
      if (output != operation.outputs.end())
        operand.tensor = twin->outputs[output - operation.outputs.begin()];
    }
  }
  return twin;
}

bool isInlinedThroughBroadcast(const Operation& operation) {
  Axes inlined = operation.domain.loop();
  inlined.resize(operation.inline_position);
  inlined = operation.domain.ancestry(inlined);
  return std::ranges::any_of(operation.domain.transforms(), [&](const Transform& merge) {
    return !merge.isSplit() && merge.outer->isBroadcast() != merge.inner->isBroadcast() &&
           std::ranges::count(inlined, merge.whole) > 0;
  });
}

// For the last operation that has no place, if its readers' widths are the cause.
bool duplicateOne(Fusion& fusion) {
  LoopNests nests(fusion);
  for (const Operation* operation : std::views::reverse(nests.operations())) {
    if (!nests.place(*operation, operation->inline_position)) continue;
    if (std::ranges::none_of(operation->outputs, &TensorView::isFusionOutput))
      return duplicateForOtherWidths(nests, *operation, operation->inline_position) != nullptr;
    std::vector<const Operation*> readers;
    for (const LoopNests::Use& use : nests.usesOf(operation)) readers.push_back(use.reader);
    const Operation* twin =
        isInlinedThroughBroadcast(*operation) ? twinFor(readers, *operation) : nullptr;
    for (size_t i = 0; twin != nullptr && i < twin->outputs.size(); ++i) {
      if (operation->outputs[i]->isFusionOutput())
        twin->outputs[i]->setMemoryType(MemoryType::Local);
    }
    return twin != nullptr;
  }
  return false;
}

// The root axis that moves fastest along a loop axis.
IterDomain* fastestRootOf(const Domain& domain, IterDomain* axis) {
  for (const Transform& transform : std::views::reverse(domain.transforms())) {
    if (transform.isSplit() && (axis == transform.outer || axis == transform.inner)) {
      axis = transform.whole;
    } else if (!transform.isSplit() && axis == transform.whole) {
      axis = transform.inner->isBroadcast() ? transform.outer : transform.inner;
    }
  }
  return axis;
}

IterDomain* vectorAxisOf(const Operation& operation) {
  const Axes& loop = operation.domain.loop();
  const auto found = std::ranges::find(loop, ParallelType::Vectorize, &IterDomain::getParallelType);
  return found == loop.end() || (*found)->isBroadcast() ? nullptr : *found;
}

}  // namespace

Operation* duplicateForOtherWidths(const LoopNests& nests, const Operation& operation,
                                   size_t inline_position) {
  return twinFor(nests.readersOfOtherWidths(operation, inline_position), operation);
}

bool duplicateForEachWidth(Fusion& fusion) {
  bool has_changed = false;
  while (duplicateOne(fusion)) has_changed = true;
  return has_changed;
}

bool layOutForVectorReaders(Fusion& fusion) {
  bool has_changed = false;
  for (const Operation* reader : fusion.operations()) {
    IterDomain* vector = vectorAxisOf(*reader);
    if (vector == nullptr || reader->folded) continue;
    const Axes& root = reader->domain.root();
    const Expr& along =
        coordinate(std::ranges::find(root, fastestRootOf(reader->domain, vector)) - root.begin());
    for (const auto& [tensor, coordinates] : readsOf(*reader)) {
      Domain& domain = tensor->domain();
      const auto moves = [&](const Expr& each) { return each.contains(along); };
      const auto last = std::find_if(coordinates.rbegin(), coordinates.rend(), moves);
      if (tensor->getMemoryType() != MemoryType::Shared || !domain.allocation().empty() ||
          tensor->definition()->boundsRecurrence() || last == coordinates.rend())
        continue;
      IterDomain* innermost = domain.logical()[coordinates.rend() - last - 1];
      if (domain.loopAxesOf(innermost).back() == domain.loop().back() &&
          fastestRootOf(domain, domain.loop().back()) == innermost)
        continue;
      Axes order = domain.logical();
      std::ranges::stable_partition(order, [&](auto* axis) { return axis != innermost; });
      tensor->setAllocationDomain(order);
      has_changed = true;
    }
  }
  return has_changed;
}

}  // namespace fusewright
