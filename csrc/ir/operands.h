// The tensors that an operation reads and writes.
#pragma once

#include <ranges>

#include "ir/tensor_view.h"

namespace fusewright {

// One for each operand that is no scalar, in order.
inline auto tensorsReadBy(const Operation& operation) {
  return operation.operands | std::views::transform(&Operand::tensor) |
         std::views::filter([](const TensorView* tensor) { return tensor != nullptr; });
}

inline bool changesInput(const Operation& operation) {
  return operation.scatters() && memoryOwnerOf(operation.outputs[0])->isFusionInput();
}

}  // namespace fusewright
