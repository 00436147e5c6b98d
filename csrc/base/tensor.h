// The data that a fusion runs on: strided views of host or GPU memory, and plain numbers.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "base/data_type.h"

namespace fusewright {

using Shape = std::vector<int64_t>;

Shape contiguousStrides(const Shape& sizes);

// A strided view. Copies share the memory. Strides count elements and are never negative.
class Tensor {
 public:
  static constexpr int kHost = -1;

  // Views memory that `owner` keeps alive, or that the caller does if there is no owner. `device`
  // is a CUDA ordinal or kHost.
  Tensor(void* data, DataType dtype, Shape sizes, Shape strides, int device = kHost,
         std::shared_ptr<void> owner = nullptr);

  // Host tensors, aligned as GPU allocations are.
  static Tensor empty(const Shape& sizes, DataType dtype = DataType::Float);
  static Tensor emptyStrided(const Shape& sizes, const Shape& strides, DataType dtype);
  static Tensor fromValues(const Shape& sizes, const std::vector<double>& values,
                           DataType dtype = DataType::Float);
  // Reals are standard normal and integers lie within [-9, 9]. Without a seed, each call draws the
  // next of a fixed sequence of seeds.
  static Tensor random(const Shape& sizes, DataType dtype = DataType::Float,
                       std::optional<uint64_t> seed = std::nullopt);

  void* data() const { return data_; }
  DataType dtype() const { return dtype_; }
  const Shape& sizes() const { return sizes_; }
  const Shape& strides() const { return strides_; }
  int device() const { return device_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  bool onHost() const { return device_ == kHost; }
  int64_t rank() const { return std::ssize(sizes_); }
  int64_t numel() const;
  // From the first byte to just past the last that the view touches.
  int64_t spanBytes() const;

  // Another view of this memory, starting `offset` elements on. It must stay within this span.
  Tensor asStrided(Shape sizes, Shape strides, int64_t offset = 0) const;

  // Host tensors only. `position` counts elements in row-major order, whatever the strides.
  Number get(int64_t position) const;
  void set(int64_t position, const Number& value) const;
  std::vector<double> values() const;

 private:
  std::byte* addressOf(int64_t position) const;

  void* data_;
  DataType dtype_;
  Shape sizes_;
  Shape strides_;
  int device_;
  std::shared_ptr<void> owner_;
};

// How many bytes lie within the spans of both; 0 on different devices.
int64_t commonBytes(const Tensor& a, const Tensor& b);

// "float[3, 4]"
std::string toString(const Tensor& tensor);

// One input of a fusion.
class Argument {
 public:
  Argument(Tensor tensor) : value_(std::move(tensor)) {}
  Argument(Number number) : value_(number) {}
  Argument(bool flag) : value_(Number(flag)) {}
  Argument(int integer) : value_(Number(int64_t{integer})) {}
  Argument(int64_t integer) : value_(Number(integer)) {}
  Argument(double real) : value_(Number(real)) {}

  bool isTensor() const { return std::holds_alternative<Tensor>(value_); }
  const Tensor& tensor() const { return std::get<Tensor>(value_); }
  const Number& number() const { return std::get<Number>(value_); }

 private:
  std::variant<Tensor, Number> value_;
};

using Arguments = std::vector<Argument>;

}  // namespace fusewright
