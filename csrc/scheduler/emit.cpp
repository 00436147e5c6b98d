#include "scheduler/emit.h"

#include <algorithm>
#include <map>
#include <memory>

#include "ops/define.h"
#include "scheduler/emitted_interface.h"
#include "scheduler/emitted_node.h"
#include "scheduler/emitted_product.h"
#include "scheduler/recipes.h"
#include "scheduler/row_passes.h"

namespace fusewright {
namespace {

using Node = Segment::Node;
using NodeId = Segment::NodeId;

// Loads, reductions, row values and what is kept get buffers. The rest is folded, and so computed
// anew in each pass that needs it.
class Emitter {
 public:
  Emitter(const Situation& situation, const Segment& segment, const Schedule& schedule,
          const Updates& updates)
      : segment_(segment),
        schedule_(schedule),
        emitted_{std::make_unique<Fusion>()},
        fusion_(*emitted_.fusion),
        interface_(segment, schedule, updates, emitted_),
        first_pass_(firstPasses(segment, schedule.rung == Schedule::Rung::Shared
                                             ? schedule.on_chip
                                             : std::vector<bool>{})),
        feeds_elements_(segment.nodes.size()) {
    const int64_t blocks = isResident() ? schedule.resident_blocks : schedule.blocks_per_row;
    const Expr blocks_expr = schedule.hasGridBarrier() ? interface_.addSize(blocks) : blocks;
    recipe_ = std::make_unique<Recipe>(schedule, blocks_expr, interface_.rowStart(situation));
    if (schedule.is_cluster) fusion_.setCluster(ParallelType::BIDy);
    for (const Node& node : segment.nodes) {
      if ((!node.per_element && node.kind != Node::Kind::Reduce) ||
          node.kind == Node::Kind::Product)
        continue;
      for (const NodeId operand : node.operands) feeds_elements_[operand] = true;
    }
  }

  EmittedFusion emit() {
    // A row's own loads go first, so that their latency hides behind the rest.
    for (NodeId id = 0; id < segment_.nodes.size() && schedule_.row_rank < schedule_.order.size();
         ++id) {
      const Node& node = segment_.nodes[id];
      if (node.kind == Node::Kind::Load && !node.per_element && !node.per_column &&
          !node.is_factor && node.operands.empty())
        operandFor(id, 0);
    }
    // Copies that stand together share their wait, and reductions their barrier.
    std::vector<NodeId> reductions;
    for (NodeId id = 0; id < segment_.nodes.size(); ++id) {
      const Node& node = segment_.nodes[id];
      if (isInShared(id) && schedule_.stages == 0 && node.kind == Node::Kind::Load &&
          node.operands.empty())
        keptInShared(id);
      if (node.kind == Node::Kind::Reduce && !node.per_column) reductions.push_back(id);
    }
    std::ranges::stable_sort(reductions, {}, [&](NodeId id) { return first_pass_[id]; });
    std::vector<const Segment::Store*> stores;
    for (const Segment::Store& store : segment_.stores) stores.push_back(&store);
    std::ranges::stable_sort(
        stores, {}, [&](const Segment::Store* store) { return first_pass_[store->value]; });
    std::unordered_map<const Segment::Store*, TensorView*> outputs;
    auto reduction = reductions.begin();
    for (const Segment::Store* store : stores) {
      for (; reduction != reductions.end() && first_pass_[*reduction] <= first_pass_[store->value];
           ++reduction)
        operandFor(*reduction, 0);
      if (!store->per_column) outputs[store] = emitStore(*store);
    }
    for (; reduction != reductions.end(); ++reduction) operandFor(*reduction, 0);
    for (NodeId id = 0; id < segment_.nodes.size(); ++id) {
      if (segment_.nodes[id].per_column && segment_.nodes[id].kind == Node::Kind::Reduce)
        partial_sums_[id] = partialSums(id);
    }
    for (const Segment::Store* store : stores) {
      if (store->per_column) outputs[store] = emitColumnStore(*store);
    }
    for (const Segment::Store& store : segment_.stores)
      interface_.addOutput(store, outputs.at(&store));
    // A vector at a time, which spares registers.
    for (TensorView* weight : late_) Recipe::inlineInUnrolledLoop(weight, /*best_effort=*/true);
    return std::move(emitted_);
  }

 private:
  static constexpr int kAsIndex = -1;  // in the place of a pass: wanted folded, as a gather's index

  bool isProduct() const { return schedule_.kind == Schedule::Kind::Product; }
  // Then all that a row needs lies within one serial loop.
  bool loopsOverRows() const { return isResident() || isProduct(); }

  bool isResident() const { return schedule_.rung == Schedule::Rung::Resident; }

  bool isInShared(NodeId id) const {
    return schedule_.on_chip[id] &&
           (schedule_.rung == Schedule::Rung::Shared ||
            (schedule_.stages > 0 && segment_.nodes[id].kind == Node::Kind::Load));
  }

  TensorView* move(const char* name, bool per_element, std::vector<Operand> operands,
                   DataType dtype) {
    return defineMove(&fusion_, name, interface_.sizesOf(per_element), std::move(operands), dtype);
  }

  TensorView* stage(TensorView* tensor, bool per_element, bool moves_vectors) const {
    recipe_->apply(tensor, {per_element, moves_vectors});
    if (isResident() && per_element && !schedule_.holds_row) {
      // A vector at a time, since the sums down the columns take most of the registers.
      Recipe::inlineInUnrolledLoop(tensor);
    } else if (per_element || loopsOverRows()) {
      recipe_->inlineInSerialLoop(tensor);
    }
    return tensor;
  }

  TensorView* partialSums(NodeId id) {
    const Node& node = segment_.nodes[id];
    std::vector<IterType> kinds(schedule_.row_rank, IterType::Reduction);
    kinds.resize(schedule_.order.size(), IterType::Iteration);
    TensorView* sum = defineNode(fusion_, node, {operandFor(node.operands[0], first_pass_[id] - 1)},
                                 interface_.extents(), kinds);
    recipe_->apply(sum, {true});
    return recipe_->partialSums(sum);
  }

  TensorView* columnTotal(NodeId id) {
    TensorView* all = partial_sums_.at(id);
    TensorView* some = defineMove(&fusion_, "load", all->sizes(), {whole(all)}, all->dtype());
    std::vector<IterType> kinds(all->rank(), IterType::Iteration);
    kinds[0] = IterType::Reduction;
    TensorView* total = defineNode(fusion_, segment_.nodes[id], {whole(some)}, all->sizes(), kinds);
    for (TensorView* tensor : {some, total}) recipe_->applyToColumns(tensor, /*has_blocks=*/true);
    some->inlineAt(3);
    return total->inlineAt(2);
  }

  TensorView* emitColumnStore(const Segment::Store& store) {
    interface_.setInColumn(true);
    TensorView* output = move("store", false, {operandFor(store.value, 0)}, store.tensor->dtype());
    interface_.setInColumn(false);
    recipe_->applyToColumns(output, /*has_blocks=*/false);
    return output;
  }

  TensorView* emitStore(const Segment::Store& store) {
    const int pass = first_pass_[store.value];
    const Node& node = segment_.nodes[store.value];
    // The store itself narrows, a pair of elements at a time.
    const bool narrows = node.kind == Node::Kind::Cast && isHalfType(node.dtype) &&
                         !schedule_.on_chip[store.value] &&
                         segment_.nodes[node.operands[0]].dtype == DataType::Float;
    const NodeId value = narrows ? node.operands[0] : store.value;
    TensorView* result =
        move("set", store.per_element, {operandFor(value, pass)}, segment_.nodes[value].dtype);
    recipe_->apply(result, {store.per_element});
    Recipe::inlineUpToVector(result);
    TensorView* output = move("store", store.per_element, {whole(result)}, node.dtype);
    recipe_->apply(output, {store.per_element, /*moves_vectors=*/true});
    return output;
  }

  Operand operandFor(NodeId id, int pass) {
    const Node& node = segment_.nodes[id];
    if (node.kind == Node::Kind::Scalar) return {.scalar = interface_.rename(node.scalar)};
    if (pass != kAsIndex &&
        (!node.per_element || !recipe_->hasSerialLoop() || schedule_.holds_row || isProduct()))
      pass = 0;
    if (pass != kAsIndex && schedule_.holds_row && isWeight(node)) return heldWeight(id);
    if (const auto known = tensors_.find({id, pass}); known != tensors_.end())
      return whole(known->second);
    TensorView* tensor = nullptr;
    if (node.per_column) {
      tensor = node.kind == Node::Kind::Reduce ? columnTotal(id) : define(id, pass)->fold();
    } else if (node.kind == Node::Kind::Product) {
      tensor = move("widen", node.per_element,
                    {whole(stage(defineProduct(interface_, segment_, schedule_, node),
                                 node.per_element, true))},
                    node.dtype)
                   ->fold();
    } else if (isInShared(id)) {
      tensor = stage(move("reload", true, {whole(keptInShared(id))}, node.dtype), true, true);
    } else {
      tensor = place(id, define(id, pass), pass);
    }
    return whole(tensors_[{id, pass}] = tensor);
  }

  TensorView* keptInShared(NodeId id) {
    if (shared_.contains(id)) return shared_.at(id);
    const Node& node = segment_.nodes[id];
    TensorView* tensor = define(id, std::max(first_pass_[id] - 1, 0));
    if (node.kind != Node::Kind::Load) {
      recipe_->apply(tensor, {true});
      Recipe::inlineUpToVector(tensor);
      tensor = move("keep", true, {whole(tensor)}, tensor->dtype());
    }
    recipe_->apply(tensor, {true, /*moves_vectors=*/true});
    tensor->setMemoryType(MemoryType::Shared);
    if (schedule_.stages > 0) {
      recipe_->inlineInSerialLoop(tensor->circularBuffer(schedule_.stages));
    } else {
      tensor->trimStorage();
      if (node.kind == Node::Kind::Load && node.operands.empty()) tensor->copyAsync();
    }
    return shared_[id] = tensor;
  }

  bool isWeight(const Node& node) const {
    if (node.kind != Node::Kind::Load || !node.per_element || !node.operands.empty() ||
        !node.valid.empty() || interface_.storeOver(node.source) != nullptr)
      return false;
    for (size_t axis = 0; axis < segment_.reduced.size(); ++axis) {
      if (!segment_.reduced[axis] && node.address.contains(coordinate(axis))) return false;
    }
    return true;
  }

  // It has no row axes, and so is loaded once, ahead of the loop over the rows.
  Operand heldWeight(NodeId id) {
    TensorView*& weight = tensors_[{id, 0}];
    if (weight == nullptr) {
      interface_.setInColumn(true);
      weight = defineLoad(segment_.nodes[id], 0);
      interface_.setInColumn(false);
      recipe_->applyAlongRow(weight, 0);
    }
    Operand operand{weight};
    for (size_t axis = schedule_.row_rank; axis < schedule_.order.size(); ++axis)
      operand.map.coordinates.push_back(coordinate(axis));
    return operand;
  }

  // Decides whether a node's tensor has loops and a buffer.
  TensorView* place(NodeId id, TensorView* tensor, int pass) {
    const Node& node = segment_.nodes[id];
    if (node.kind == Node::Kind::Result) return tensor;
    if (node.kind == Node::Kind::Reduce) {
      recipe_->apply(tensor, {true});
      if (loopsOverRows()) recipe_->inlineInSerialLoop(tensor);
    } else if (schedule_.kind == Schedule::Kind::Transpose && schedule_.on_chip[id]) {
      recipe_->apply(tensor->setMemoryType(MemoryType::Shared),
                     {false, /*moves_vectors=*/true, /*is_tile=*/true});
    } else if (node.kind == Node::Kind::Load && pass != kAsIndex &&
               !(schedule_.is_uniform[id] && hasLanes(node))) {
      stage(tensor, node.per_element, true);
      if (schedule_.rung == Schedule::Rung::Registers && schedule_.kind == Schedule::Kind::Inner &&
          schedule_.row_rank > 0 && isWeight(node))
        late_.push_back(tensor);
      if (isResident() && !node.per_element && node.operands.empty()) tensor->circularBuffer(2);
    } else if (pass != kAsIndex &&
               (schedule_.on_chip[id] || (!node.per_element && feeds_elements_[id]))) {
      recipe_->apply(tensor, {node.per_element});
      if (loopsOverRows()) recipe_->inlineInSerialLoop(tensor);
    } else {
      tensor->fold();
    }
    return tensor;
  }

  bool hasLanes(const Node& node) const {
    return schedule_.vector > 1 && (node.per_element || schedule_.kind != Schedule::Kind::Inner);
  }

  TensorView* define(NodeId id, int pass) {
    const Node& node = segment_.nodes[id];
    if (node.kind == Node::Kind::Load) return defineLoad(node, pass);
    if (node.kind == Node::Kind::Reduce) pass = first_pass_[id] - 1;
    std::vector<Operand> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(operandFor(operand, pass));
    if (node.kind == Node::Kind::Result)
      return operands[0].tensor->definition()->outputs[node.component];
    for (size_t i = 0; i < node.guards.size(); ++i)
      operands[i].map.valid = interface_.rename(node.guards[i]);

    const bool reduces = node.kind == Node::Kind::Reduce;
    const std::vector<Expr> sizes = interface_.sizesOf(node.per_element || reduces);
    std::vector<IterType> kinds(sizes.size(), IterType::Iteration);
    if (reduces)
      std::fill(kinds.begin() + static_cast<ptrdiff_t>(schedule_.row_rank), kinds.end(),
                IterType::Reduction);
    return defineNode(fusion_, node, std::move(operands), sizes, kinds);
  }

  TensorView* defineLoad(const Node& node, int pass) {
    TensorView* input = interface_.inputFor(node.source, node.dtype);
    Operand source = interface_.storeOver(node.source) != nullptr
                         ? whole(input)
                         : Operand{input, {{interface_.rename(node.address)}}};
    if (!node.operands.empty()) {
      // Read in place, an index is seen to be the same in every lane of a vector.
      const Node& index = segment_.nodes[node.operands[0]];
      const bool is_plain_load = index.kind == Node::Kind::Load && index.operands.empty() &&
                                 !schedule_.on_chip[node.operands[0]];
      Operation gather{
          .kind = Operation::Kind::Gather,
          .name = node.operation->name,
          .operands = {operandFor(node.operands[0], is_plain_load ? kAsIndex : pass), source},
          .gather_extent = interface_.rename(node.gather_extent),
          .domain = Domain(&fusion_, interface_.sizesOf(node.per_element), {})};
      source = whole(fusion_.define(std::move(gather), {node.dtype})->outputs[0]->fold());
    }
    if (node.valid.empty()) return move("load", node.per_element, {source}, node.dtype);
    source.map.valid = interface_.rename(node.valid);
    return move("load", node.per_element, {source, {}}, node.dtype);
  }

  const Segment& segment_;
  const Schedule& schedule_;
  EmittedFusion emitted_;
  Fusion& fusion_;
  EmittedInterface interface_;
  std::unique_ptr<Recipe> recipe_;
  std::vector<int> first_pass_;
  std::vector<bool> feeds_elements_;
  std::map<std::pair<NodeId, int>, TensorView*> tensors_;  // by node and pass
  std::unordered_map<NodeId, TensorView*> shared_;
  std::unordered_map<NodeId, TensorView*> partial_sums_;
  std::vector<TensorView*> late_;
};

}  // namespace

EmittedFusion emitFusion(const Situation& situation, const Segment& segment,
                         const Schedule& schedule, const Updates& updates) {
  return Emitter(situation, segment, schedule, updates).emit();
}

}  // namespace fusewright
