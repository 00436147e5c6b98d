#include "scheduler/emit/stage_emitter.h"

#include "ops/define.h"
#include "scheduler/stage/row_passes.h"
#include "symbolic/slacks.h"

namespace fusewright {
namespace {

using Node = Stage::Node;
using SerialLoop = StageSchedule::SerialLoop;

bool isSerial(const IterDomain* axis) {
  return axis->getParallelType() == ParallelType::Serial ||
         axis->getParallelType() == ParallelType::Unswitch;
}

void inlineUpToVector(TensorView* tensor) {
  const Axes& loop = tensor->domain().loop();
  const auto last_outer = std::find_if(loop.rbegin(), loop.rend(), [](const IterDomain* axis) {
    return isLaunch(axis->getParallelType()) || isSerial(axis);
  });
  tensor->inlineAt(loop.rend() - last_outer);
}

}  // namespace

TensorView* inlineInSerialLoop(TensorView* tensor, int skipped) {
  const Axes& loop = tensor->domain().loop();
  const auto isWanted = [&](const IterDomain* axis) { return isSerial(axis) && skipped-- == 0; };
  return tensor->inlineAt(std::ranges::find_if(loop, isWanted) - loop.begin() + 1);
}

TensorView* inlineInUnrolledLoop(TensorView* tensor, bool best_effort) {
  const Axes& loop = tensor->domain().loop();
  const auto unrolled = std::ranges::find(loop, ParallelType::Unroll, &IterDomain::getParallelType);
  return tensor->inlineAt(unrolled - loop.begin() + 1, best_effort);
}

std::vector<NodeStorage> storedIn(NodeStorage storage, const std::vector<bool>& nodes) {
  std::vector<NodeStorage> all(nodes.size());
  for (size_t id = 0; id < all.size(); ++id) all[id] = nodes[id] ? storage : NodeStorage::None;
  return all;
}

StageEmitter::StageEmitter(KernelWriter& writer, const Stage& stage, const StageLayout& layout)
    : writer_(writer), stage_(stage), layout_(layout), feeds_elements_(stage.nodes.size()) {
  for (size_t axis = 0; axis < layout.order.size(); ++axis) {
    coordinates_[coordinate(layout.order[axis])] = coordinate(axis);
    extents_.push_back(rename(stage.extents[layout.order[axis]]));
  }
  for (const Node& node : stage.nodes) {
    if (!node.per_element && node.kind != Node::Kind::Reduce) continue;
    for (const NodeId operand : node.operands) feeds_elements_[operand] = true;
  }
}

std::optional<Expr> StageEmitter::rowStart() {
  if (!layout_.anchor) return std::nullopt;
  const TensorView* source = nullptr;
  Expr start;
  if (const std::optional<NodeId> load = layout_.anchor->load) {
    source = stage_.nodes[*load].source;
    start = stage_.nodes[*load].address;
  } else {
    const Stage::Store& store = stage_.stores[layout_.anchor->store.value_or(0)];
    if (writer_.updates.contains(store.tensor)) source = writer_.updates.at(store.tensor);
    start = store.address();
  }
  for (size_t axis = layout_.row_rank; axis < extents_.size(); ++axis)
    start = substitute(start, {{coordinate(layout_.order[axis]), 0}});
  start = rename(start);
  return source == nullptr || writer_.bound.misalignmentOf(source) == 0
             ? start
             : start + writer_.fusion.placementOf(inputFor(source)).start;
}

void StageEmitter::emit(StageSchedule schedule) {
  schedule_ = std::move(schedule);
  schedule_.storage.resize(stage_.nodes.size());
  std::vector<bool> is_copied;
  for (const NodeStorage storage : schedule_.storage)
    is_copied.push_back(storage == NodeStorage::Shared && schedule_.slots == 0);
  first_pass_ = firstPasses(stage_, is_copied);
  // What the first store loads directly is then on its way while the tiles are waited for.
  for (NodeId id = 0; id < stage_.nodes.size() && !schedule_.walks.empty() && !stage_.hasRows();
       ++id) {
    if (stage_.nodes[id].isPlainLoad() && schedule_.storage[id] != NodeStorage::Tile)
      operandFor(id, kFirstWalk);
  }
  for (NodeId id = 0; id < stage_.nodes.size(); ++id) {
    if (schedule_.storage[id] == NodeStorage::Tile) tileOf(id);
  }
  // A row's own loads go first, so that their latency hides behind the rest.
  for (NodeId id = 0; id < stage_.nodes.size() && stage_.hasRows(); ++id) {
    if (stage_.nodes[id].isPlainLoad() && !stage_.nodes[id].per_element) operandFor(id, 0);
  }
  // Copies that stand together share their wait, and reductions their barrier.
  std::vector<NodeId> reductions;
  for (NodeId id = 0; id < stage_.nodes.size(); ++id) {
    const Node& node = stage_.nodes[id];
    if (is_copied[id] && node.isPlainLoad()) keptInShared(id);
    if (node.kind == Node::Kind::Reduce && !node.across_rows) reductions.push_back(id);
  }
  std::ranges::stable_sort(reductions, {}, [&](NodeId id) { return first_pass_[id]; });
  std::multimap<int, const Stage::Store*> stores;  // by pass
  for (const Stage::Store& store : stage_.stores) stores.emplace(first_pass_[store.value], &store);
  std::unordered_map<const Stage::Store*, TensorView*> outputs;
  auto reduction = reductions.begin();
  for (const auto& [pass, store] : stores) {
    for (; reduction != reductions.end() && first_pass_[*reduction] <= pass; ++reduction)
      operandFor(*reduction, 0);
    outputs[store] = emitStore(*store);
  }
  for (; reduction != reductions.end(); ++reduction) operandFor(*reduction, 0);
  for (const Stage::Store& store : stage_.stores) {
    if (const auto update = writer_.updates.find(store.tensor); update != writer_.updates.end()) {
      writer_.fusion.aliasOutputToInput(outputs.at(&store), inputFor(update->second));
    } else if (store.scatter) {
      writer_.fusion.addOutput(outputs.at(&store));
    } else {
      writer_.fusion.addOutput(outputs.at(&store), stridesOf(store, /*renamed=*/true));
    }
  }
}

std::vector<Expr> StageEmitter::sizesOf(bool per_element) const {
  return {extents_.begin(), per_element
                                ? extents_.end()
                                : extents_.begin() + static_cast<ptrdiff_t>(layout_.row_rank)};
}

std::vector<Expr> StageEmitter::sizesOf(const Stage::Store& store) {
  std::vector<Expr> sizes = sizesOf(store.per_element);
  if (store.length) sizes.back() = rename(*store.length);
  return sizes;
}

std::vector<Expr> StageEmitter::stridesOf(const Stage::Store& store, bool renamed) {
  std::vector<Expr> strides = sizesOf(store.per_element);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const Expr& stride = store.strides[layout_.order[axis]];
    strides[axis] = renamed ? rename(stride) : stride;
  }
  return strides;
}

Guard StageEmitter::rename(Guard guard) {
  return mapSlacks(std::move(guard), [&](const Expr& slack) { return rename(slack); });
}

// Null if nothing overwrites it.
const Stage::Store* StageEmitter::storeOver(const TensorView* input) const {
  for (const Stage::Store& store : stage_.stores) {
    if (writer_.updates.contains(store.tensor) && writer_.updates.at(store.tensor) == input)
      return &store;
  }
  return nullptr;
}

// Flat, unless it is overwritten: then it has the shape of that store.
TensorView* StageEmitter::inputFor(const TensorView* source) {
  const Stage::Store* store = storeOver(source);
  if (store == nullptr) return writer_.inputFor({source});
  std::vector<Expr> sizes = sizesOf(store->per_element);
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    sizes[axis] = stage_.extents[layout_.order[axis]];
  return writer_.inputFor({source, {{sizes, stridesOf(*store, /*renamed=*/false)}}}, [&] {
    return writer_.fusion.defineInput(sizesOf(store->per_element), source->dtype(),
                                      stridesOf(*store, /*renamed=*/true));
  });
}

TensorView* StageEmitter::move(const char* name, bool per_element, std::vector<Operand> operands,
                               DataType dtype) {
  return defineMove(&writer_.fusion, name, sizesOf(per_element), std::move(operands), dtype);
}

Role StageEmitter::roleIn(int pass, bool per_element, bool moves_vectors) {
  Role role{per_element, moves_vectors};
  if (pass >= kFirstWalk) role.walk = pass - kFirstWalk;
  return role;
}

TensorView* StageEmitter::scheduleLoad(TensorView* tensor, const Node& node, int pass) const {
  schedule_.transform(tensor, roleIn(pass, node.per_element, /*moves_vectors=*/true));
  if (pass >= kFirstWalk) {
    // Loads from global memory go ahead of an unrolled walk, to be in flight together.
    const bool is_near = !tensor->definition()->operands[0].tensor->isFusionInput();
    if (is_near || std::ranges::count(tensor->domain().loop(), ParallelType::Serial,
                                      &IterDomain::getParallelType) > 0)
      inlineUpToVector(tensor);
    return tensor;
  }
  if (schedule_.serial_loop == SerialLoop::OverRows ||
      (schedule_.serial_loop == SerialLoop::AlongRow && node.per_element))
    inlineInSerialLoop(tensor, schedule_.outer_loops);
  if (schedule_.after_load) schedule_.after_load(tensor, node);
  return tensor;
}

TensorView* StageEmitter::emitStore(const Stage::Store& store) {
  const Node& node = stage_.nodes[store.value];
  // The store itself narrows, a pair of elements at a time.
  const bool narrows = node.kind == Node::Kind::Cast && isNarrowReal(node.dtype) &&
                       schedule_.storage[store.value] == NodeStorage::None &&
                       stage_.nodes[node.operands[0]].dtype == DataType::Float;
  const NodeId value = narrows ? node.operands[0] : store.value;
  const int pass =
      schedule_.walks.empty()
          ? first_pass_[store.value]
          : kFirstWalk + static_cast<int>(schedule_.walks[&store - stage_.stores.data()]);
  TensorView* result = defineMove(&writer_.fusion, "set", sizesOf(store), {operandFor(value, pass)},
                                  stage_.nodes[value].dtype);
  schedule_.transform(result, roleIn(pass, store.per_element));
  inlineUpToVector(result);
  TensorView* output =
      defineMove(&writer_.fusion, "store", result->sizes(), {whole(result)}, node.dtype);
  if (store.scatter) output = scatter(store, *store.scatter, output->fold());
  // Lowering takes every new output to be aligned.
  const bool is_aligned = writer_.bound.partOf(store.tensor) == nullptr ||
                          writer_.bound.misalignmentOf(store.tensor) == 0;
  schedule_.transform(output, roleIn(pass, store.per_element, /*moves_vectors=*/is_aligned));
  return output;
}

TensorView* StageEmitter::scatter(const Stage::Store& store, const Stage::Scatter& at,
                                  TensorView* values) {
  TensorView* old = inputFor(overwrittenBy(store.tensor));
  Operation operation = store.tensor->definition()->withoutGraph();
  operation.operands = {
      operandFor(at.index, kAsIndex), {old, {{rename(store.address())}}}, whole(values)};
  operation.gather_extent = rename(at.extent);
  operation.domain = Domain(&writer_.fusion, values->sizes(), {});
  operation.domain.setResultSizes(old->sizes());
  TensorView* result = writer_.fusion.define(std::move(operation), {old->dtype()})->outputs[0];
  return result->setMemoryType(MemoryType::Global);
}

Operand StageEmitter::operandFor(NodeId id, int pass) {
  const Node& node = stage_.nodes[id];
  if (node.kind == Node::Kind::Scalar)
    return writer_.operandFor(node.scalar, [&](const Expr& expr) { return rename(expr); });
  if (const auto given = schedule_.given.find(id); given != schedule_.given.end())
    return given->second;
  const bool is_in_walk = pass >= kFirstWalk;
  if (pass != kAsIndex && !is_in_walk && (!node.per_element || !schedule_.loads_in_each_pass))
    pass = 0;
  if (pass != kAsIndex && schedule_.hoists_weights && stage_.isWeight(node)) return hoisted(id);
  TensorView*& tensor = tensors_[{id, pass}];
  if (tensor != nullptr) return whole(tensor);
  if (node.kind == Node::Kind::Linked) {
    tensor = schedule_.take(id);
  } else if (is_in_walk && stage_.hasRows() && !node.per_element) {
    tensor = rowValueIn(pass, id);
  } else if (schedule_.storage[id] == NodeStorage::Shared ||
             schedule_.storage[id] == NodeStorage::Tile) {
    const Operand source = whole(keptInShared(id));
    tensor = scheduleLoad(move("reload", node.per_element, {source}, node.dtype), node, pass);
  } else {
    tensor = place(id, define(id, pass), pass);
  }
  return whole(tensor);
}

TensorView* StageEmitter::keptInShared(NodeId id) {
  if (shared_.contains(id)) return shared_.at(id);
  const Node& node = stage_.nodes[id];
  TensorView* tensor = define(id, std::max(first_pass_[id] - 1, 0));
  if (node.kind != Node::Kind::Load) {
    schedule_.transform(tensor, {true});
    inlineUpToVector(tensor);
    tensor = move("keep", true, {whole(tensor)}, tensor->dtype());
  }
  schedule_.transform(tensor, {true, /*moves_vectors=*/true});
  tensor->setMemoryType(MemoryType::Shared);
  if (schedule_.slots > 0)
    return shared_[id] = inlineInSerialLoop(tensor->circularBuffer(schedule_.slots));
  if (node.isPlainLoad()) tensor->copyAsync();
  return shared_[id] = tensor->trimStorage();
}

TensorView* StageEmitter::tileOf(NodeId id) {
  const Node& node = stage_.nodes[id];
  const Role role{.per_element = node.per_element, .moves_vectors = true, .tile = id};
  TensorView* tile = defineLoad(node, 0);
  if (!schedule_.is_asynchronous[id]) {
    schedule_.transform(tile, role);
    tile = move("keep", node.per_element, {whole(tile)}, node.dtype);
  }
  schedule_.transform(tile->setMemoryType(MemoryType::Shared), role);
  return shared_[id] = schedule_.is_asynchronous[id] ? tile->copyAsync() : tile;
}

// It passes through shared memory, since other threads than the row's take it.
TensorView* StageEmitter::rowValueIn(int walk, NodeId id) {
  const DataType type = stage_.nodes[id].dtype;
  if (!shared_.contains(id)) {
    TensorView* shared = move("share", false, {operandFor(id, 0)}, type);
    schedule_.transform(shared->setMemoryType(MemoryType::Shared), {});
    shared_[id] = shared;
  }
  const bool per_element = stage_.stores[walk - kFirstWalk].per_element;
  TensorView* value = move("reload", per_element, {whole(shared_.at(id))}, type);
  schedule_.transform(value, roleIn(walk, per_element, /*moves_vectors=*/true));
  inlineUpToVector(value);
  return value;
}

Operand StageEmitter::hoisted(NodeId id) {
  const auto first = static_cast<ptrdiff_t>(layout_.row_rank);
  std::vector<Expr> at = AccessMap::identity(extents_.size()).coordinates;
  TensorView*& weight = tensors_[{id, 0}];
  if (weight == nullptr) {
    const Node& node = stage_.nodes[id];
    std::vector<Expr> shifted(first, 0);
    shifted.insert(shifted.end(), at.begin(), at.end() - first);
    const Operand source{inputFor(node.source),
                         {{substitute(rename(node.address), atCoordinates(shifted))}}};
    weight = defineMove(&writer_.fusion, "load", {extents_.begin() + first, extents_.end()},
                        {source}, node.dtype);
    schedule_.transform(weight, {.is_hoisted = true});
  }
  return {weight, {{at.begin() + first, at.end()}}};
}

// Decides whether a node's tensor has loops and a buffer.
TensorView* StageEmitter::place(NodeId id, TensorView* tensor, int pass) {
  const Node& node = stage_.nodes[id];
  if (node.kind == Node::Kind::Result) return tensor;
  if (node.kind == Node::Kind::AlongRow) {
    schedule_.transform(tensor, {true});
    return schedule_.serial_loop == SerialLoop::None ? tensor : inlineInSerialLoop(tensor);
  }
  const bool reduces = node.kind == Node::Kind::Reduce;
  if (pass == kAsIndex && !reduces) return tensor->fold();
  const bool has_lanes = layout_.vector > 1 && (node.per_element || !layout_.along_rows);
  if (node.kind == Node::Kind::Load && !(has_lanes && layout_.is_uniform[id]))
    return scheduleLoad(tensor, node, pass);
  if (!reduces && schedule_.storage[id] == NodeStorage::None &&
      (node.per_element || !feeds_elements_[id]))
    return tensor->fold();
  schedule_.transform(tensor, {node.per_element || reduces});
  return schedule_.serial_loop == SerialLoop::OverRows
             ? inlineInSerialLoop(tensor, schedule_.outer_loops)
             : tensor;
}

TensorView* StageEmitter::define(NodeId id, int pass) {
  const Node& node = stage_.nodes[id];
  if (node.kind == Node::Kind::Load) return defineLoad(node, pass);
  const bool reduces = node.kind == Node::Kind::Reduce;
  std::vector<Operand> operands;
  operands.reserve(node.operands.size());
  for (const NodeId operand : node.operands)
    operands.push_back(operandFor(operand, reduces ? first_pass_[id] - 1 : pass));
  if (node.kind == Node::Kind::Result)
    return operands[0].tensor->definition()->outputs[node.component];
  for (size_t i = 0; i < node.guards.size(); ++i) operands[i].map.valid = rename(node.guards[i]);

  const std::vector<Expr> sizes = sizesOf(node.per_element || reduces);
  std::vector<IterType> kinds(sizes.size(), IterType::Iteration);
  for (size_t axis = 0; axis < sizes.size() && reduces; ++axis) {
    if ((axis < layout_.row_rank) == node.across_rows) kinds[axis] = IterType::Reduction;
  }
  return writer_.defineNode(node, std::move(operands), sizes, kinds);
}

TensorView* StageEmitter::defineLoad(const Node& node, int pass) {
  TensorView* input = inputFor(node.source);
  Operand source =
      storeOver(node.source) != nullptr ? whole(input) : Operand{input, {{rename(node.address)}}};
  if (!node.operands.empty()) {
    // Read in place, an index is seen to be the same in every lane of a vector.
    const NodeId index = node.operands[0];
    const bool is_in_place =
        stage_.nodes[index].isPlainLoad() && schedule_.storage[index] == NodeStorage::None;
    Operation gather{.kind = Operation::Kind::Gather,
                     .name = node.operation->name,
                     .operands = {operandFor(index, is_in_place ? kAsIndex : pass), source},
                     .gather_extent = rename(node.gather_extent),
                     .domain = Domain(&writer_.fusion, sizesOf(node.per_element), {})};
    source = whole(writer_.fusion.define(std::move(gather), {node.dtype})->outputs[0]->fold());
  }
  source.map.valid = rename(node.valid);
  return defineZeroFilled(&writer_.fusion, "load", sizesOf(node.per_element), source, node.dtype);
}

}  // namespace fusewright
