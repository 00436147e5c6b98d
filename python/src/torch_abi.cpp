#include "torch_abi.h"

#include <dlfcn.h>

namespace fusewright::python {
namespace {

nb::object glue(const char* name) {
  static nb::handle module;  // kept for good, since an import on every call would be slow
  if (!module.is_valid()) module = nb::module_::import_("fusewright._torch").release();
  return module.attr(name);
}

TorchAbi loadAbi() {
  const auto path = nb::cast<std::string>(glue("core_library"));
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  FW_CHECK(library != nullptr, "PyTorch has not loaded ", path);
  const auto find = [&]<class Function>(Function*& function, const std::string& name) {
    function = reinterpret_cast<Function*>(dlsym(library, name.c_str()));
    FW_CHECK(function != nullptr, path, " has no function ", name);
  };
  const auto constant = [&](const std::string& name) {
    int32_t (*function)() = nullptr;
    find(function, name);
    return function();
  };
  TorchAbi abi{};
  find(abi.call_dispatcher, "aoti_torch_call_dispatcher");
  find(abi.new_list, "torch_new_list_reserve_size");
  find(abi.list_push_back, "torch_list_push_back");
  find(abi.new_string, "torch_new_string_handle");
  find(abi.from_blob, "aoti_torch_create_tensor_from_blob");
  find(abi.new_undefined, "aoti_torch_new_uninitialized_tensor");
  find(abi.new_handle, "aoti_torch_new_tensor_handle");
  find(abi.clone, "aoti_torch_clone");
  find(abi.delete_handle, "aoti_torch_delete_tensor_object");
  find(abi.is_defined, "aoti_torch_is_defined");
  find(abi.get_data, "aoti_torch_get_data_ptr");
  find(abi.get_rank, "aoti_torch_get_dim");
  find(abi.get_sizes, "aoti_torch_get_sizes");
  find(abi.get_strides, "aoti_torch_get_strides");
  find(abi.get_dtype, "aoti_torch_get_dtype");
  find(abi.get_device, "aoti_torch_get_device_index");
  abi.cpu = constant("aoti_torch_device_type_cpu");
  abi.cuda = constant("aoti_torch_device_type_cuda");
  // PyTorch 2.10 has no function for this number. Saved models hold it, so it never changes.
  constexpr int32_t kFloat8E8M0 = 44;
  for (const TypeTraits& each : kTypeTraits) {
    abi.dtypes.at(static_cast<size_t>(each.type)) =
        each.type == DataType::Float8_e8m0fnu
            ? kFloat8E8M0
            : constant(str("aoti_torch_dtype_", torchNameOf(each.type)));
  }
  library = dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return abi;
  find(abi.cudnn_attention, "aoti_torch_cuda__scaled_dot_product_cudnn_attention");
  find(abi.flash_attention, "aoti_torch_cuda__scaled_dot_product_flash_attention");
  return abi;
}

}  // namespace

// Not a guarded static: an import lets go of the GIL, and a second thread would wait holding it.
const TorchAbi& torchAbi() {
  static const TorchAbi* instance = nullptr;
  if (instance == nullptr) instance = new TorchAbi(loadAbi());
  return *instance;
}

void checkAbiStatus(int status) {
  FW_CHECK(status == 0, "a call of PyTorch's C interface failed, and PyTorch has logged why");
}

OwnedHandle handleOf(nb::handle object) {
  const TorchAbi& abi = torchAbi();
  if (object.is_none()) return OwnedHandle(askTorch<TorchAbi::Handle>(abi.new_undefined));
  return OwnedHandle(nb::cast<nb::capsule>(glue("handle_of")(object)).data());
}

nb::object objectOfHandle(TorchAbi::Handle handle) {
  const nb::capsule copy(askTorch<void*>(torchAbi().new_handle, handle));
  return glue("take_handles")(nb::make_tuple(copy))[0];
}

Tensor opaqueTensor(OwnedHandle handle, int device) {
  return {nullptr, DataType::UInt8, {0}, {1}, device, {handle.release(), DeleteHandle{true}}};
}

}  // namespace fusewright::python
