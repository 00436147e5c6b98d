#include "base/tensor.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <random>

#include "base/error.h"

namespace fusewright {
namespace {

constexpr std::align_val_t kAlignment{256};

}  // namespace

Shape contiguousStrides(const Shape& sizes) {
  Shape strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;) {
    FW_CHECK(!__builtin_mul_overflow(strides[axis], std::max<int64_t>(sizes[axis], 1),
                                     &strides[axis - 1]),
             "a tensor of sizes ", sizes, " is too large");
  }
  return strides;
}

Tensor::Tensor(void* data, DataType dtype, Shape sizes, Shape strides, int device,
               std::shared_ptr<void> owner)
    : data_(data),
      dtype_(dtype),
      sizes_(std::move(sizes)),
      strides_(std::move(strides)),
      device_(device),
      owner_(std::move(owner)) {
  FW_CHECK(sizes_.size() == strides_.size(), "sizes ", sizes_, " and strides ", strides_,
           " differ in rank");
  // Estimated in floating point, so that later integer arithmetic cannot overflow.
  double count = 1;
  double reach = 0;
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    FW_CHECK(sizes_[axis] >= 0 && strides_[axis] >= 0, "sizes ", sizes_, " and strides ", strides_,
             " must not be negative");
    count *= static_cast<double>(std::max<int64_t>(sizes_[axis], 1));
    reach += static_cast<double>(sizes_[axis]) * static_cast<double>(strides_[axis]);
  }
  FW_CHECK(count < 0x1p59 && reach < 0x1p59, "a tensor of sizes ", sizes_, " and strides ",
           strides_, " is too large");
}

Tensor Tensor::empty(const Shape& sizes, DataType dtype) {
  return emptyStrided(sizes, contiguousStrides(sizes), dtype);
}

Tensor Tensor::emptyStrided(const Shape& sizes, const Shape& strides, DataType dtype) {
  Tensor tensor(nullptr, dtype, sizes, strides);
  tensor.data_ = operator new(tensor.spanBytes(), kAlignment, std::nothrow);
  FW_CHECK(tensor.data_ != nullptr, "out of host memory: ", tensor, " needs ",
           formatBytes(tensor.spanBytes()));
  tensor.owner_ = {tensor.data_, [](void* data) { operator delete(data, kAlignment); }};
  return tensor;
}

Tensor Tensor::fromValues(const Shape& sizes, const std::vector<double>& values, DataType dtype) {
  Tensor tensor = empty(sizes, dtype);
  FW_CHECK(tensor.numel() == std::ssize(values), tensor, " has ", tensor.numel(),
           " elements, but got ", values.size(), " values");
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, values[i]);
  return tensor;
}

Tensor Tensor::random(const Shape& sizes, DataType dtype, std::optional<uint64_t> seed) {
  static std::atomic<uint64_t> next_seed = uint64_t{1} << 32;
  std::mt19937_64 engine(seed ? *seed : next_seed++);
  std::normal_distribution<double> real;
  const bool is_bool = dtype == DataType::Bool;
  std::uniform_int_distribution<int64_t> integer(is_bool || dtype == DataType::UInt8 ? 0 : -9,
                                                 is_bool ? 1 : 9);
  Tensor tensor = empty(sizes, dtype);
  auto* address = static_cast<std::byte*>(tensor.data_);
  for (int64_t left = tensor.numel(); left > 0; --left, address += sizeOf(dtype)) {
    storeNumber(address, dtype, isFloating(dtype) ? Number(real(engine)) : Number(integer(engine)));
  }
  return tensor;
}

int64_t Tensor::numel() const {
  int64_t count = 1;
  for (int64_t size : sizes_) count *= size;
  return count;
}

int64_t Tensor::spanBytes() const {
  if (numel() == 0) return 0;
  int64_t last = 0;
  for (size_t axis = 0; axis < sizes_.size(); ++axis) last += (sizes_[axis] - 1) * strides_[axis];
  return (last + 1) * sizeOf(dtype_);
}

Tensor Tensor::asStrided(Shape sizes, Shape strides, int64_t offset) const {
  Tensor view(data_, dtype_, std::move(sizes), std::move(strides), device_, owner_);
  if (view.numel() == 0) return view;
  FW_CHECK(offset >= 0 && offset <= (spanBytes() - view.spanBytes()) / sizeOf(dtype_),
           "a view of sizes ", view.sizes_, " and strides ", view.strides_, " at offset ", offset,
           " reaches outside ", *this);
  view.data_ = static_cast<std::byte*>(data_) + offset * sizeOf(dtype_);
  return view;
}

std::byte* Tensor::addressOf(int64_t position) const {
  FW_CHECK(onHost(), *this, " is on a GPU; copy it with toHost before reading its elements");
  FW_CHECK(position >= 0 && position < numel(), "position ", position, " is outside ", *this);
  int64_t offset = 0;
  for (size_t axis = sizes_.size(); axis-- > 0; position /= sizes_[axis]) {
    offset += position % sizes_[axis] * strides_[axis];
  }
  return static_cast<std::byte*>(data_) + offset * sizeOf(dtype_);
}

Number Tensor::get(int64_t position) const { return loadNumber(addressOf(position), dtype_); }

void Tensor::set(int64_t position, const Number& value) const {
  storeNumber(addressOf(position), dtype_, value);
}

std::vector<double> Tensor::values() const {
  std::vector<double> result(numel());
  for (int64_t i = 0; i < std::ssize(result); ++i) result[i] = toDouble(get(i));
  return result;
}

int64_t commonBytes(const Tensor& a, const Tensor& b) {
  const auto first = reinterpret_cast<intptr_t>(a.data());
  const auto second = reinterpret_cast<intptr_t>(b.data());
  const int64_t bytes =
      std::min(first + a.spanBytes(), second + b.spanBytes()) - std::max(first, second);
  return a.device() == b.device() ? std::max<int64_t>(bytes, 0) : 0;
}

std::string toString(const Tensor& tensor) { return str(tensor.dtype(), tensor.sizes()); }

}  // namespace fusewright
