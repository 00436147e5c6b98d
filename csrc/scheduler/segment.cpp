#include "scheduler/segment.h"
#include <algorithm>

namespace fusewright {

bool variesInRow(const Segment& segment, const Segment::Node& node) {
  const auto varies = [&](const Expr& expr) {
    for (size_t axis = 0; axis < segment.reduced.size(); ++axis) {
      if (segment.reduced[axis] && expr.contains(coordinate(axis))) return true;
    }
    return false;
  };
  const auto hasVarying = [&](const Guard& guard) {
    return std::ranges::any_of(guard, varies, &Condition::slack);
  };
  return std::ranges::any_of(node.operands,
                             [&](Segment::NodeId id) { return segment.nodes[id].per_element; }) ||
         varies(node.address) || hasVarying(node.valid) ||
         std::ranges::any_of(node.guards, hasVarying) ||
         (node.scalar.asExpr() != nullptr && varies(*node.scalar.asExpr()));
}

int instructionsFor(const Operation& operation) {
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
    case Opcode::TruncDivide:
    case Opcode::FloorDivide:
    case Opcode::Fmod:
    case Opcode::Remainder:
    case Opcode::Pow:
    case Opcode::Philox: return 60;
    case Opcode::Fma:
    case Opcode::Copysign: return 1;
    default: return info(operation.opcode).typing == Typing::Real ? 25 * scale : 1;
  }
}

int instructionsFor(const Segment::Node& node) {
  using Kind = Segment::Node::Kind;
  if (node.kind == Kind::Apply || node.kind == Kind::Reduce)
    return instructionsFor(*node.operation);
  return node.kind == Kind::Scalar || node.kind == Kind::Result ? 0 : 1;
}

}  // namespace fusewright
