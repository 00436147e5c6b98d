#include "torch_tensors.h"

#include <nanobind/ndarray.h>

#include <bit>

#include "base/arithmetic.h"
#include "runtime/allocation.h"
#include "torch_abi.h"

namespace fusewright::python {
namespace {

using DlTensor = nb::dlpack::dltensor;

// DLPack's table of C functions, version 1. Each gives 0, or else sets a Python error.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  void* older_table;
  std::array<void*, 3> owning_conversions;
  int (*view)(void* object, DlTensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** out);
};

// What fusewright/_torch.py gathers.
struct Torch {
  nb::object glue = nb::module_::import_("fusewright._torch");
  nb::object tensor_type = glue.attr("Tensor");
  nb::object is_negated = tensor_type.attr("is_neg");
  nb::object empty_on_host = glue.attr("empty_on_host");
  nb::object empty_on_gpu = glue.attr("empty_on_gpu");
  nb::object fixed_ordinal_of = glue.attr("fixed_ordinal_of");
  nb::object exchange_device = glue.attr("exchange_device");
  nb::object restore_device = glue.attr("restore_device");
  std::vector<nb::object> dtypes;
  const ExchangeApi* api = nullptr;

  Torch() {
    const nb::object table = glue.attr("exchange_api");
    api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
    if (api == nullptr) throw nb::python_error();
    FW_CHECK(api->major_version == 1, "this PyTorch speaks DLPack ", api->major_version, ", not 1");
    const nb::object module = nb::module_::import_("torch");
    for (const TypeTraits& each : kTypeTraits)
      dtypes.emplace_back(module.attr(torchNameOf(each.type)));
    torchAbi();  // while the GIL is held
  }
};

// Not a guarded static: an import lets go of the GIL, and a second thread would wait holding it.
const Torch& torch() {
  static const Torch* instance = nullptr;
  if (instance == nullptr) instance = new Torch;
  return *instance;
}

struct DropReference {
  void operator()(void* object) const {
    if (const nb::gil_scoped_acquire gil; gil.is_valid()) Py_DECREF(static_cast<PyObject*>(object));
  }
};

bool isTensor(nb::handle object) {
  return PyObject_TypeCheck(object.ptr(),
                            reinterpret_cast<PyTypeObject*>(torch().tensor_type.ptr()));
}

DlTensor viewOf(nb::handle object) {
  DlTensor view;
  if (torch().api->view(object.ptr(), &view) != 0) throw nb::python_error();
  return view;
}

std::optional<DataType> typeOf(const nb::dlpack::dtype& dtype) {
  using enum nb::dlpack::dtype_code;
  const auto is = [&](nb::dlpack::dtype_code code, int bits) {
    return dtype.code == static_cast<uint8_t>(code) && dtype.bits == bits && dtype.lanes == 1;
  };
  if (is(Bfloat, 16)) return DataType::BFloat16;
  if (is(Float, 32)) return DataType::Float;
  if (is(Float, 16)) return DataType::Half;
  if (is(Float, 64)) return DataType::Double;
  if (is(Int, 64)) return DataType::Int64;
  if (is(Int, 32)) return DataType::Int32;
  if (is(Int, 16)) return DataType::Int16;
  if (is(Int, 8)) return DataType::Int8;
  if (is(UInt, 8)) return DataType::UInt8;
  if (is(Bool, 8)) return DataType::Bool;
  if (is(Float8_E4M3FN, 8)) return DataType::Float8_e4m3fn;
  if (is(Float8_E5M2, 8)) return DataType::Float8_e5m2;
  if (is(Float8_E8M0FNU, 8)) return DataType::Float8_e8m0fnu;
  return std::nullopt;
}

std::string textOf(nb::handle object, const char* attribute) {
  return nb::str(nb::handle(nb::getattr(object, attribute))).c_str();
}

[[noreturn]] void refuseType(nb::handle object, const char* what, size_t number) {
  throw Error(str(what, " ", number, " is of type ", textOf(object, "dtype"),
                  ", which Fusewright does not compute with"));
}

// Throws if it is of a kind that has no elements at plain addresses.
void checkKind(nb::handle object, const char* what, size_t number) {
  const nb::object problem = torch().glue.attr("why_unreadable")(object);
  FW_CHECK(problem.is_none(), what, " ", number, " ", nb::cast<std::string>(problem));
}

Tensor adopt(nb::object object, const char* what, size_t number,
             Copies copies = Copies::OfNegatedViews) {
  DlTensor view;
  try {
    view = viewOf(object);
  } catch (const nb::python_error&) {
    checkKind(object, what, number);
    if (!dataTypeFrom(object.attr("dtype"))) refuseType(object, what, number);
    throw;
  }
  const std::optional<DataType> dtype = typeOf(view.dtype);
  if (!dtype) refuseType(object, what, number);
  const int place = view.device.device_type;
  const bool on_gpu = place == nb::device::cuda::value;
  FW_CHECK(on_gpu || place == nb::device::cpu::value || place == nb::device::cuda_host::value, what,
           " ", number, " is on ", textOf(object, "device"), ", not on a CUDA GPU or the CPU");
  Shape sizes(view.shape, view.shape + view.ndim);
  Shape strides = view.strides != nullptr ? Shape(view.strides, view.strides + view.ndim)
                                          : contiguousStrides(sizes);
  const nb::handle kept = object;
  Tensor tensor(static_cast<std::byte*>(view.data) + view.byte_offset, *dtype, std::move(sizes),
                std::move(strides), on_gpu ? view.device.device_id : Tensor::kHost,
                {object.release().ptr(), DropReference{}});
  const bool has_memory = view.data != nullptr || tensor.numel() == 0;
  const bool is_aligned = std::bit_cast<intptr_t>(tensor.data()) % sizeOf(*dtype) == 0;
  if (has_memory && is_aligned) return tensor;
  if (copies == Copies::WhereNeeded && (has_memory || kept.attr("_is_zerotensor")().is(Py_True)))
    return adopt(torch().glue.attr("readable_copy")(kept), what, number);
  FW_CHECK(has_memory, what, " ", number,
           " has no memory of its own: it is fake, or a wrapper, or its storage was freed");
  return tensor;
}

nb::object tupleOf(const Shape& values) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(values)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (Py_ssize_t i = 0; i < std::ssize(values); ++i) {
    PyTuple_SetItem(tuple.ptr(), i, nb::int_(values[i]).release().ptr());
  }
  return tuple;
}

Number numberArgument(nb::handle object, size_t position) {
  if (const std::optional<Number> number = numberFrom(object)) return *number;
  throw nb::type_error(str("argument ", position,
                           " must be a torch.Tensor, a bool, a float or an int of 64 bits, but is "
                           "of type ",
                           nb::inst_name(object).c_str())
                           .c_str());
}

}  // namespace

Tensor tensorFrom(nb::handle object, const char* what, size_t number, Copies copies) {
  if (!isTensor(object)) {
    if (nb::isinstance<Opaque>(object)) return nb::cast<const Opaque&>(object).tensor;
    throw nb::type_error(str(what, " ", number, " must be a torch.Tensor, but is of type ",
                             nb::inst_name(object).c_str())
                             .c_str());
  }
  // DLPack would drop the flag, and with it the sign.
  const bool is_negated = torch().is_negated(object).is(Py_True);
  return adopt(is_negated ? object.attr("resolve_neg")() : nb::borrow(object), what, number,
               copies);
}

nb::object objectOf(const Tensor& tensor) {
  nb::object object;
  if (const auto* deleter = std::get_deleter<DeleteHandle>(tensor.owner())) {
    object = objectOfHandle(tensor.owner().get());
    if (deleter->is_opaque) return object;
  } else {
    FW_ASSERT(std::get_deleter<DropReference>(tensor.owner()) != nullptr);
    object = nb::borrow(static_cast<PyObject*>(tensor.owner().get()));
  }
  const DlTensor view = viewOf(object);
  bool is_same = view.ndim == tensor.rank();
  for (int axis = 0; is_same && axis < view.ndim; ++axis) {
    is_same = view.shape[axis] == tensor.sizes()[axis] &&
              (view.shape[axis] == 1 || view.strides[axis] == tensor.strides()[axis]);
  }
  if (is_same) return object;
  // Detached, since autograd restricts what may be done to a view.
  return object.attr("as_strided")(tupleOf(tensor.sizes()), tupleOf(tensor.strides()))
      .attr("detach")();
}

Tensor allocateInTorch(const Tensor& layout) {
  const Torch& library = torch();
  const nb::handle empty = layout.onHost() ? library.empty_on_host : library.empty_on_gpu;
  return adopt(empty(tupleOf(layout.sizes()), tupleOf(layout.strides()),
                     library.dtypes[static_cast<size_t>(layout.dtype())]),
               "allocation", 0);
}

Tensor inLayout(Tensor tensor, const Tensor& declared, int device) {
  const Tensor layout(nullptr, declared.dtype(), declared.sizes(), declared.strides(), device);
  if (runtime::isLaidOutAs(tensor, layout) || tensor.dtype() != layout.dtype() ||
      tensor.sizes() != layout.sizes() || tensor.device() != device) {
    return tensor;
  }
  const nb::gil_scoped_acquire gil;
  Tensor copy = allocateInTorch(layout);
  torch().glue.attr("copy_elements")(objectOf(copy), objectOf(tensor));
  return copy;
}

Arguments argumentsFrom(nb::handle objects, Copies copies) {
  Arguments arguments;
  const auto count = static_cast<Py_ssize_t>(nb::len(objects));
  arguments.reserve(count);
  // By position, since an iterator is one more object to make.
  for (Py_ssize_t i = 0; i < count; ++i) {
    const nb::object object = objects[i];
    if (isTensor(object) || nb::isinstance<Opaque>(object)) {
      arguments.emplace_back(tensorFrom(object, "argument", arguments.size(), copies));
    } else {
      arguments.emplace_back(numberArgument(object, arguments.size()));
    }
  }
  return arguments;
}

Arguments standInsFor(nb::handle objects) {
  Arguments arguments;
  int64_t next_address = kMaxVectorBytes;
  for (const nb::handle object : objects) {
    if (nb::isinstance<Opaque>(object)) {
      arguments.emplace_back(Tensor(nullptr, DataType::UInt8, {0}, {1}));
      continue;
    }
    if (!isTensor(object)) {
      arguments.emplace_back(numberArgument(object, arguments.size()));
      continue;
    }
    const std::optional<AnyDataType> dtype = dataTypeFrom(object.attr("dtype"));
    if (!dtype) refuseType(object, "argument", arguments.size());
    const auto [sizes, strides, offset] =
        nb::cast<std::tuple<Shape, Shape, int64_t>>(torch().glue.attr("layout_of")(object));
    const int64_t shift = offset % kMaxVectorBytes * sizeOf(*dtype) % kMaxVectorBytes;
    const Tensor tensor(std::bit_cast<void*>(next_address + shift), *dtype, sizes, strides);
    next_address += roundUp(shift + tensor.spanBytes(), kMaxVectorBytes);
    FW_CHECK(next_address < int64_t{1} << 59, "the arguments are too large");
    arguments.emplace_back(tensor);
  }
  return arguments;
}

int ordinalOf(nb::handle device) {
  const nb::object ordinal = torch().fixed_ordinal_of(device);
  return nb::cast<int>(ordinal.is_none() ? torch().glue.attr("current_device")() : ordinal);
}

TorchDeviceScope::TorchDeviceScope(int ordinal)
    : ordinal_(ordinal), previous_(nb::cast<int>(torch().exchange_device(ordinal))) {}

TorchDeviceScope::~TorchDeviceScope() {
  if (previous_ == ordinal_) return;
  try {
    torch().restore_device(previous_);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("restoring the current CUDA device");
  }
}

Stream TorchDeviceScope::currentStream() const {
  void* stream = nullptr;
  if (torch().api->current_stream(nb::device::cuda::value, ordinal_, &stream) != 0) {
    throw nb::python_error();
  }
  return static_cast<Stream>(stream);
}

}  // namespace fusewright::python
