// PyTorch's stable C interface. It is found at run time, so the module is not linked to PyTorch.
#pragma once

#include <array>
#include <memory>

#include "casters.h"

namespace fusewright::python {

// None of the functions needs the GIL. Each gives 0, or else logs why it failed.
struct TorchAbi {
  using Word = uint64_t;  // one argument or result of an operator
  using Handle = void*;   // owns a reference to a tensor

  int (*call_dispatcher)(const char* name, const char* overload, Word* stack);
  int (*new_list)(size_t capacity, void** list);
  int (*list_push_back)(void* list, Word item);
  int (*new_string)(const char* data, size_t length, void** string);
  int (*from_blob)(void* data, int64_t rank, const int64_t* sizes, const int64_t* strides,
                   int64_t offset, int32_t dtype, int32_t device_type, int32_t device, Handle* out);
  int (*new_undefined)(Handle* out);
  int (*new_handle)(Handle tensor, Handle* out);
  int (*clone)(Handle tensor, Handle* out);
  int (*delete_handle)(Handle tensor);
  int (*is_defined)(Handle tensor, bool* out);
  int (*get_data)(Handle tensor, void** out);
  int (*get_rank)(Handle tensor, int64_t* out);
  int (*get_sizes)(Handle tensor, int64_t** out);
  int (*get_strides)(Handle tensor, int64_t** out);
  int (*get_dtype)(Handle tensor, int32_t* out);
  int (*get_device)(Handle tensor, int32_t* out);
  // Null in a PyTorch without CUDA.
  int (*cudnn_attention)(Word query, Word key, Word value, Word bias, int32_t gives_log_sum,
                         double dropout, int32_t is_causal, int32_t gives_mask, Word scale, Word*,
                         Word*, Word*, Word*, Word*, Word*, Word*, Word*, Word*);
  int (*flash_attention)(Word query, Word key, Word value, double dropout, int32_t is_causal,
                         int32_t gives_mask, Word scale, Word*, Word*, Word*, Word*, Word*, Word*,
                         Word*, Word*, Word*);
  int32_t cpu;
  int32_t cuda;
  std::array<int32_t, kTypeTraits.size()> dtypes;
};

// The first call needs the GIL.
const TorchAbi& torchAbi();

void checkAbiStatus(int status);

// Calls one of the functions that give their result through their last parameter.
template <class Result, class... Parameters, class... Given>
Result askTorch(int (*function)(Parameters...), Given... arguments) {
  Result result{};
  checkAbiStatus(function(arguments..., &result));
  return result;
}

struct DeleteHandle {
  // The tensor that has it as its owner is an empty one, which stands for any of PyTorch's.
  bool is_opaque = false;

  void operator()(TorchAbi::Handle handle) const { torchAbi().delete_handle(handle); }
};
using OwnedHandle = std::unique_ptr<void, DeleteHandle>;

// These two need the GIL. None stands for an undefined tensor.
OwnedHandle handleOf(nb::handle object);
nb::object objectOfHandle(TorchAbi::Handle handle);

// What a plan holds for a LibraryArgument::Handle.
Tensor opaqueTensor(OwnedHandle handle, int device);

}  // namespace fusewright::python
