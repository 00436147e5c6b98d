#include "scheduler/stage/stage.h"

#include <utility>

#include "symbolic/slacks.h"

namespace fusewright {

bool Stage::Node::variesAlong(size_t axis) const {
  const Expr& position = coordinate(axis);
  return address.contains(position) || dependsOn(valid, position) ||
         std::ranges::any_of(guards,
                             [&](const Guard& each) { return dependsOn(each, position); }) ||
         (scalar.asExpr() != nullptr && scalar.asExpr()->contains(position));
}

Expr Stage::Store::address() const {
  Expr sum = scatter ? gatheredIndex() * scatter->stride : 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) sum = sum + coordinate(axis) * strides[axis];
  return sum;
}

Stage::NodeId Stage::add(Operation operation, const Node& like, std::vector<NodeId> operands) {
  const bool reduces = operation.kind == Operation::Kind::Reduce;
  operation.name = reduces ? toString(operation.combiner) : toString(operation.opcode);
  operation.operand_type = like.dtype;
  operation.outputs.assign(reduces ? operands.size() : 1, like.operation->outputs[0]);
  made.push_back(std::make_shared<const Operation>(std::move(operation)));
  return add({.kind = reduces ? Node::Kind::Reduce : Node::Kind::Apply,
              .dtype = like.dtype,
              .operands = std::move(operands),
              .per_element = !reduces && like.per_element,
              .operation = made.back().get()});
}

Expr Stage::rowLength() const {
  Expr length = 1;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (reduced[axis]) length = length * extents[axis];
  }
  return length;
}

void Stage::renumberStores(const std::vector<NodeId>& renumbered) {
  for (Store& store : stores) {
    store.value = renumbered[store.value];
    if (store.scatter) store.scatter->index = renumbered[store.scatter->index];
  }
}

void Stage::dropUnused() {
  std::vector<bool> is_used(nodes.size());
  for (const Store& store : stores) {
    is_used[store.value] = true;
    if (store.scatter) is_used[store.scatter->index] = true;
  }
  for (NodeId id = is_used.size(); id-- > 0;) {
    for (const NodeId operand : nodes[id].operands)
      is_used[operand] = is_used[operand] || is_used[id];
  }
  std::vector<Node> all = std::move(nodes);
  nodes.clear();
  std::vector<NodeId> place(all.size());
  for (NodeId id = 0; id < all.size(); ++id) {
    for (NodeId& operand : all[id].operands) operand = place[operand];
    if (is_used[id]) place[id] = add(std::move(all[id]));
  }
  renumberStores(place);
}

void Stage::mapExpressions(const std::function<Expr(const Expr&)>& function) {
  const auto mapGuard = [&](Guard& guard) {
    for (const Condition& condition : std::exchange(guard, {})) {
      const Expr slack = function(condition.slack);
      addTo(guard, condition.is_equality ? equalTo(slack, 0) : atMost(0, slack));
    }
  };
  for (Node& node : nodes) {
    node.address = function(node.address);
    for (Expr& each : node.coordinates) each = function(each);
    mapGuard(node.valid);
    std::ranges::for_each(node.guards, mapGuard);
    if (const Expr* index = node.scalar.asExpr()) node.scalar = function(*index);
  }
}

bool Stage::variesInRow(const Node& node) const {
  for (size_t axis = 0; axis < reduced.size(); ++axis) {
    if (reduced[axis] && node.variesAlong(axis)) return true;
  }
  return std::ranges::any_of(node.operands, [&](NodeId id) { return nodes[id].per_element; });
}

bool Stage::isWeight(const Node& node) const {
  for (size_t axis = 0; axis < reduced.size(); ++axis) {
    if (!reduced[axis] && node.address.contains(coordinate(axis))) return false;
  }
  return node.isPlainLoad() && node.per_element && node.valid.empty();
}

std::vector<const Stage::Node*> KernelGraph::nodesOfFactor(size_t side) const {
  std::vector<const Stage::Node*> found = {&factor(side)};
  for (size_t i = 0; i < found.size(); ++i) {
    for (const Stage::NodeId id : found[i]->operands) {
      if (std::ranges::count(found, &stages[0].nodes[id]) == 0)
        found.push_back(&stages[0].nodes[id]);
    }
  }
  return found;
}

bool KernelGraph::factorVaries(size_t side, size_t axis) const {
  return std::ranges::any_of(nodesOfFactor(side),
                             [&](const Stage::Node* node) { return node->variesAlong(axis); });
}

std::vector<const TensorView*> KernelGraph::sources() const {
  std::vector<const TensorView*> tensors;
  for (const Stage& stage : stages) {
    for (const Stage::Node& node : stage.nodes) {
      if (node.source != nullptr) tensors.push_back(node.source);
    }
  }
  return tensors;
}

std::vector<const TensorView*> KernelGraph::results() const {
  std::vector<const TensorView*> tensors;
  for (const Stage& stage : stages) {
    for (const Stage::Store& store : stage.stores) tensors.push_back(store.tensor);
  }
  return tensors;
}

int instructionsFor(const Operation& operation) {
  constexpr int kInstructionsToSort = 64;
  if (operation.kind == Operation::Kind::Sort) return kInstructionsToSort;
  if (operation.kind == Operation::Kind::Scan) {
    int instructions = 0;
    for (const Merge::Step& step : operation.merge->steps) {
      if (!step.opcode) continue;
      instructions += instructionsFor(
          {.kind = Operation::Kind::Pointwise, .opcode = *step.opcode, .operand_type = step.dtype});
    }
    return 2 * instructions;  // up through a thread's elements, and down again
  }
  if (operation.kind == Operation::Kind::Reduce) return operation.outputs.size() > 1 ? 6 : 1;
  if (operation.kind != Operation::Kind::Pointwise) return operation.operands.size() > 1 ? 2 : 0;
  const int scale = operation.operand_type == DataType::Double ? 4 : 1;
  switch (operation.opcode) {
    case Opcode::Exp:
    case Opcode::ExpFlushed:
    case Opcode::Exp2:
    case Opcode::Sqrt:
    case Opcode::Rsqrt:
    case Opcode::Reciprocal:
    case Opcode::Div: return 6 * scale;
    case Opcode::Sigmoid: return 10 * scale;
    case Opcode::NormalCdf: return 14 * scale;
    case Opcode::TruncDivide:
    case Opcode::FloorDivide:
    case Opcode::Fmod:
    case Opcode::Remainder:
    case Opcode::Pow:
    case Opcode::Gcd:
    case Opcode::Digamma:
    case Opcode::Zeta:
    case Opcode::Philox: return 60;
    case Opcode::Fma:
    case Opcode::Copysign: return 1;
    default: return info(operation.opcode).typing == Typing::Real ? 25 * scale : 1;
  }
}

int instructionsFor(const Stage::Node& node) {
  using Kind = Stage::Node::Kind;
  if (node.kind == Kind::Apply || node.kind == Kind::Reduce || node.kind == Kind::AlongRow)
    return instructionsFor(*node.operation);
  return node.kind == Kind::Scalar || node.kind == Kind::Result ? 0 : 1;
}

}  // namespace fusewright
