#include "runtime/allocation.h"

#include "base/error.h"
#include "runtime/device_memory.h"

namespace fusewright::runtime {

Tensor allocateLike(const Tensor& layout, const RunOptions& options) {
  if (options.allocator) {
    Tensor tensor = options.allocator(layout);
    if (!isLaidOutAs(tensor, layout)) refuseLayout("the allocator's tensor", tensor, layout);
    return tensor;
  }
  if (layout.onHost())
    return Tensor::emptyStrided(layout.sizes(), layout.strides(), layout.dtype());
  std::shared_ptr<void> memory =
      allocate({gpuAt(layout.device()), options.stream}, layout.spanBytes());
  void* data = memory.get();
  return {
      data, layout.dtype(), layout.sizes(), layout.strides(), layout.device(), std::move(memory)};
}

bool isLaidOutAs(const Tensor& tensor, const Tensor& layout) {
  if (tensor.dtype() != layout.dtype() || tensor.device() != layout.device() ||
      tensor.sizes() != layout.sizes()) {
    return false;
  }
  if (tensor.numel() == 0) return true;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.sizes()[axis] > 1 && tensor.strides()[axis] != layout.strides()[axis]) return false;
  }
  return tensor.data() != nullptr && deviceAddress(tensor.data()) % kMaxVectorBytes == 0;
}

void refuseLayout(const std::string& what, const Tensor& tensor, const Tensor& layout) {
  throw Error(str(what, " must be ", layout, " with strides ", layout.strides(), " on ",
                  placeName(layout.device()), ", aligned to 16 bytes, but is ", tensor,
                  " with strides ", tensor.strides(), " on ", placeName(tensor.device()),
                  deviceAddress(tensor.data()) % kMaxVectorBytes == 0 ? "" : ", misaligned"));
}

std::string placeName(int device) {
  return device == Tensor::kHost ? "the host" : str("GPU ", device);
}

}  // namespace fusewright::runtime
