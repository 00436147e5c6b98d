#include "runtime/tensor_map.h"

#include <bit>

namespace fusewright::runtime {

TensorMapEncoder::TensorMapEncoder(const kir::Kernel& kernel, const kir::TensorMap& map,
                                   const Bindings& bindings) {
  // Only the width of an element matters to a copy.
  constexpr std::array kTypes = {CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                 CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  const kir::Buffer& buffer = kernel.buffers[map.buffer];
  const auto element = static_cast<unsigned>(sizeOf(buffer.dtype));
  const auto valueOf = [&](const Expr& expr) {
    return static_cast<cuuint64_t>(evaluate(expr, bindings));
  };
  input_ = buffer.input.value_or(0);
  type_ = kTypes.at(std::countr_zero(element));
  swizzle_ = map.swizzle == 0    ? CU_TENSOR_MAP_SWIZZLE_NONE
             : map.swizzle == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                 : CU_TENSOR_MAP_SWIZZLE_128B;
  sizes_ = {valueOf(map.width), valueOf(map.height), valueOf(buffer.bytes()) / kMaxVectorBytes + 1};
  strides_ = {valueOf(map.row_stride) * element, kMaxVectorBytes};
  box_ = {static_cast<cuuint32_t>(map.box_width), static_cast<cuuint32_t>(map.box_height), 1};
}

CUtensorMap TensorMapEncoder::encode(std::span<const Argument* const> inputs) const {
  constexpr std::array<cuuint32_t, 3> kSteps = {1, 1, 1};
  CUtensorMap map{};
  FW_CUDA(cuTensorMapEncodeTiled, &map, type_, sizes_.size(), inputs[input_]->tensor().data(),
          sizes_.data(), strides_.data(), box_.data(), kSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
          swizzle_, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

}  // namespace fusewright::runtime
