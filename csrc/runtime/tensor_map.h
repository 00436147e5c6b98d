// Has the driver describe an input to the copy engine.
#pragma once

#include <array>
#include <span>

#include "kernel_ir/kernel.h"
#include "runtime/driver.h"

namespace fusewright::runtime {

// All but the address is worked out once.
class TensorMapEncoder {
 public:
  TensorMapEncoder(const kir::Kernel& kernel, const kir::TensorMap& map, const Bindings& bindings);

  CUtensorMap encode(std::span<const Argument* const> inputs) const;

 private:
  size_t input_;
  CUtensorMapDataType type_;
  CUtensorMapSwizzle swizzle_;
  std::array<cuuint64_t, 3> sizes_;
  std::array<cuuint64_t, 2> strides_;  // in bytes
  std::array<cuuint32_t, 3> box_;
};

}  // namespace fusewright::runtime
