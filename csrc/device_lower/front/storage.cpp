#include "device_lower/front/storage.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "ir/allocation.h"
#include "ir/inlining.h"
#include "ir/step_loops.h"

namespace fusewright {
namespace {

// A reduction into global memory with more results a thread than this accumulates there.
constexpr int64_t kMostRegisterAccumulators = 128;

kir::Buffer bufferFor(const TensorView* tensor) {
  return {
      .name = tensor->name(),
      .dtype = tensor->dtype(),
      .memory = tensor->getMemoryType(),
      .label = tensor->label(),
      .note = tensor->memoryNote(),
      .stages = tensor->stages(),
      .promote_reuse = tensor->shouldPromoteReuse(),
      .prefetch_distance = tensor->prefetchDistance(),
      .roles = kir::onlyRole(tensor->getMemoryType() == MemoryType::Local ? 0 : tensor->role())};
}

// Inlining is advised only where it would reach the axis.
std::string remedyForRegisters(const TensorView* tensor, const IterDomain* axis) {
  Fusion trial = *tensor->fusion();
  inlineMost(trial.allTvs());
  const Axes& loop = tensor->getLoopDomain();
  const bool can_inline = trial.tensor(tensor->id())->getComputeAtPosition() >
                          std::ranges::find(loop, axis) - loop.begin();
  const bool accumulates = tensor->definition()->takesRows();
  return str(
      can_inline    ? "inline it (inlineMost), "
      : accumulates ? ""
                    : "call setMemoryType(MemoryType::Shared), ",
      "bind the axis to threads or blocks, or Unroll it to compile a kernel for each extent. "
      "FusionExecutorCache needs no schedule");
}

// While the two outermost axes are the parts of a split, they count through its input, in order.
Expr trimmedElements(const Operation& operation, const AxisForms& forms, const Layout& layout) {
  const std::vector<Transform>& transforms = operation.domain.transforms();
  auto [outermost, stride] = layout.strides.back();
  for (const auto& [axis, axis_stride] :
       layout.strides | std::views::reverse | std::views::drop(1)) {
    const auto split = std::ranges::find_if(
        transforms, [&, inner = axis, outer = outermost](const Transform& each) {
          return each.isSplit() && each.offset == 0 && each.outer == outer && each.inner == inner &&
                 !each.whole->isReduction();
        });
    if (split == transforms.end()) break;
    outermost = split->whole;
    stride = axis_stride;
  }
  return forms.extent(outermost) * stride;
}

}  // namespace

Storage::Storage(const Fusion& fusion, const LoopNests& nests, const LoopTable& loops,
                 Assumptions& assumptions, kir::Kernel& kernel)
    : nests_(nests), loops_(loops), kernel_(kernel), expanded_(expandedAxesOf(fusion, nests)) {
  addInputs(fusion, assumptions);
  for (const Operation* operation : nests.operations()) {
    if (operation->kind == Operation::Kind::Reduce) {
      addReduction(fusion, *operation);
    } else if (operation->runsAlongAxis()) {
      addScanOrSort(fusion, *operation);
    } else {
      addResult(fusion, operation->outputs[0]);
    }
    for (const LoopNests::Use& use : nests.usesOf(operation)) {
      if (use.read.tensor->getMemoryType() != MemoryType::Global) continue;
      const std::optional<LoopNests::Exchange> exchange = nests.exchangeOf(use);
      if (exchange && isBlock(exchange->type))
        kernel.buffers[layoutOf(use.read.tensor).buffer].crosses_blocks = true;
    }
  }
}

void Storage::addInputs(const Fusion& fusion, Assumptions& assumptions) {
  // A stride is free if it is a symbol of its own, which no size, scalar or earlier stride fixes.
  std::unordered_set<Expr> fixed;
  for (const Signature::Input& input : kernel_.signature.inputs) {
    fixed.insert(input.sizes.begin(), input.sizes.end());
    if (input.symbol) fixed.insert(*input.symbol);
  }
  for (size_t i = 0; i < fusion.inputs().size(); ++i) {
    const auto* const* input = std::get_if<TensorView*>(&fusion.inputs()[i]);
    if (input == nullptr) continue;
    const TensorView* tensor = *input;
    // Knowing that axes are packed lets merged indices cancel, and a unit stride allows vectors.
    std::vector<Expr> strides = kernel_.signature.inputs[i].strides;

    const std::string purpose = str("index ", tensor->name(), " by its layout");
    Expr packed = 1;
    for (int64_t axis = tensor->rank() - 1; axis >= 0; --axis) {
      Expr& stride = strides[axis];
      if (stride.kind() == Expr::Kind::Symbol && fixed.insert(stride).second) {
        if (tensor->size(axis) == 1 || assumptions.ask(equalTo(stride, packed), purpose)) {
          known_strides_.emplace(stride, packed);
        } else if (assumptions.ask(equalTo(stride, 1), purpose)) {
          known_strides_.emplace(stride, 1);
        }
      }
      stride = substitute(stride, known_strides_);
      packed = stride * tensor->size(axis);
    }
    kir::Buffer buffer = bufferFor(tensor);
    buffer.input = i;
    layouts_[tensor] = addGlobal(tensor, strides, std::move(buffer));
  }
}

// It shares its state's buffer, and has loops alike. In global memory, a step reads one half and
// writes the other, which spares a barrier between the two.
void Storage::addCarry(const Operation& carry) {
  const TensorView* state = stateOf(carry);
  const TensorView* last = carry.outputs[0];
  Layout& read = layouts_.at(state);
  Layout& written = layouts_[last] = read;
  std::vector<LoopNests::Level> own = nests_.placementOf(&carry).levels;
  const auto time_level = own.begin() + std::ssize(nests_.aroundTimeLoop(&carry));
  const kir::For& time = loops_.loop(time_level->loop);
  own.erase(time_level);
  if (state->getMemoryType() != MemoryType::Global) {
    const std::vector<LoopNests::Level>& theirs = nests_.placementOf(state->definition()).levels;
    for (auto& [axis, stride] : written.strides)
      axis = own[std::ranges::find(theirs, axis, &LoopNests::Level::axis) - theirs.begin()].axis;
    return;
  }
  const Axes& logical = state->domain().logical();
  for (auto& [axis, stride] : written.strides)
    axis = last->domain().logical()[std::ranges::find(logical, axis) - logical.begin()];
  kir::Buffer& buffer = kernel_.buffers[read.buffer];
  const Expr half = roundUp(productOf(state->sizes()), kMaxVectorBytes / sizeOf(buffer.dtype));
  buffer.elements = 2 * half;
  buffer.alternates = true;
  read.read_at = floorMod(time.index, 2) * half;
  written.written_at = floorMod(time.index + 1, 2) * half;
  written.read_at = floorMod(time.extent, 2) * half;
}

void Storage::addResult(const Fusion& fusion, const TensorView* tensor) {
  if (tensor->definition()->kind == Operation::Kind::Carry) return addCarry(*tensor->definition());
  kir::Buffer buffer = bufferFor(tensor);
  if (buffer.memory != MemoryType::Global) {
    layouts_[tensor] =
        addOnChip(tensor, std::move(buffer), nests_.placementOf(tensor->definition()).shared);
    return;
  }
  const Axes& allocation = tensor->domain().allocation();
  std::vector<Expr> strides =
      allocation.empty() ? rowMajorStrides(tensor->sizes()) : allocationStrides(tensor, allocation);
  const auto output = std::ranges::find(fusion.outputs(), tensor, &Fusion::Output::tensor);
  if (output != fusion.outputs().end()) {
    buffer.output = output - fusion.outputs().begin();
    strides = kernel_.signature.outputs[*buffer.output].strides;
    for (Expr& stride : strides) stride = substitute(stride, known_strides_);
  }
  layouts_[tensor] = addGlobal(tensor, strides, std::move(buffer));
}

std::optional<int64_t> Storage::accumulatorCount(const Operation& operation, size_t depth) const {
  Expr count = 1;
  for (const LoopNests::Level& level : storedLevels(&operation, MemoryType::Local, depth))
    count = count * loops_.extentOf(nests_.placementOf(&operation), level);
  return count.asConstant();
}

// Within the serial loops over its results that no reduced loop is around.
size_t Storage::depthOfOneRow(const Operation& operation) const {
  const LoopNests::Placement& placement = nests_.placementOf(&operation);
  size_t found = placement.computed;
  for (size_t depth = found; depth < placement.levels.size(); ++depth) {
    const kir::For& loop = loops_.loop(placement.levels[depth].loop);
    if (isLaunch(loop.type)) continue;
    if (placement.levels[depth].axis->isReduction()) break;
    if (!loop.extent.asConstant() || (loop.type == ParallelType::Serial && loop.extent != 1))
      found = depth + 1;
  }
  return found;
}

bool Storage::isUnused(const TensorView* tensor) const {
  return tensor->getMemoryType() == MemoryType::Local &&
         std::ranges::none_of(nests_.usesOf(tensor->definition()),
                              [&](const auto& use) { return use.read.tensor == tensor; });
}

// It works in registers, on all that lies within the serial loops that it may step along.
void Storage::addScanOrSort(const Fusion& fusion, const Operation& operation) {
  const LoopNests::Placement& placement = nests_.placementOf(&operation);
  const std::span<const LoopNests::Level> levels = placement.levels;
  size_t& found = depths_[&operation] = placement.computed;
  for (size_t depth = found; depth < levels.size(); ++depth) {
    const kir::For& loop = loops_.loop(levels[depth].loop);
    if (isLaunch(loop.type) || loop.extent == 1) continue;
    if (!nests_.mayStepAlong(operation, levels[depth].axis, levels.first(depth))) break;
    if (loop.type == ParallelType::Serial || loop.type == ParallelType::Unswitch) found = depth + 1;
  }
  for (const TensorView* tensor : operation.outputs) {
    const Layout held =
        addOnChip(tensor, {.name = tensor->name() + "_row", .dtype = tensor->dtype()}, found);
    accumulators_[tensor] = layouts_[tensor] = held;
    if (!isUnused(tensor)) addResult(fusion, tensor);
  }
}

void Storage::addReduction(const Fusion& fusion, const Operation& operation) {
  const LoopNests::Placement& placement = nests_.placementOf(&operation);
  const auto isIn = [&](MemoryType memory) {
    return std::ranges::count(operation.outputs, memory, &TensorView::getMemoryType) > 0;
  };
  const auto fitsRegisters = [&](size_t depth) {
    return accumulatorCount(operation, depth).value_or(kMostRegisterAccumulators + 1) <=
           kMostRegisterAccumulators;
  };

  // A tuple is updated as a whole, so its parts must have the same writers.
  const bool needs_registers = isNarrowReal(operation.outputs[0]->dtype()) ||
                               operation.outputs.size() > 1 || !collectiveTypes(&operation).empty();
  size_t depth = placement.computed;
  const size_t one_row = depthOfOneRow(operation);
  if (isIn(MemoryType::Global)
          ? needs_registers || fitsRegisters(one_row)
          : isIn(MemoryType::Shared) && needs_registers && !fitsRegisters(depth))
    depth = one_row;
  // A row of unknown length lies within a reduced loop.
  const bool has_running_total =
      needs_registers && !accumulatorCount(operation, depth) &&
      std::ranges::all_of(operation.outputs, [&](const TensorView* tensor) {
        return tensor->getMemoryType() == MemoryType::Global || isUnused(tensor);
      });
  while (has_running_total && !accumulatorCount(operation, depth)) ++depth;
  depths_[&operation] = depth;

  const bool is_deeper = depth > placement.shared;
  for (const TensorView* tensor : operation.outputs) {
    const DataType type = computeType(tensor->dtype());
    const MemoryType memory = tensor->getMemoryType();
    if (is_deeper && isUnused(tensor)) {
      layouts_[tensor] = addOnChip(tensor, {.name = tensor->name(), .dtype = type}, depth);
    } else {
      addResult(fusion, tensor);
      const bool is_own = memory == MemoryType::Local && type == tensor->dtype();
      if (is_deeper || (needs_registers && !is_own) ||
          (memory == MemoryType::Global && fitsRegisters(depth))) {
        accumulators_[tensor] =
            addOnChip(tensor, {.name = tensor->name() + "_total", .dtype = type}, depth);
      }
    }
    if (!has_running_total) continue;
    running_totals_[tensor] = memory == MemoryType::Global && type == tensor->dtype()
                                  ? layoutOf(tensor)
                                  : addGlobal(tensor, rowMajorStrides(tensor->sizes()),
                                              {.name = tensor->name() + "_running",
                                               .dtype = type,
                                               .memory = MemoryType::Global,
                                               .note = "reduction scratch",
                                               .is_scratch = true});
  }
}

Layout Storage::addGlobal(const TensorView* tensor, const std::vector<Expr>& strides,
                          kir::Buffer buffer) {
  Layout layout;
  buffer.elements = 1;
  for (int64_t axis = 0; axis < tensor->rank(); ++axis) {
    buffer.elements = buffer.elements + (tensor->size(axis) - 1) * strides[axis];
    const IterDomain* logical = tensor->domain().logical()[axis];
    if (!logical->isBroadcast()) layout.strides.emplace_back(logical, strides[axis]);
  }
  for (const Transform& merge : tensor->domain().transforms()) {
    if (merge.isSplit() || tensor->isGiven()) continue;
    const Widths& widths = nests_.placementOf(tensor->definition()).widths;
    for (const IterDomain* side : {merge.outer, merge.inner}) {
      if (!widths.contains(side) || widths.at(side) == 1) continue;
      layout.strides.emplace_back(side, buffer.elements);
      buffer.elements = buffer.elements * widths.at(side);
    }
  }
  layout.buffer = kernel_.addBuffer(std::move(buffer));
  return layout;
}

std::vector<LoopNests::Level> Storage::storedLevels(const Operation* operation, MemoryType memory,
                                                    size_t allocated_at) const {
  const LoopNests::Placement& placement = nests_.placementOf(operation);
  std::vector<LoopNests::Level> stored;
  for (size_t depth = 0; depth < placement.levels.size(); ++depth) {
    const LoopNests::Level& level = placement.levels[depth];
    if (level.axis == nullptr || level.axis->isReduction()) continue;
    const ParallelType type = nests_.loop(level.loop).type;
    if (isLaunch(type) ? isThread(type) && memory == MemoryType::Shared : depth >= allocated_at)
      stored.push_back(level);
  }
  return stored;
}

Layout Storage::addOnChip(const TensorView* tensor, kir::Buffer buffer, size_t depth) {
  const Operation* operation = tensor->definition();
  const LoopNests::Placement& placement = nests_.placementOf(operation);
  const std::vector<LoopNests::Level> levels = storedLevels(operation, buffer.memory, depth);
  Axes loops;
  for (const LoopNests::Level& level : levels)
    loops.push_back(*std::ranges::find(operation->domain.loop(), level.axis));
  const auto expanded = expanded_.find(operation);
  const auto [axes, left_out] =
      arrangeAxes(operation->domain, loops, expanded != expanded_.end() ? expanded->second : Axes{},
                  /*may_join=*/buffer.memory == MemoryType::Shared &&
                      !repeatsElements(*operation, placement.forms));
  Layout layout{.left_out = left_out};
  buffer.elements = 1;
  for (const IterDomain* axis : std::views::reverse(axes)) {
    const auto level = std::ranges::find(levels, axis, &LoopNests::Level::axis);
    const Expr extent =
        level != levels.end() ? loops_.extentOf(placement, *level) : placement.forms.extent(axis);
    buffer.is_tight |= level == levels.end() ||
                       (tensor->isTrimmed() && axis->getParallelType() == ParallelType::Bulk);
    if (buffer.memory == MemoryType::Local && !extent.asConstant()) {
      throw ScheduleError(str(describe(tensor), " needs registers, but its ",
                              describeAxis(*operation, axis), " has no constant extent; ",
                              remedyForRegisters(tensor, axis)));
    }
    layout.strides.emplace_back(axis, buffer.elements);
    buffer.elements = buffer.elements * extent;
  }
  if (buffer.memory == MemoryType::Shared && tensor->isTrimmed() && !axes.empty()) {
    buffer.elements = trimmedElements(*operation, placement.forms, layout);
  }
  if (buffer.memory == MemoryType::Shared && tensor->padding().gap > 0) {
    layout.padding = tensor->padding();
    buffer.elements = maxOf(layout.padded(buffer.elements - 1) + 1, 0);
  }
  if (buffer.memory == MemoryType::Shared && tensor->swizzle() > 0) {
    buffer.swizzle = tensor->swizzle();
    buffer.alignment = 8 * buffer.swizzle;
    buffer.elements = roundUp(buffer.elements, buffer.alignment / sizeOf(buffer.dtype));
  }
  if (buffer.elements == 0) buffer.elements = 1;  // CUDA has no empty arrays
  layout.buffer = kernel_.addBuffer(std::move(buffer));
  return layout;
}

const Layout& Storage::accumulatorOf(const TensorView* tensor) const {
  const auto found = accumulators_.find(tensor);
  return found != accumulators_.end() ? found->second : layoutOf(tensor);
}

const Layout* Storage::runningTotalOf(const TensorView* tensor) const {
  const auto found = running_totals_.find(tensor);
  return found != running_totals_.end() ? &found->second : nullptr;
}

std::vector<ParallelType> Storage::collectiveTypes(const Operation* operation) const {
  std::vector<ParallelType> types;
  for (const ParallelType type : kLaunchTypes) {
    const LoopNests::Level* level = nests_.levelBoundTo(operation, type);
    if (level != nullptr && level->axis->isReduction() && kernel_.launch[type] != 1)
      types.push_back(type);
  }
  return types;
}

}  // namespace fusewright
