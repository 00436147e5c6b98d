#include "random/accuracy.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace fusewright::fuzz {
namespace {

constexpr double kLargestInput = 9;
constexpr double kLargestFloat8 = 400;
constexpr double kLargestHalf = 60000;
constexpr double kLargestValue = 0x1p23;  // exact in float

// Integers up to its inverse are exact.
double roundoff(DataType type) {
  switch (type) {
    case DataType::Float8_e5m2: return 0x1p-3;
    case DataType::Float8_e4m3fn: return 0x1p-4;
    case DataType::Half: return 0x1p-11;
    case DataType::BFloat16: return 0x1p-8;
    case DataType::Float: return 0x1p-24;
    default: return 0x1p-53;
  }
}

// For a result that need not be an integer.
Accuracy inexact(Accuracy value, DataType type, double roundings) {
  return {value.magnitude,
          value.error + roundings * roundoff(computeType(type)) * std::max(value.magnitude, 1.0)};
}

void requireExact(const std::vector<Accuracy>& operands) {
  for (const Accuracy& operand : operands)
    FW_CHECK(operand.error == 0, "a step of a blurred value");
}

Accuracy widest(const std::vector<Accuracy>& operands) {
  return {std::ranges::max(operands, {}, &Accuracy::magnitude).magnitude,
          std::ranges::max(operands, {}, &Accuracy::error).error};
}

Accuracy ofPointwise(const Operation& operation, const std::vector<Accuracy>& operands) {
  const Accuracy a = operands.front();
  const Accuracy b = operands.back();
  if (info(operation.opcode).continuity == Continuity::Steps) requireExact(operands);
  switch (operation.opcode) {
    case Opcode::Add:
    case Opcode::Sub: return {a.magnitude + b.magnitude, a.error + b.error};
    case Opcode::Mul:
      // Infinity times a blurred zero could be either infinity, or NaN.
      if (a.may_be_non_finite) requireExact({b});
      if (b.may_be_non_finite) requireExact({a});
      return {a.magnitude * b.magnitude, a.error * b.magnitude + b.error * (a.magnitude + a.error)};
    case Opcode::Div:
      FW_CHECK(operation.operands[1].tensor == nullptr && b.magnitude > 0, "a divisor may be zero");
      return inexact({a.magnitude / b.magnitude, a.error / b.magnitude}, operation.operand_type, 4);
    case Opcode::NormalCdf: return inexact({1, a.error + 2e-6}, operation.operand_type, 8);
    case Opcode::Tanh:
    case Opcode::Sin: return inexact({1, a.error}, operation.operand_type, 8);
    case Opcode::Remainder: return b;
    case Opcode::BitwiseXor: return {2 * widest(operands).magnitude};
    default: return widest(operands);
  }
}

Accuracy ofReduction(const Operation& operation, const TensorView* result, Accuracy x,
                     double count) {
  const DataType type = result->dtype();
  const double roundings = 8 + 4 * std::sqrt(count);
  switch (operation.combiner) {
    case Combiner::Sum: {
      const Accuracy total{x.magnitude * count, x.error * count};
      return x.error == 0 ? total : inexact(total, type, roundings);
    }
    case Combiner::Product: requireExact({x}); return {std::pow(std::max(x.magnitude, 1.0), count)};
    case Combiner::Max:
    case Combiner::Min: return x;
    case Combiner::ArgMax:
    case Combiner::ArgMin: requireExact({x}); return {count};
    case Combiner::MaxSum:
      requireExact({x});
      return result == operation.outputs[0] ? x : inexact({count}, type, 4 * roundings);
    case Combiner::Welford: break;
  }
  if (result == operation.outputs[0]) return inexact(x, type, roundings);
  if (result == operation.outputs[2]) return {count};
  return inexact({count * x.magnitude * x.magnitude, 8 * count * x.magnitude * x.error}, type,
                 roundings);
}

}  // namespace

Accuracy AccuracyModel::ofOperand(const Operand& operand, const Operation& operation) {
  if (operand.tensor != nullptr) return of(operand.tensor);
  if (const Number* number = operand.scalar.asNumber()) return {std::fabs(toDouble(*number))};
  if (operand.scalar.asExpr() == nullptr) return {kLargestInput};
  // An expression of coordinates is a position, which is largest at the far corner.
  Bindings corner = builder_.bindings();
  for (size_t axis = 0; axis < operation.domain.root().size(); ++axis) {
    corner[coordinate(axis)] =
        evaluate(operation.domain.root()[axis]->extent(), builder_.bindings());
  }
  return {std::fabs(static_cast<double>(evaluate(*operand.scalar.asExpr(), corner)))};
}

Accuracy AccuracyModel::ofResult(const TensorView* tensor) {
  const auto extentOf = [&](const Expr& extent) {
    return static_cast<double>(evaluate(extent, builder_.bindings()));
  };
  if (const auto found = builder_.selected().find(tensor); found != builder_.selected().end()) {
    const auto& [source, extent] = found->second;
    requireExact({of(source)});
    return extent ? Accuracy{extentOf(*extent)} : of(source);
  }
  const Operation& operation = *tensor->definition();
  std::vector<Accuracy> operands;
  for (const Operand& operand : operation.operands) {
    operands.push_back(ofOperand(operand, operation));
  }
  switch (operation.kind) {
    case Operation::Kind::External:
    case Operation::Kind::Input: return {kLargestInput};
    case Operation::Kind::State:
    case Operation::Kind::Carry:
    case Operation::Kind::Stack:
    case Operation::Kind::Sort: FW_BUG("random programs have no bare ", operation.name);
    case Operation::Kind::Scan:
      return ofReduction(operation, tensor, operands[0],
                         extentOf(operation.domain.root()[operation.along]->extent()));
    case Operation::Kind::Scatter: {
      if (!operation.combines || operation.combiner != Combiner::Sum)
        return widest({operands[1], operands[2]});
      // Each atomic sum is rounded, in any order.
      double most = 1;
      for (const IterDomain* axis : operation.domain.root())
        most = std::max(most, extentOf(axis->extent()));
      const double magnitude = operands[1].magnitude + most * operands[2].magnitude;
      requireExact(operands);
      FW_CHECK(magnitude * roundoff(tensor->dtype()) <= 1, "the order of its sums would show");
      return {magnitude};
    }
    case Operation::Kind::Move: return widest(operands);
    case Operation::Kind::Gather: return operands[1];
    case Operation::Kind::Pointwise: return ofPointwise(operation, operands);
    case Operation::Kind::Reduce: break;
  }
  double count = 1;
  for (const IterDomain* axis : operation.domain.root()) {
    if (axis->isReduction()) count *= extentOf(axis->extent());
  }
  return ofReduction(operation, tensor, operands[0], count);
}

Accuracy AccuracyModel::of(const TensorView* tensor) {
  if (const auto found = known_.find(tensor); found != known_.end()) return found->second;
  Accuracy result = ofResult(tensor);
  const DataType type = tensor->dtype();
  const Operation::Kind kind = tensor->definition()->kind;
  if (builder_.selected().contains(tensor)) return known_[tensor] = result;
  const bool meets_non_finite =
      builder_.nonFiniteInputs().contains(tensor) ||
      std::ranges::any_of(tensor->definition()->operands, [&](const Operand& operand) {
        return operand.tensor != nullptr && of(operand.tensor).may_be_non_finite;
      });
  result.may_be_non_finite = meets_non_finite && isFloating(type);
  if (!isFloating(type)) {
    // Narrow integers wrap around, exactly.
    requireExact({result});
    const double limit = type == DataType::Bool ? 1 : std::ldexp(1, 8 * sizeOf(type));
    const bool may_be_any =
        type == DataType::UInt8 || (meets_non_finite && kind == Operation::Kind::Move);
    result.magnitude = may_be_any ? limit : std::min(result.magnitude, limit);
  } else if (sizeOf(type) == 1) {
    requireExact({result});
    FW_CHECK(kind == Operation::Kind::Move && result.magnitude <= kLargestFloat8,
             "only small values are cast to 8 bits");
    result.magnitude *= 1 + roundoff(type);
  } else {
    // A cast must round, so of an exact value it gives one result.
    const bool computes = kind == Operation::Kind::Pointwise || kind == Operation::Kind::Reduce;
    if (result.error > 0 || (computes && result.magnitude * roundoff(type) > 1)) {
      result.error += 2 * roundoff(type) * result.magnitude;
    }
  }
  FW_CHECK(result.magnitude <= (type == DataType::Half ? kLargestHalf : kLargestValue) &&
               result.error <= std::max(0.1, 2e-5 * result.magnitude),
           tensor->name(), " is too large or too blurred to judge");
  return known_[tensor] = result;
}

}  // namespace fusewright::fuzz
