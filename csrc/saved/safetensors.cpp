#include "saved/safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/arithmetic.h"
#include "base/error.h"
#include "saved/files.h"

namespace fusewright {
namespace {

// In the order of DataType.
constexpr std::array<std::string_view, kTypeTraits.size()> kSafetensorsTypes = {
    "BOOL", "U8",  "I8",  "I16",     "I32",     "I64",    "F16",
    "BF16", "F32", "F64", "F8_E4M3", "F8_E5M2", "F8_E8M0"};

Tensor viewOfEntry(const nlohmann::json& entry, const saved::MappedFile& file,
                   std::string_view data) {
  const auto name = entry.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(kSafetensorsTypes, name);
  FW_CHECK(type != kSafetensorsTypes.end(), "the type ", name, " is not supported");
  const auto dtype = static_cast<DataType>(type - kSafetensorsTypes.begin());
  const auto sizes = entry.at("shape").get<Shape>();
  const auto [begin, end] = entry.at("data_offsets").get<std::array<uint64_t, 2>>();
  const Tensor layout(nullptr, dtype, sizes, contiguousStrides(sizes));
  FW_CHECK(begin <= end && end <= data.size(), "a tensor lies past its end, so it is truncated");
  FW_CHECK(std::cmp_equal(end - begin, layout.spanBytes()), "the tensor ", layout, " has ",
           end - begin, " bytes");
  return {const_cast<char*>(data.data() + begin),
          dtype,
          sizes,
          layout.strides(),
          Tensor::kHost,
          file.owner};
}

}  // namespace

NamedTensors loadSafetensors(const std::string& path) {
  const saved::MappedFile file = saved::mapFile(path);
  try {
    uint64_t length = 0;
    FW_CHECK(file.bytes.size() >= sizeof(length), "it is too short");
    std::memcpy(&length, file.bytes.data(), sizeof(length));
    const std::string_view rest = file.bytes.substr(sizeof(length));
    FW_CHECK(length <= rest.size(), "its header is longer than the file");
    const nlohmann::json header = nlohmann::json::parse(rest.substr(0, length));
    NamedTensors tensors;
    for (const auto& [name, entry] : header.get_ref<const nlohmann::json::object_t&>()) {
      if (name != "__metadata__")
        tensors.emplace(name, viewOfEntry(entry, file, rest.substr(length)));
    }
    return tensors;
  } catch (const std::exception& error) {
    throw Error(str(path, " is not a valid safetensors file: ", error.what()));
  }
}

void saveSafetensors(const NamedTensors& tensors, const std::string& path) {
  nlohmann::json header = nlohmann::json::object();
  std::vector<std::string_view> pieces(2);
  int64_t offset = 0;
  // The widest come first, which aligns each to its elements.
  for (const int width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (sizeOf(tensor.dtype()) != width) continue;
      const Shape dense = contiguousStrides(tensor.sizes());
      for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
        FW_CHECK(tensor.numel() == 0 || tensor.sizes()[axis] == 1 ||
                     tensor.strides()[axis] == dense[axis],
                 "the weight ", name, " must be contiguous");
      }
      FW_CHECK(tensor.onHost(), "the weight ", name, " must be on the host; call toHost");
      header[name] = {{"dtype", kSafetensorsTypes.at(static_cast<size_t>(tensor.dtype()))},
                      {"shape", tensor.sizes()},
                      {"data_offsets", {offset, offset + tensor.spanBytes()}}};
      pieces.emplace_back(static_cast<const char*>(tensor.data()), tensor.spanBytes());
      offset += tensor.spanBytes();
    }
  }
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  text.resize(roundUp(std::ssize(text), 8), ' ');
  const uint64_t length = text.size();
  pieces[0] = {reinterpret_cast<const char*>(&length), sizeof(length)};
  pieces[1] = text;
  saved::writeAtomically(path, pieces);
}

}  // namespace fusewright
