#include "scheduler/recurrence/emitter.h"

#include <algorithm>
#include <array>
#include <functional>

#include "base/text.h"
#include "ops/define.h"
#include "ops/pointwise.h"
#include "ops/recurrence_builder.h"
#include "ops/reduction.h"
#include "symbolic/slacks.h"

namespace fusewright {
namespace {

class RecurrenceEmitter {
 public:
  RecurrenceEmitter(KernelWriter& writer, const StepWork& work, const PersistentSchedule& schedule)
      : writer_(writer),
        step_(work.step),
        work_(work),
        schedule_(schedule),
        space_(work.elements.extents),
        loops_(work, schedule),
        fusion_(writer.fusion),
        builder_(&fusion_, addNumber(step_.loop.length)) {}

  void emit() {
    if (schedule_.is_cluster) fusion_.setCluster(ParallelType::BIDx);
    for (size_t i = 0; i < step_.parts.states.size(); ++i) states_.push_back(emitState(i));
    // What needs no total is computed while the blocks wait for each other.
    emitElements(/*with_totals=*/false);
    for (const StepWork::Reduction& reduction : work_.reductions) {
      if (schedule_.prefetches && std::ranges::any_of(reduction.loads, readsState)) stageStates();
      totals_.push_back(emitReduction(reduction));
    }
    emitElements(/*with_totals=*/true);
    std::vector<TensorView*> results;
    for (const Stage::Store& store : work_.elements.stores)
      results.push_back(elements_.at(store.value).tensor);
    for (size_t i = 0; i < step_.loop.stacks; ++i) {
      std::vector<Expr> strides = work_.elements.stores[states_.size() + i].strides;
      const Tensor& all = step_.loop.results[i];
      strides.insert(strides.begin(), all.strides()[0]);
      // Any other layout may have strides that follow from the length.
      if (all.strides() != contiguousStrides(all.sizes())) {
        for (Expr& stride : strides) stride = addNumber(stride.offset());
      }
      fusion_.addOutput(loops_.elements(builder_.stack(results[states_.size() + i]), 1), strides);
    }
    std::vector<TensorView*> carries;
    for (size_t i = 0; i < states_.size(); ++i) {
      carries.push_back(loops_.elements(builder_.carry(states_[i], results[i]))
                            ->setMemoryType(states_[i]->getMemoryType()));
    }
    for (size_t i = 0; i < states_.size(); ++i) {
      if (step_.parts.states[i].last != nullptr)
        fusion_.addOutput(loops_.elements(set(carries[i])));
    }
  }

 private:
  using NodeId = Stage::NodeId;
  using Values = std::unordered_map<NodeId, Operand>;

  // An input, so that one kernel serves every length, and the strides that follow from it.
  Expr addNumber(int64_t value) {
    const Expr symbol = writer_.addSize(std::abs(value));
    return value < 0 ? -symbol : symbol;
  }

  const KernelInput& sourceOf(const ExecutionPlan::Loop::Window& window) const {
    return step_.sources[window.operand - step_.loop.stacks];
  }

  // From the terms of the step's fusion. `at` gives the stage's coordinates.
  Expr rename(const Expr& expr, const std::vector<Expr>& at) {
    Substitution renamed = atCoordinates(at);
    for (const Expr& symbol : symbolsOf(expr)) {
      if (symbol.varies()) continue;
      if (!numbers_.contains(symbol)) numbers_.emplace(symbol, addNumber(work_.bound.hint(symbol)));
      renamed.emplace(symbol, numbers_.at(symbol));
    }
    return substitute(expr, renamed);
  }

  Guard rename(Guard guard, const std::vector<Expr>& at) {
    return mapSlacks(std::move(guard), [&](const Expr& slack) { return rename(slack, at); });
  }

  Scalar renameScalar(const Scalar& scalar, const std::vector<Expr>& at) {
    if (const std::optional<size_t> input = step_.fusion->positionOf(scalar))
      return writer_.addScalar(sourceOf(step_.loop.windows[*input - states_.size()]).scalar);
    return scalar.asExpr() != nullptr ? Scalar(rename(*scalar.asExpr(), at)) : scalar;
  }

  // Zero where the operand is not valid.
  TensorView* fill(const std::vector<Expr>& sizes, const Operand& source, DataType dtype) {
    return defineZeroFilled(&fusion_, "load", sizes, source, dtype);
  }

  TensorView* emitState(size_t number) {
    const ExecutionPlan::Loop::Window& window = step_.loop.initial[number];
    const std::vector<Expr> at =
        reshapeCoordinates({window.view.sizes.begin(), window.view.sizes.end()}, space_);
    Expr address = window.offset;
    for (size_t axis = 0; axis < at.size(); ++axis)
      address = address + at[axis] * window.view.strides[axis];
    TensorView* input = writer_.inputFor(sourceOf(window));
    TensorView* state =
        loops_.elements(builder_.state(fill(space_, {input, {{address}}}, input->dtype())->fold()));
    state->setLabel(step_.parts.states[number].state->label());
    if (!work_.is_exchanged[number]) return state;
    state->setMemoryType(schedule_.blocks > 1 ? MemoryType::Global : MemoryType::Shared);
    state->setMemoryNote("the state, which other threads read in the next step");
    return state;
  }

  TensorView* emitLoad(const Stage::Node& node, const StepWork::Load& load,
                       const std::vector<Expr>& sizes, const std::vector<Expr>& at,
                       const Guard& within) {
    const Guard valid = both(within, rename(node.valid, at));
    Expr address = rename(node.address, at);
    if (load.source == StepWork::Source::State) {
      const bool is_own = !work_.is_exchanged[load.input];
      return fill(
          sizes, {states_[load.input], {is_own ? at : rowMajorCoordinates(address, space_), valid}},
          node.dtype);
    }
    const ExecutionPlan::Loop::Window& window = step_.loop.windows[load.input - states_.size()];
    const bool is_sequence = load.source == StepWork::Source::Sequence;
    if (window.offset != 0) address = address + addNumber(window.offset);
    if (is_sequence) address = address + builder_.steps().index * addNumber(window.stride);
    TensorView* tensor =
        fill(sizes, {writer_.inputFor(sourceOf(window)), {{address}, valid}}, node.dtype);
    if (is_sequence) tensor->definition()->steps = builder_.steps();
    return tensor->setLabel(node.source->label());
  }

  // For a node that is no load. It is folded.
  Operand emitNode(const Stage::Node& node, const std::vector<Expr>& sizes,
                   const std::vector<Expr>& at, const Values& values) {
    if (node.kind == Stage::Node::Kind::Scalar) return {.scalar = renameScalar(node.scalar, at)};
    std::vector<Operand> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(values.at(operand));
    for (size_t i = 0; i < node.guards.size(); ++i)
      operands[i].map.valid = rename(node.guards[i], at);
    return whole(writer_.defineNode(node, std::move(operands), sizes)->fold());
  }

  // The coordinates of a reduction's terms, from those of its tile.
  std::vector<Expr> termAt(const StepWork::Reduction& reduction, const ReductionTile& tile) const {
    std::array<std::vector<Expr>, 2> extents;  // by is_sharded
    for (size_t axis = 0; axis < space_.size(); ++axis)
      extents[work_.is_sharded[axis]].push_back(space_[axis]);
    const std::array positions = {rowMajorCoordinates(placeInBatch(), extents[0]),
                                  rowMajorCoordinates(rowOf(tile), extents[1])};
    std::array<size_t, 2> taken{};
    std::vector<Expr> at;
    for (const bool is_sharded : work_.is_sharded)
      at.push_back(positions[is_sharded][taken[is_sharded]++]);
    if (reduction.parts > 1) at.push_back(floorDiv(coordinate(2), schedule_.share));
    if (reduction.depth > 1) at.push_back(coordinate(3));
    return at;
  }

  Expr rowOf(const ReductionTile& tile) const {
    const int64_t share = schedule_.share;
    const Expr block =
        schedule_.groups > 1 ? floorMod(coordinate(0), schedule_.blocksInGroup()) : coordinate(0);
    return block * share + (tile.rows == share ? coordinate(2) : floorMod(coordinate(2), share));
  }

  Expr placeInBatch() const {
    const Expr group =
        schedule_.groups > 1 ? floorDiv(coordinate(0), schedule_.blocksInGroup()) : 0;
    return group * schedule_.batchOfGroup(work_) + coordinate(1);
  }

  // A reduction's operand, in shared memory.
  TensorView* staged(const StepWork::Reduction& reduction, NodeId id) {
    TensorView*& tensor = staged_[&reduction.terms.nodes[id]];
    if (tensor != nullptr) return tensor;
    const ReductionTile tile(work_, reduction, schedule_);
    const StepWork::Load& load = reduction.loads.at(id);
    const int64_t share = schedule_.share;
    Guard within;
    if (load.by_row && schedule_.blocksInGroup() * share != work_.rows)
      addTo(within, lessThan(rowOf(tile), work_.rows));
    if (load.by_row && tile.rows != reduction.parts * share)
      addTo(within, lessThan(coordinate(2), reduction.parts * share));
    if (load.by_batch && schedule_.groups * tile.batch != work_.batch)
      addTo(within, lessThan(placeInBatch(), work_.batch));
    if (load.by_depth && tile.depth != reduction.depth)
      addTo(within, lessThan(coordinate(3), reduction.depth));
    const bool by_block = load.by_row || (load.by_batch && schedule_.groups > 1);
    const std::vector<Expr> sizes = {by_block ? schedule_.blocks : 1,
                                     load.by_batch ? tile.batch : 1, load.by_row ? tile.rows : 1,
                                     load.by_depth ? tile.depth : 1};
    const std::vector<Expr> at = termAt(reduction, tile);
    return tensor = keepInShared(emitLoad(reduction.terms.nodes[id], load, sizes, at, within), load,
                                 tile);
  }

  static bool readsState(const std::pair<const NodeId, StepWork::Load>& load) {
    return load.second.source == StepWork::Source::State;
  }

  // One after another, each would wait for memory anew.
  void stageStates() {
    for (const StepWork::Reduction& reduction : work_.reductions) {
      for (NodeId id = 0; id < reduction.terms.nodes.size(); ++id) {
        const auto load = reduction.loads.find(id);
        if (load != reduction.loads.end() && readsState(*load)) staged(reduction, id);
      }
    }
  }

  // Gives each of its results, in shared memory.
  std::vector<TensorView*> emitReduction(const StepWork::Reduction& reduction) {
    const ReductionTile tile(work_, reduction, schedule_);
    const auto stage = [&](NodeId id) { return staged(reduction, id); };
    return schedule_.on_tensor_cores ? onTensorCores(reduction, tile, stage)
                                     : byWarps(reduction, tile, termAt(reduction, tile), stage);
  }

  TensorView* keepInShared(TensorView* tensor, const StepWork::Load& load,
                           const ReductionTile& tile) const {
    loops_.copy(tensor->setMemoryType(MemoryType::Shared)->trimStorage(), tile);
    // Eight rows then lie in different banks.
    if (schedule_.on_tensor_cores) tensor->padStorage(tile.depth, 8);
    if (load.source == StepWork::Source::Invariant && load.by_row)
      tensor->setMemoryNote(str("1/", schedule_.blocksInGroup(), " of a weight, for all steps"));
    if (load.source != StepWork::Source::State)
      tensor->circularBuffer(load.source == StepWork::Source::Sequence && schedule_.prefetches ? 2
                                                                                               : 1);
    return tensor;
  }

  // At a tile's coordinates, but 0 along the axes that it lacks.
  static Operand readTile(TensorView* tensor, std::vector<Expr> at) {
    for (int64_t axis = 0; axis < tensor->rank(); ++axis) {
      if (tensor->size(axis) == 1) at[axis] = 0;
    }
    return {tensor, {std::move(at)}};
  }

  std::vector<TensorView*> byWarps(const StepWork::Reduction& reduction, const ReductionTile& tile,
                                   const std::vector<Expr>& at,
                                   const std::function<TensorView*(NodeId)>& stage) {
    const std::vector<Expr> sizes = {schedule_.blocks, tile.batch, tile.rows, reduction.depth};
    const auto load = [&](NodeId id) {
      TensorView* tensor = stage(id);
      if (reduction.loads.at(id).by_depth) loops_.byWarps(tensor = set(tensor), tile);
      return readTile(tensor, AccessMap::identity(sizes.size()).coordinates);
    };
    Values values;
    for (const Stage::Node& node : reduction.terms.nodes) {
      const NodeId id = values.size();
      values[id] = node.source != nullptr ? load(id) : emitNode(node, sizes, at, values);
    }
    std::vector<Operand> operands;
    for (const Stage::Store& store : reduction.terms.stores)
      operands.push_back(values[store.value]);
    using enum IterType;
    TensorView* first = writer_.defineNode(reduction.node, std::move(operands), sizes,
                                           {Iteration, Iteration, Iteration, Reduction});
    loops_.byWarps(first, tile);
    std::vector<TensorView*> totals;
    for (TensorView* total : first->definition()->outputs)
      loops_.byWarps(totals.emplace_back(set(total)->setMemoryType(MemoryType::Shared)), tile);
    return totals;
  }

  // The totals are partial: each warp has its own.
  std::vector<TensorView*> onTensorCores(const StepWork::Reduction& reduction,
                                         const ReductionTile& tile,
                                         const std::function<TensorView*(NodeId)>& stage) {
    const Stage::Node& product = reduction.terms.nodes[reduction.terms.stores[0].value];
    const int64_t depth = tile.depth / schedule_.warps_y;
    std::vector<Operand> factors(2);
    for (const NodeId id : product.operands) {
      factors[reduction.loads.at(id).by_row ? 0 : 1] = readTile(
          stage(id),
          {coordinate(0), coordinate(3), coordinate(2), coordinate(1) * depth + coordinate(4)});
    }
    TensorView* terms =
        writer_.defineNode(product, std::move(factors),
                           {schedule_.blocks, schedule_.warps_y, tile.rows, tile.batch, depth});
    TensorView* sums = sum(terms->fold(), {4});
    // The gaps put neighbouring rows, which a warp then reads together, in different banks.
    TensorView* totals = set(sums)->setMemoryType(MemoryType::Shared)->padStorage(kWarpSize, 4);
    for (TensorView* tensor : {sums, totals}) loops_.fragments(tensor);
    return {totals};
  }

  TensorView* readTotal(const StepWork::Total& total) {
    std::array<Expr, 2> positions;  // by is_sharded
    for (size_t axis = 0; axis < space_.size(); ++axis) {
      Expr& position = positions[work_.is_sharded[axis]];
      position = position * space_[axis] + coordinate(axis);
    }
    Expr block = floorDiv(positions[1], schedule_.share);
    if (schedule_.groups > 1) {
      const int64_t batch = schedule_.batchOfGroup(work_);
      block = block + floorDiv(positions[0], batch) * schedule_.blocksInGroup();
      positions[0] = floorMod(positions[0], batch);
    }
    const Expr row = total.part * schedule_.share + floorMod(positions[1], schedule_.share);
    TensorView* totals = totals_[total.reduction][total.component];
    if (!schedule_.on_tensor_cores)
      return fill(space_, readTile(totals, {block, positions[0], row}), totals->dtype())->fold();
    std::vector<Expr> sizes = space_;
    sizes.emplace_back(schedule_.warps_y);
    const Operand partials =
        readTile(totals, {block, coordinate(space_.size()), row, positions[0]});
    return loops_.elements(sum(fill(sizes, partials, totals->dtype())->fold(), {-1}));
  }

  Operand loadElement(NodeId id) {
    const Stage::Node& node = work_.elements.nodes[id];
    if (const auto total = work_.totals.find(id); total != work_.totals.end())
      return whole(fill(space_, whole(readTotal(total->second)), node.dtype)->fold());
    const StepWork::Load& about = work_.loads.at(id);
    TensorView* tensor =
        emitLoad(node, about, space_, AccessMap::identity(space_.size()).coordinates, {});
    if (about.source == StepWork::Source::State) return whole(tensor->fold());
    if (about.source == StepWork::Source::Sequence) tensor->circularBuffer(2);
    return whole(loops_.elements(tensor));
  }

  // The step's results, and what is used twice, are kept in registers.
  void emitElements(bool with_totals) {
    const Stage& stage = work_.elements;
    const std::vector<Expr> at = AccessMap::identity(space_.size()).coordinates;
    const auto isKnown = [&](NodeId id) { return elements_.contains(id); };
    for (NodeId id = 0; id < stage.nodes.size(); ++id) {
      const Stage::Node& node = stage.nodes[id];
      if (isKnown(id) || (work_.totals.contains(id) && !with_totals) ||
          !std::ranges::all_of(node.operands, isKnown))
        continue;
      Operand value =
          node.source != nullptr ? loadElement(id) : emitNode(node, space_, at, elements_);
      const auto reads = [&](const Stage::Node& each) {
        return std::ranges::count(each.operands, id) > 0;
      };
      if (std::ranges::count(stage.stores, id, &Stage::Store::value) > 0 ||
          (node.kind == Stage::Node::Kind::Apply && std::ranges::count_if(stage.nodes, reads) > 1))
        value = whole(loops_.elements(defineMove(&fusion_, "set", space_, {value}, node.dtype)));
      elements_[id] = std::move(value);
    }
  }

  KernelWriter& writer_;
  const StepFusion& step_;
  const StepWork& work_;
  const PersistentSchedule& schedule_;
  const std::vector<Expr>& space_;
  PersistentLoops loops_;
  Fusion& fusion_;
  RecurrenceBuilder builder_;
  std::vector<TensorView*> states_;
  Values elements_;
  std::vector<std::vector<TensorView*>> totals_;  // by reduction and component
  std::unordered_map<const Stage::Node*, TensorView*> staged_;
  Substitution numbers_;
};

}  // namespace

void emitRecurrence(KernelWriter& writer, const StepWork& work,
                    const PersistentSchedule& schedule) {
  RecurrenceEmitter(writer, work, schedule).emit();
}

}  // namespace fusewright
