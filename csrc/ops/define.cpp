#include "ops/define.h"

#include <algorithm>

#include "base/error.h"

namespace fusewright {

TensorView* nonNull(TensorView* tensor, const char* operation) {
  FW_CHECK(tensor != nullptr, operation, ": a tensor is null");
  return tensor;
}

TensorView* defineMove(Fusion* fusion, std::string name, const std::vector<Expr>& sizes,
                       std::vector<Operand> operands, DataType dtype) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis].plainlyNonNegative()) continue;
    fusion->requireAtMost(0, sizes[axis],
                          str(name, ": the size of axis ", axis, " must not be negative"));
  }
  Operation move{.kind = Operation::Kind::Move,
                 .name = std::move(name),
                 .operands = std::move(operands),
                 .domain = Domain(fusion, sizes, {})};
  return fusion->define(std::move(move), {dtype})->outputs[0];
}

std::vector<bool> axisFlags(TensorView* tensor, const std::vector<int64_t>& axes,
                            const char* operation) {
  std::vector<bool> flags(nonNull(tensor, operation)->rank());
  const std::string what = str(operation, " of ", describe(tensor));
  for (const int64_t axis : axes) {
    const size_t position = wrapAxis(axis, tensor->rank(), what);
    FW_CHECK(!flags[position], what, ": axis ", position, " is named twice");
    flags[position] = true;
  }
  return flags;
}

DataType promoteTypes(DataType a, DataType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DataType::UInt8 && high == DataType::Int8) return DataType::Int16;
  if (low == DataType::Half && high == DataType::BFloat16) return DataType::Float;
  return high;
}

Expr rowMajorIndex(const std::vector<Expr>& coordinates, const std::vector<Expr>& sizes) {
  Expr index = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    index = index * sizes[axis] + coordinates[axis];
  return index;
}

}  // namespace fusewright
