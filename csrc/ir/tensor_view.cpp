#include "ir/tensor_view.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "ir/fusion.h"
#include "ir/replay.h"
#include "machine/machine.h"

namespace fusewright {
namespace {

template <class... Parts>
void refuseIf(bool wrong, const TensorView* tensor, const Parts&... message) {
  if (wrong) throw ScheduleError(str(describe(tensor), ": ", message...));
}

void requireShared(const TensorView* tensor, const char* primitive) {
  refuseIf(tensor->getMemoryType() != MemoryType::Shared, tensor, primitive,
           " is for shared memory, but it is in ", tensor->getMemoryType(),
           " memory; call setMemoryType(MemoryType::Shared) first");
}

// The primitive hands the tensor's axes to a new one.
void requireNoAllocation(const TensorView* tensor, const char* primitive) {
  refuseIf(!tensor->domain().allocation().empty() && !tensor->isFusionOutput(), tensor, primitive,
           " would lose its allocation domain; call setAllocationDomain afterwards");
}

size_t loopPosition(const TensorView* tensor, int64_t position) {
  const int64_t count = tensor->nDims();
  refuseIf(position < -count || position >= count, tensor, "there is no axis ", position,
           " among its ", count, " loop axes");
  return position < 0 ? position + count : position;
}

// A loop axis that may still be replaced.
IterDomain* freeAxis(const TensorView* tensor, int64_t position, const char* action) {
  const size_t index = loopPosition(tensor, position);
  IterDomain* axis = tensor->domain().loop()[index];
  refuseIf(index < tensor->definition()->sharedAxes(), tensor, "cannot ", action, " axis ", index,
           ", which is inlined; transform first and inline afterwards");
  refuseIf(axis->getParallelType() != ParallelType::Serial, tensor, "cannot ", action, " axis ",
           index, ", which is bound to ", axis->getParallelType(),
           "; transform first and bind afterwards");
  return axis;
}

// Gives a new consumer the loops and bindings of its first operand.
void followProducer(Operation* consumer) {
  const Crossing crossing{consumer, 0, /*to_producer=*/false};
  replay(crossing, crossing.source().domain.loop().size());
  for (const auto& [from, to] : matchAxes(crossing)) {
    if (!isVector(from->getParallelType())) to->parallelize(from->getParallelType());
  }
}

// Back to inputs, reductions and whatever has been given a place of its own.
void foldArithmeticOf(TensorView* tensor) {
  std::unordered_set<const TensorView*> seen;
  for (std::vector<TensorView*> pending = {tensor}; !pending.empty();) {
    TensorView* next = pending.back();
    pending.pop_back();
    if (next == nullptr || !seen.insert(next).second) continue;
    const Operation& source = *next->definition();
    if ((source.kind != Operation::Kind::Move && source.kind != Operation::Kind::Pointwise) ||
        next->getMemoryType() != MemoryType::Local)
      continue;
    next->fold();
    for (const Operand& operand : source.operands) pending.push_back(operand.tensor);
  }
}

}  // namespace

std::string TensorView::name() const { return str("T", id_); }

TensorView* TensorView::setLabel(std::string label) {
  label_ = std::move(label);
  return this;
}

int64_t TensorView::rank() const { return std::ssize(domain().logical()); }

Expr TensorView::size(int64_t logical_axis) const {
  return domain().logical()[wrapAxis(logical_axis, rank(), name())]->extent();
}

std::vector<Expr> TensorView::sizes() const {
  std::vector<Expr> extents;
  for (const IterDomain* logical_axis : domain().logical())
    extents.push_back(logical_axis->extent());
  return extents;
}

bool TensorView::isFusionOutput() const {
  return memory_ == MemoryType::Global &&
         std::ranges::count(fusion_->outputs(), this, &Fusion::Output::tensor) > 0;
}

int64_t TensorView::nDims() const { return std::ssize(domain().loop()); }

IterDomain* TensorView::axis(int64_t position) const {
  return domain().loop()[loopPosition(this, position)];
}

TensorView* TensorView::split(int64_t position, const Expr& factor, bool inner_split) {
  IterDomain* whole = freeAxis(this, position, "split");
  refuseIf(factor.asConstant().value_or(1) < 1 || factor.varies(), this, "cannot split axis ",
           position, " by ", factor, "; use a factor of at least 1");
  domain().split(whole, factor, inner_split);
  return this;
}

TensorView* TensorView::splitAligned(int64_t position, int64_t factor, const Expr& start) {
  IterDomain* whole = freeAxis(this, position, "split");
  refuseIf(factor < 1, this, "cannot split axis ", position, " by ", factor,
           "; use a factor of at least 1");
  const Axes& root = domain().root();
  const Axes sources = domain().ancestry({whole});
  Substitution at_origin;
  Substitution broadcasts;
  for (size_t i = 0; i < root.size(); ++i) {
    if (root[i]->isBroadcast()) {
      broadcasts.emplace(coordinate(i), 0);
    } else if (root[i]->isReduction() || std::ranges::count(sources, root[i]) > 0) {
      continue;
    }
    at_origin.emplace(coordinate(i), 0);
  }
  refuseIf(substitute(start, at_origin).varies(), this, "the start ", start, " of axis ", position,
           " may use only the coordinates of other axes that are not reduced");
  const Expr offset = floorMod(substitute(fusion_->resolve(start), broadcasts), factor);
  domain().split(whole, factor, /*inner_split=*/true, whole->isBroadcast() ? 0 : offset);
  return this;
}

TensorView* TensorView::merge(int64_t outer, int64_t inner) {
  IterDomain* first = freeAxis(this, outer, "merge");
  IterDomain* second = freeAxis(this, inner, "merge");
  refuseIf(first == second, this, "cannot merge axis ", outer, " with itself; name two axes");
  refuseIf(first->isReduction() != second->isReduction(), this, "cannot merge axes ", outer,
           " and ", inner,
           ", since only one is reduced; merge reduced axes with each other, or rFactor first");
  domain().merge(first, second);
  return this;
}

TensorView* TensorView::merge(int64_t outer) {
  const auto position = static_cast<int64_t>(loopPosition(this, outer));
  return merge(position, position + 1);
}

TensorView* TensorView::flatten(int64_t first, int64_t last) {
  const auto from = static_cast<int64_t>(loopPosition(this, first));
  const auto to = static_cast<int64_t>(loopPosition(this, last));
  refuseIf(from > to, this, "cannot flatten axes ", from, " to ", to, "; name the outer one first");
  for (int64_t merged = from; merged < to; ++merged) merge(from);
  return this;
}

TensorView* TensorView::reorder(const std::unordered_map<int64_t, int64_t>& old_to_new) {
  const Axes& old_loop = domain().loop();
  Axes loop(old_loop.size());
  for (const auto& [from, to] : old_to_new) {
    IterDomain*& place = loop[loopPosition(this, to)];
    refuseIf(place != nullptr || std::ranges::count(loop, axis(from)) > 0, this,
             "reorder names axis ", from, " or position ", to, " twice; name each once");
    place = axis(from);
  }
  for (IterDomain* unnamed : old_loop) {
    if (std::ranges::count(loop, unnamed) == 0) *std::ranges::find(loop, nullptr) = unnamed;
  }
  const size_t first_moved = std::ranges::mismatch(old_loop, loop).in1 - old_loop.begin();
  refuseIf(first_moved < definition_->sharedAxes(), this, "cannot move axis ", first_moved,
           ", which is inlined; transform first and inline afterwards");
  domain().setLoop(std::move(loop));
  return this;
}

TensorView* TensorView::setMemoryType(MemoryType memory) {
  if (memory == memory_) return this;
  refuseIf(isFusionInput(), this,
           "an input stays in global memory; cacheAfter gives a copy to move");
  refuseIf(isFusionOutput(), this,
           "an output stays in global memory; cacheBefore gives a copy to move");
  refuseIf(definition_->folded, this, "it is folded, so it has no memory; do not fold it");
  memory_ = memory;
  memory_note_.clear();
  promote_reuse_ = false;
  return this;
}

TensorView* TensorView::padStorage(int64_t run, int64_t gap) {
  requireShared(this, "padStorage");
  refuseIf(run < 1 || gap < 0, this, "cannot leave ", gap, " elements after every ", run,
           "; use a run of at least 1 and a gap of at least 0");
  padding_ = {run, gap};
  return this;
}

TensorView* TensorView::swizzleStorage(int row_bytes) {
  requireShared(this, "swizzleStorage");
  refuseIf(row_bytes != 64 && row_bytes != 128, this, "cannot swizzle rows of ", row_bytes,
           " bytes; use 64 or 128");
  swizzle_ = row_bytes;
  return this;
}

TensorView* TensorView::trimStorage() {
  requireShared(this, "trimStorage");
  is_trimmed_ = true;
  return this;
}

TensorView* TensorView::circularBuffer(int64_t stages, int64_t prefetch_distance) {
  constexpr int64_t kMostStages = 32;
  refuseIf(stages < 1 || stages > kMostStages, this, "a circular buffer has 1 to ", kMostStages,
           " stages, but got ", stages);
  refuseIf(isGiven() || definition_->kind != Operation::Kind::Move, this,
           "only a copy can be fetched ahead; make one of an input with cacheAfter");
  refuseIf(prefetch_distance < -1 || prefetch_distance >= stages, this, "with ", stages,
           " stages it can fetch 0 to ", stages - 1, " iterations ahead, but got ",
           prefetch_distance);
  stages_ = stages;
  prefetch_distance_ = prefetch_distance < 0 ? std::nullopt : std::optional(prefetch_distance);
  return this;
}

TensorView* TensorView::setRole(int64_t role, int64_t registers) {
  refuseIf(role < 0 || role >= kMostRoles, this, "a role is 0 to ", kMostRoles - 1, ", but got ",
           role);
  refuseIf(registers != 0 && (registers < kFewestRoleRegisters || registers > kMostRoleRegisters ||
                              registers % kRegisterStep != 0),
           this, "a role's registers are a multiple of ", kRegisterStep, " from ",
           kFewestRoleRegisters, " to ", kMostRoleRegisters, ", but got ", registers);
  refuseIf(isFusionInput(), this, "no role computes an input; cacheAfter gives a copy");
  role_ = role;
  role_registers_ = registers;
  return this;
}

void TensorView::promoteReuse(bool promote) {
  requireShared(this, "promoteReuse");
  promote_reuse_ = promote;
}

TensorView* TensorView::fold() {
  refuseIf(definition_->takesRows(), this,
           definition_->runsAlongAxis() ? definition_->name : "a reduction",
           " needs its own loops, so it cannot be folded; inline it instead");
  refuseIf(definition_->boundsRecurrence(), this,
           "it outlives a step of its recurrence, so it cannot be folded; fold a copy of it");
  refuseIf(memory_ != MemoryType::Local, this, "it is stored in ", memory_,
           " memory, so it cannot be folded; fold only local tensors");
  definition_->folded = true;
  definition_->inline_position = definition_->compute_with = 0;
  return this;
}

TensorView* TensorView::skipIdleSteps() {
  refuseIf(definition_->kind != Operation::Kind::Carry, this,
           "skipIdleSteps takes a last state of a recurrence, but this is the result of ",
           definition_->name);
  const auto indexOf = [](const Operation& carry) { return carry.steps.value_or(Steps{}).index; };
  // All states get the mark, since an output may not need this one.
  for (size_t id = 0; id < fusion_->tensorCount(); ++id) {
    TensorView* last = fusion_->tensor(id);
    const Operation& carry = *last->definition_;
    if (carry.kind != Operation::Kind::Carry || indexOf(carry) != indexOf(*definition_)) continue;
    TensorView* next = carry.operands[0].tensor;
    const Operation& choice = *next->definition_;
    refuseIf(choice.kind != Operation::Kind::Pointwise || choice.opcode != Opcode::Where, last,
             "every step may change it, so none can be skipped; make its next value ",
             "where(lt(step, end), next, state)");
    next->fold();
    foldArithmeticOf(choice.operands[0].tensor);
    last->skips_idle_steps_ = true;
  }
  return this;
}

TensorView* TensorView::cacheAfter() {
  fusion_->refuseExternalWork("a hand schedule");
  std::vector<Operation*> uses = fusion_->usesOf(this);
  // A Carry names its state without reading it.
  std::erase_if(uses, [&](const Operation* use) {
    return use->kind == Operation::Kind::Carry && use->operands[0].tensor != this;
  });
  refuseIf(uses.empty(), this,
           "nothing reads it, so cacheAfter has no use; define its consumers first");
  Operation* copy = fusion_->define(copyOf(this), {dtype_}, uses.front());
  for (Operation* use : uses) {
    for (Operand& operand : use->operands) {
      if (operand.tensor == this) operand.tensor = copy->outputs[0];
    }
  }
  followProducer(copy);
  return copy->outputs[0];
}

TensorView* TensorView::cacheBefore() {
  refuseIf(definition_->scatters(), this,
           "a scatter only stores, so cacheBefore has no use; schedule its values instead");
  refuseIf(isGiven(), this, "an input is not computed, so cacheBefore has no use; try cacheAfter");
  refuseIf(definition_->boundsRecurrence(), this,
           "it is a copy already, so cacheBefore has no use; schedule its operand instead");
  requireNoAllocation(this, "cacheBefore");
  const std::vector<TensorView*> siblings = definition_->outputs;
  Operation* computation = fusion_->define(std::move(*definition_), {dtype_}, definition_);
  TensorView* cache = computation->outputs[0];
  computation->outputs = siblings;
  std::ranges::replace(computation->outputs, this, cache);
  for (TensorView* output : computation->outputs) output->definition_ = computation;
  *definition_ = copyOf(cache);
  definition_->outputs = {this};
  computation->inline_position = computation->compute_with = 0;
  followProducer(definition_);
  return cache;
}

TensorView* TensorView::cacheFork() {
  refuseIf(!isFusionOutput() || fusion_->usesOf(this).empty(), this,
           "cacheFork takes an output that is also read; try cacheBefore");
  refuseIf(isGiven(), this, "it is written in place, so it cannot move to registers");
  Operation* copy = fusion_->define(copyOf(this), {dtype_});
  followProducer(copy);
  TensorView* fork = copy->outputs[0];
  std::ranges::find(fusion_->outputs_, this, &Fusion::Output::tensor)->tensor = fork;
  fork->memory_ = MemoryType::Global;
  memory_ = MemoryType::Local;
  return fork;
}

TensorView* TensorView::rFactor(const std::vector<int64_t>& positions) {
  return rFactor(positions, {this})[0];
}

std::vector<TensorView*> TensorView::rFactor(const std::vector<int64_t>& positions,
                                             const std::vector<TensorView*>& outputs) {
  refuseIf(definition_->kind != Operation::Kind::Reduce, this,
           "rFactor takes a reduction, but this is the result of ", definition_->name,
           "; the reduction behind keep_dim or a composite is an earlier tensor of allTvs()");
  refuseIf(definition_->start() != nullptr, this,
           "it accumulates in place, so it cannot be factored; call rFactor on the sum first");
  requireNoAllocation(this, "rFactor");
  const std::vector<TensorView*> finals = definition_->outputs;
  for (const TensorView* output : outputs) {
    refuseIf(output->definition_ != definition_, this, describe(output),
             " is not a result of the same reduction; list only those");
  }
  Axes kept = domain().loop();
  std::erase_if(kept, [](const IterDomain* each) { return !each->isReduction(); });
  for (const int64_t position : positions) {
    refuseIf(!axis(position)->isReduction(), this, "rFactor takes reduced axes, but axis ",
             position, " is not one; name only reduced axes");
    std::erase(kept, axis(position));
  }
  refuseIf(
      positions.empty() || kept.empty(), this,
      "rFactor must take some of the reduced axes and leave some; split the reduced axis first");

  std::vector<DataType> types;
  types.reserve(finals.size());
  for (const TensorView* output : finals) types.push_back(computeType(output->dtype()));
  domain().keepPartials(kept);
  Operation finish = definition_->withoutGraph();
  Operation* partial = fusion_->define(std::move(*definition_), types, definition_);
  partial->inline_position = partial->compute_with = 0;

  const std::vector<Expr> extents = partial->outputs[0]->sizes();
  std::vector<IterType> kinds(extents.size(), IterType::Iteration);
  std::fill_n(kinds.rbegin(), kept.size(), IterType::Reduction);
  finish.domain = Domain(fusion_, extents, kinds);
  finish.outputs = finals;
  for (TensorView* part : partial->outputs) {
    finish.operands.push_back({part, AccessMap::identity(extents.size())});
  }
  *definition_ = std::move(finish);
  followProducer(definition_);

  std::vector<TensorView*> result;
  result.reserve(outputs.size());
  for (const TensorView* output : outputs) {
    result.push_back(partial->outputs[std::ranges::find(finals, output) - finals.begin()]);
  }
  return result;
}

TensorView* TensorView::accumulateInPlace() {
  const std::vector<Operand>& sides = definition_->operands;
  const auto isSum = [](const Operand& side) {
    const Operation* source = side.tensor != nullptr ? side.tensor->definition() : nullptr;
    return source != nullptr && source->kind == Operation::Kind::Reduce &&
           source->combiner == Combiner::Sum && source->start() == nullptr &&
           !source->domain.isPartial();
  };
  refuseIf(definition_->kind != Operation::Kind::Pointwise || definition_->opcode != Opcode::Add ||
               std::ranges::none_of(sides, isSum),
           this, "accumulateInPlace takes add(start, sum), but this is ", toString(*definition_));
  const bool sum_is_last = isSum(sides[1]);
  const TensorView* total = sides[sum_is_last ? 1 : 0].tensor;
  Operand start = sides[sum_is_last ? 0 : 1];
  refuseIf(definition_->folded, this, "a reduction needs its own loops; do not fold it");
  refuseIf(isHalfType(dtype_) || total->dtype() != dtype_, this, "the sum ", describe(total),
           " is rounded or converted before it is added; compute both in float");
  refuseIf(total->sizes() != sizes(), this, "the sum ", describe(total),
           " is broadcast, so it has no element for each of this tensor's; leave the add as it is");
  refuseIf(total->isFusionOutput() || fusion_->usesOf(total).size() > 1 || start.tensor == total,
           this, "the sum ", describe(total), " is also needed alone; leave the add as it is");

  const Operation& plain = *total->definition();
  std::vector<Expr> kept;
  for (size_t i = 0; i < plain.domain.root().size(); ++i) {
    if (!plain.domain.root()[i]->isReduction()) kept.push_back(coordinate(i));
  }
  for (Expr& each : start.map.coordinates) each = substitute(each, atCoordinates(kept));
  if (const Expr* value = start.scalar.asExpr())
    start.scalar = substitute(*value, atCoordinates(kept));
  *definition_ = {.kind = Operation::Kind::Reduce,
                  .name = "accumulate",
                  .operands = {plain.operands[0], std::move(start)},
                  .outputs = {this},
                  .domain = plain.domain.clone(fusion_)};
  return this;
}

int64_t TensorView::getComputeAtPosition() const {
  return static_cast<int64_t>(definition_->inline_position);
}

void groupReductions(const std::vector<TensorView*>& reductions) {
  std::vector<Operation*> members;
  for (const TensorView* tensor : reductions) {
    FW_CHECK(tensor != nullptr && tensor->fusion() == reductions[0]->fusion(),
             "groupReductions takes tensors of one fusion");
    refuseIf(tensor->definition()->kind != Operation::Kind::Reduce, tensor,
             "groupReductions takes reductions, but this is the result of ",
             tensor->definition()->name, "; leave it out of the group");
    refuseIf(!std::ranges::equal(tensor->domain().root(), reductions[0]->domain().root(), {},
                                 &IterDomain::isReduction, &IterDomain::isReduction),
             tensor, "it reduces other axes than ", describe(reductions[0]),
             "; leave it out of the group");
    members.push_back(tensor->definition());
  }
  if (members.empty()) return;
  members[0]->fusion().refuseExternalWork("a hand schedule");
  members[0]->fusion().bringTogether(members);
  for (Operation* member : members) member->is_grouped = true;
}

Expr rowStart(const TensorView* tensor) {
  FW_CHECK(tensor != nullptr, "rowStart: a tensor is null");
  const Fusion& fusion = *tensor->fusion();
  const Fusion::Placement placement = fusion.placementOf(tensor);
  Expr start = placement.start;
  for (size_t axis = 0; axis + 1 < placement.strides.size(); ++axis)
    start = start + coordinate(axis) * placement.strides[axis];
  return start;
}

std::string describe(const TensorView* tensor) {
  return tensor->label().empty() ? tensor->name() : str(tensor->name(), " '", tensor->label(), "'");
}

std::string toString(const TensorView* tensor) {
  const std::string head =
      str(describe(tensor), " = ", tensor->definition()->name, ": ", tensor->dtype());
  if (tensor->definition()->folded) return head + ", folded";
  const int64_t position = tensor->getComputeAtPosition();
  std::string offsets;
  for (const Transform& split : tensor->domain().transforms()) {
    if (split.offset != 0) offsets += str(", split with offset ", split.offset);
  }
  const Operation& operation = *tensor->definition();
  const Axes& allocation = operation.domain.allocation();
  const auto listOf = [](const Axes& axes) {
    return join(axes, ", ", [](const IterDomain* axis) { return toString(*axis); });
  };
  return str(head, ", ", tensor->getMemoryType(), ", loops [", listOf(tensor->domain().loop()), "]",
             offsets, position > 0 ? str(", inlined at ", position) : "",
             operation.compute_with > operation.inline_position
                 ? str(", computed with its first consumer at ", operation.compute_with)
                 : "",
             allocation.empty() ? "" : str(", stored as [", listOf(allocation), "]"),
             operation.is_grouped ? ", grouped" : "",
             tensor->stages() > 0 ? str(", ", tensor->stages(), " in flight") : "",
             tensor->prefetchDistance() != tensor->stages() - 1
                 ? str(", ", tensor->prefetchDistance(), " ahead")
                 : "",
             tensor->padding().gap > 0
                 ? str(", ", tensor->padding().gap, " left after every ", tensor->padding().run)
                 : "",
             tensor->isTrimmed() ? ", trimmed" : "",
             tensor->swizzle() > 0 ? str(", swizzled by ", tensor->swizzle()) : "",
             tensor->shouldPromoteReuse() ? ", promoted" : "",
             tensor->role() > 0 ? str(", role ", tensor->role()) : "",
             tensor->skipsIdleSteps() ? ", skips idle steps" : "");
}

}  // namespace fusewright
