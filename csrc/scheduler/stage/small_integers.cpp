#include "scheduler/stage/small_integers.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fusewright {
namespace {

using Node = Stage::Node;

// Every integer up to this is a bfloat16, and a half.
constexpr double kExactInHalves = 256;

// The most that it can be in magnitude, if it is always an integer; else infinity.
double integerBound(const Stage& stage, Stage::NodeId id, int depth) {
  constexpr int kMostDepth = 8;
  constexpr double kUnknown = std::numeric_limits<double>::infinity();
  const Node& node = stage.nodes[id];
  if (node.kind == Node::Kind::Scalar) {
    const Number* number = node.scalar.asNumber();
    const double value = number != nullptr ? std::abs(toDouble(*number)) : kUnknown;
    return value == std::floor(value) ? value : kUnknown;
  }
  const double of_type = node.dtype == DataType::UInt8  ? 255
                         : node.dtype == DataType::Int8 ? 128
                         : node.dtype == DataType::Bool ? 1
                                                        : kUnknown;
  if (depth == kMostDepth) return of_type;
  const auto operand = [&](size_t i) { return integerBound(stage, node.operands[i], depth + 1); };
  double bound = kUnknown;
  if (node.kind == Node::Kind::Select ||
      (node.kind == Node::Kind::Cast && node.dtype != DataType::UInt8)) {
    bound = 0;
    for (size_t i = 0; i < node.operands.size(); ++i) bound = std::max(bound, operand(i));
  } else if (node.kind == Node::Kind::Apply) {
    const Opcode opcode = node.operation->opcode;
    const Number* number = stage.nodes[node.operands.back()].scalar.asNumber();
    const bool by_constant = stage.nodes[node.operands.back()].kind == Node::Kind::Scalar &&
                             number != nullptr && toDouble(*number) >= 0;
    if ((opcode == Opcode::Add || opcode == Opcode::Sub) && isFloating(node.dtype))
      bound = operand(0) + operand(1);
    if (opcode == Opcode::BitwiseAnd && by_constant) bound = operand(1);
    if (opcode == Opcode::RightShift && by_constant)
      bound = std::ceil(operand(0) / std::exp2(operand(1)));
  }
  // A narrow real may round a larger integer up.
  return isNarrowReal(node.dtype) && (!isHalfType(node.dtype) || bound > kExactInHalves)
             ? kUnknown
             : std::min(bound, of_type);
}

}  // namespace

bool isSmallInteger(const Stage& stage, Stage::NodeId id) {
  return integerBound(stage, id, 0) <= kExactInHalves;
}

}  // namespace fusewright
