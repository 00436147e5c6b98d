#include "ir/inlining.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "ir/accommodation.h"
#include "ir/operands.h"
#include "ir/propagate.h"
#include "ir/spanning_tree.h"

namespace fusewright {
namespace {

using Positions = std::unordered_map<const Operation*, size_t>;

// Moves each operation in `deepest` as far towards that position as is legal, and never back.
// With `may_duplicate`, consumers that stretch a broadcast differently do not stop it.
void inlineUpTo(const Fusion& fusion, Positions deepest, bool may_duplicate = false) {
  LoopNests nests(fusion);
  for (Operation* operation : std::views::reverse(nests.operations())) {
    const auto wish = deepest.find(operation);
    // The states of a recurrence can only move together, so that is left to the user.
    const bool may_move =
        wish != deepest.end() && !nests.usesOf(operation).empty() && !operation->boundsRecurrence();
    size_t position = std::max(may_move ? wish->second : 0, operation->inline_position);
    // A position that the user chose stays, however wrong: lowering will explain it.
    while (const auto problem = nests.place(*operation, position)) {
      const Operation* twin = may_duplicate && may_move
                                  ? duplicateForOtherWidths(nests, *operation, position)
                                  : nullptr;
      if (twin != nullptr) {
        deepest[twin] = position;
        return inlineUpTo(fusion, std::move(deepest), may_duplicate);
      }
      if (position-- == 0)
        throw ScheduleError(str(describe(operation->outputs[0]), " has no place: ", *problem));
    }
    operation->inline_position = std::max(operation->inline_position, position);
  }
}

size_t beforeUnrolledAxes(const Operation& operation) {
  const Axes& loop = operation.domain.loop();
  return std::ranges::find_if(loop,
                              [](const IterDomain* axis) {
                                return axis->getParallelType() == ParallelType::Unroll ||
                                       isTile(axis->getParallelType()) ||
                                       isVector(axis->getParallelType());
                              }) -
         loop.begin();
}

size_t checkedPosition(const TensorView* tensor, int64_t position) {
  const int64_t count = tensor->nDims();
  if (position < -count - 1 || position > count) {
    throw ScheduleError(str(describe(tensor), ": there is no position ", position, " among its ",
                            count, " loop axes; use 0 to ", count, ", or -1 for all"));
  }
  return position < 0 ? position + count + 1 : position;
}

// The operations on paths from `producer` to `consumer`, both included.
OperationSet between(const std::vector<Operation*>& operations, const Operation* producer,
                     const Operation* consumer) {
  OperationSet downstream = {producer};
  for (const Operation* operation : operations) {
    for (const TensorView* source : tensorsReadBy(*operation)) {
      if (downstream.contains(source->definition())) downstream.insert(operation);
    }
  }
  OperationSet result;
  if (downstream.contains(consumer)) result.insert(consumer);
  for (const Operation* operation : std::views::reverse(operations)) {
    if (!result.contains(operation)) continue;
    for (const TensorView* source : tensorsReadBy(*operation)) {
      if (downstream.contains(source->definition())) result.insert(source->definition());
    }
  }
  return result;
}

OperationSet pathTo(const TensorView* producer, const TensorView* consumer) {
  producer->fusion()->refuseExternalWork("a hand schedule");
  FW_CHECK(consumer != nullptr, "computeAt: a tensor is null");
  OperationSet on_path =
      between(producer->fusion()->operations(), producer->definition(), consumer->definition());
  if (on_path.size() >= 2) return on_path;
  throw ScheduleError(
      str(describe(producer), " cannot be computed at ", describe(consumer),
          ", which does not depend on it or leads to no output; name one of its consumers"));
}

// The producer and what follows it, up to the first operation from `consumer` on that all its uses
// lead to. Without such a one, all that follows it.
OperationSet regionOf(const Operation* producer, const Operation* consumer) {
  const std::vector<Operation*> operations = producer->fusion().operations();
  std::unordered_map<const Operation*, size_t> reads_left;
  for (const Operation* reader : operations) {
    for (const TensorView* source : tensorsReadBy(*reader)) ++reads_left[source->definition()];
  }
  OperationSet region = {producer};
  size_t open_reads = reads_left[producer];
  bool has_dead_end = false;
  for (const Operation* operation : operations) {
    const size_t before = open_reads;
    for (const TensorView* source : tensorsReadBy(*operation))
      open_reads -= region.count(source->definition());
    if (open_reads == before) continue;
    region.insert(operation);
    if (open_reads == 0 && !has_dead_end && region.contains(consumer)) break;
    open_reads += reads_left[operation];
    has_dead_end |= reads_left[operation] == 0;
  }
  return region;
}

// How many of its outer loop axes it shares with a consumer or a producer.
size_t settledAxes(Operation& operation) {
  const Axes& loop = operation.domain.loop();
  size_t settled = operation.sharedAxes();
  for (size_t i = 0; i < operation.operands.size(); ++i) {
    if (operation.operands[i].tensor == nullptr) continue;
    const Crossing crossing{&operation, i, /*to_producer=*/true};
    const auto inlined =
        crossing.producer().domain.loop() | std::views::take(crossing.producer().sharedAxes());
    for (const auto& [own, theirs] : matchAxes(crossing)) {
      const size_t place = std::ranges::find(loop, own) - loop.begin();
      if (place < loop.size() && std::ranges::count(inlined, theirs) > 0)
        settled = std::max(settled, place + 1);
    }
  }
  return settled;
}

// Past its first `shared` axes: those that the consumer has too take its order among themselves,
// and reduced ones go last.
void orderLikeConsumer(const Crossing& crossing, size_t shared) {
  Operation& producer = crossing.producer();
  if (producer.boundsRecurrence()) return;
  Axes loop = producer.domain.loop();
  const auto rest = loop | std::views::drop(std::max(shared, settledAxes(producer)));
  const AxisMap twins = matchAxes(crossing);
  Axes wanted;
  for (const IterDomain* axis : crossing.consumer->domain.loop()) {
    const auto twin = twins.find(axis);
    if (twin != twins.end() && std::ranges::count(rest, twin->second) > 0 &&
        std::ranges::count(wanted, twin->second) == 0)
      wanted.push_back(twin->second);
  }
  auto next = wanted.begin();
  for (IterDomain*& axis : rest) {
    if (std::ranges::count(wanted, axis) > 0) axis = *next++;
  }
  std::ranges::stable_sort(rest, {}, &IterDomain::isReduction);
  producer.domain.setLoop(std::move(loop));
}

Positions counterpartsWithin(TensorView* reference, int64_t position) {
  const size_t limit = checkedPosition(reference, position);
  Positions deepest;
  forEachCounterpart(reference, [&](const Operation& operation, size_t own, size_t origin) {
    if (origin < limit) deepest[&operation] = std::max(deepest[&operation], own + 1);
  });
  return deepest;
}

}  // namespace

void inlineMost() { inlineMost(FusionGuard::getCurFusion()->allTvs()); }

void inlineMost(const std::vector<TensorView*>& tensors) {
  if (tensors.empty()) return;
  Positions deepest;
  for (const TensorView* tensor : tensors) {
    deepest[tensor->definition()] = beforeUnrolledAxes(*tensor->definition());
  }
  const Fusion& fusion = *tensors[0]->fusion();
  inlineUpTo(fusion, deepest, /*may_duplicate=*/fusion.computeAtMode().has_value());
}

void inlineAllAt(TensorView* reference, int64_t position) {
  inlineUpTo(*reference->fusion(), counterpartsWithin(reference, position));
}

void inlineSelectedAt(const std::vector<TensorView*>& selected, TensorView* reference,
                      int64_t position, bool best_effort) {
  FW_CHECK(reference != nullptr && std::ranges::count(selected, nullptr) == 0,
           "inlineSelectedAt: a tensor is null");
  Positions all = counterpartsWithin(reference, position);
  Positions deepest;
  for (TensorView* tensor : selected) {
    const size_t depth = deepest[tensor->definition()] = all[tensor->definition()];
    if (!best_effort && depth > tensor->definition()->inline_position)
      tensor->inlineAt(static_cast<int64_t>(depth));
  }
  if (best_effort) inlineUpTo(*reference->fusion(), deepest);
}

TensorView* TensorView::inlineAt(int64_t position, bool best_effort) {
  const size_t depth = checkedPosition(this, position);
  if (isFusionInput() || definition_->folded) return this;
  if (best_effort) {
    inlineUpTo(*fusion_, {{definition_, depth}});
  } else {
    definition_->inline_position = depth;
  }
  return this;
}

TensorView* TensorView::computeAt(TensorView* consumer, int64_t position, bool best_effort) {
  if (const std::optional<ComputeAtMode> mode = fusion_->computeAtMode()) {
    const bool is_relaxed = best_effort && mode == ComputeAtMode::Standard;
    return computeAt(consumer, position, is_relaxed ? ComputeAtMode::BestEffort : *mode);
  }
  const OperationSet on_path = pathTo(this, consumer);
  const std::vector<Operation*> operations = fusion_->operations();
  Positions shared = {{consumer->definition(), checkedPosition(consumer, position)}};
  for (Operation* operation : std::views::reverse(operations)) {
    if (!on_path.contains(operation)) continue;
    for (size_t i = 0; i < operation->operands.size(); ++i) {
      const TensorView* operand = operation->operands[i].tensor;
      if (operand == nullptr || !on_path.contains(operand->definition())) continue;
      // A producer follows the consumer that shares the most loops with it.
      const auto known = shared.find(operand->definition());
      if (known != shared.end() && known->second >= shared.at(operation)) continue;
      shared[operand->definition()] =
          replay({operation, i, /*to_producer=*/true}, shared.at(operation));
    }
  }
  // Their other consumers land in the same loops, so they need the same transforms.
  for (Operation* operation : operations) {
    for (size_t i = 0; i < operation->operands.size() && !on_path.contains(operation); ++i) {
      const TensorView* operand = operation->operands[i].tensor;
      if (operand == nullptr || operand->isFusionInput() ||
          operand->definition() == consumer->definition() ||
          !on_path.contains(operand->definition())) {
        continue;
      }
      replay({operation, i, /*to_producer=*/false}, shared.at(operand->definition()));
      break;
    }
  }
  shared.erase(consumer->definition());
  inlineUpTo(*fusion_, shared);
  if (!best_effort) inlineAt(static_cast<int64_t>(shared.at(definition_)));
  return this;
}

TensorView* TensorView::computeAt(TensorView* consumer, int64_t position, ComputeAtMode mode) {
  pathTo(this, consumer);
  const bool is_most = mode == ComputeAtMode::MostInlined;
  const OperationSet region = regionOf(definition_, consumer->definition());
  Positions shared = {{consumer->definition(), checkedPosition(consumer, position)}};
  for (const Crossing& crossing : spanningTree(consumer->definition(), region)) {
    const Operation& source = crossing.source();
    const size_t count =
        replay(crossing, is_most ? source.domain.loop().size() : shared.at(&source));
    shared[&crossing.target()] = count;
    if (crossing.to_producer) orderLikeConsumer(crossing, count);
  }
  // The region's last operation stays where it is: its own consumers have not been transformed.
  for (const Operation* operation : fusion_->operations()) {
    if (region.contains(operation)) continue;
    for (const TensorView* source : tensorsReadBy(*operation)) shared.erase(source->definition());
  }
  for (auto& [operation, depth] : shared) {
    if (is_most) depth = beforeUnrolledAxes(*operation);
  }
  inlineUpTo(*fusion_, shared, /*may_duplicate=*/true);
  if (mode == ComputeAtMode::Standard && shared[definition_] > definition_->inline_position)
    inlineAt(static_cast<int64_t>(shared[definition_]));
  return this;
}

TensorView* TensorView::computeWith(int64_t position, bool best_effort) {
  const size_t depth = checkedPosition(this, position);
  if (isFusionInput() || definition_->folded) return this;
  for (definition_->compute_with = depth; best_effort && definition_->compute_with > 0;
       --definition_->compute_with) {
    if (!LoopNests(*fusion_).placeAll()) break;
  }
  return this;
}

}  // namespace fusewright
