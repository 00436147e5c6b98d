#include "codegen/storage.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/error.h"
#include "codegen/comments.h"

namespace fusewright::codegen {

Storage::Storage(const kir::Kernel& kernel, Writer& writer, IndexPrinter& indices)
    : kernel_(kernel),
      writer_(writer),
      indices_(indices),
      register_bytes_(kernel.buffers.size()),
      shares_words_(kernel.buffers.size()) {
  std::vector<bool> packed(kernel.buffers.size());
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    for (const kir::Effect& effect : kir::effectsOf(stmt)) {
      if (effect.access.width > 1) packed[kernel.hostOf(effect.access.buffer)] = true;
    }
  });
  for (kir::BufferId id = 0; id < kernel.buffers.size(); ++id) {
    const kir::Buffer& buffer = kernel.buffers[id];
    if (buffer.memory != MemoryType::Local) continue;
    const kir::BufferId host = kernel.hostOf(id);
    const std::optional<int64_t> bytes = buffer.bytes().asConstant();
    if (!bytes) FW_BUG(buffer.name, " is in registers, but its size is not constant");
    register_bytes_[host] = std::max({register_bytes_[host], *bytes, int64_t{1}});
    if (buffer.dtype != kernel.buffers[host].dtype) packed[host] = true;
    if (sizeOf(buffer.dtype) < 4) shares_words_[host] = true;
  }
  for (kir::BufferId id = 0; id < kernel.buffers.size(); ++id) {
    const kir::Buffer& buffer = kernel.buffers[id];
    if (buffer.memory == MemoryType::Local) {
      forms_.push_back(packed[kernel.hostOf(id)] ? Form::Packed : Form::Array);
    } else if (buffer.memory == MemoryType::Shared) {
      forms_.push_back(Form::Shared);
    } else {
      // The CUDA compiler would move a load of constant memory across AwaitPredecessor.
      forms_.push_back(kernel.isReadOnly(id) && !kernel.starts_early ? Form::Input : Form::Global);
    }
  }
}

// Written buffers are not __restrict__: that would let accesses move across barriers.
std::string Storage::parameter(kir::BufferId id) {
  const kir::Buffer& buffer = kernel_.buffers[id];
  const std::string type = writer_.prelude.typeName(buffer.dtype);
  return forms_[id] == Form::Input ? str("const ", type, "* __restrict__ ", buffer.name)
                                   : str(type, "* ", buffer.name);
}

void Storage::declareShared() {
  if (std::ranges::find(forms_, Form::Shared) == forms_.end()) return;
  int64_t alignment = kMaxVectorBytes;
  for (const kir::Buffer& buffer : kernel_.buffers) {
    alignment = std::max<int64_t>(alignment, buffer.alignment);
  }
  writer_.prelude.use(Helper::Shared);
  writer_.line(str("extern __shared__ __align__(", alignment, ") unsigned char arena_bytes[];"));
  writer_.line("const unsigned arena = __cvta_generic_to_shared(arena_bytes);");
  for (const kir::Buffer& buffer : kernel_.buffers) {
    if (buffer.memory != MemoryType::Shared) continue;
    // A buffer with no place is one that nothing accesses; if something does, compilation fails.
    if (!buffer.offset) continue;
    const Code offset = indices_.print(*buffer.offset);
    writer_.line(str("const Shared<", writer_.prelude.typeName(buffer.dtype),
                     buffer.swizzle > 0 ? str(", ", buffer.swizzle) : "", "> ", buffer.name,
                     "{arena + ",
                     buffer.offset->asConstant() ? offset.text : str("unsigned(", offset.text, ")"),
                     "};", labelComment(buffer)));
  }
}

bool Storage::introduce(const std::string& name) {
  if (std::ranges::find(declared_, name) != declared_.end()) return false;
  declared_.push_back(name);
  return true;
}

void Storage::leaveScope() {
  declared_.resize(scope_starts_.back());
  scope_starts_.pop_back();
}

void Storage::declareRegisters(kir::BufferId id) {
  const kir::Buffer& buffer = kernel_.buffers[id];
  const kir::BufferId host_id = kernel_.hostOf(id);
  const kir::Buffer& host = kernel_.buffers[host_id];
  const std::string type = writer_.prelude.typeName(buffer.dtype);
  if (forms_[id] == Form::Array) {
    if (introduce(host.name)) {
      writer_.line(str(type, " ", host.name, "[",
                       ceilDiv(register_bytes_[host_id], sizeOf(host.dtype)), "];",
                       labelComment(host)));
    }
    if (introduce(buffer.name)) {
      writer_.line(str("auto& ", buffer.name, " = ", host.name, ";", labelComment(buffer)));
    }
    return;
  }
  writer_.prelude.use(Helper::Packed);
  const std::string words = host.name + "_words";
  if (introduce(words)) {
    // Writing part of a word reads the rest, which must then be defined.
    writer_.line(str("unsigned ", words, "[", ceilDiv(register_bytes_[host_id], 4), "]",
                     shares_words_[host_id] ? " = {};" : ";"));
  }
  if (introduce(buffer.name)) {
    writer_.line(
        str("const Packed<", type, "> ", buffer.name, "{", words, "};", labelComment(buffer)));
  }
}

std::string Storage::subscript(const kir::Access& access) {
  const kir::Buffer& buffer = kernel_.buffers[access.buffer];
  const unsigned bytes = access.width * sizeOf(buffer.dtype);
  FW_ASSERT(std::has_single_bit(bytes) &&
                (buffer.memory == MemoryType::Local || bytes <= kMaxVectorBytes),
            "no instruction moves ", bytes, " bytes of ", buffer.name);
  return indices_.print(access.index).text;
}

Code Storage::read(const kir::Access& access) {
  const std::string& name = kernel_.buffers[access.buffer].name;
  const std::string index = subscript(access);
  const Form form = forms_[access.buffer];
  if (access.width == 1) return {str(name, "[", index, "]")};
  if (form == Form::Packed || form == Form::Shared) {
    return {str(name, ".get<", access.width, ">(", index, ")")};
  }
  if (access.is_unaligned) {
    writer_.prelude.use(Helper::LoadUnaligned);
    return {str("loadUnaligned<", access.width, ">(&", name, "[", index, "])")};
  }
  writer_.prelude.use(form == Form::Input ? Helper::LoadInput : Helper::LoadGlobal);
  return {str(form == Form::Input ? "loadInput<" : "loadGlobal<", access.width, ">(&", name, "[",
              index, "])")};
}

void Storage::copyAsync(const kir::Access& to, const kir::Access& from) {
  writer_.prelude.use(Helper::CopyAsync);
  const std::string target = subscript(to);
  const std::string source = subscript(from);
  writer_.line(str("copyAsync<", to.width, ">(", kernel_.buffers[to.buffer].name, ", ", target,
                   ", &", kernel_.buffers[from.buffer].name, "[", source, "]);"));
}

void Storage::write(const kir::Access& access, const Code& value) {
  const std::string& name = kernel_.buffers[access.buffer].name;
  const std::string index = subscript(access);
  const Form form = forms_[access.buffer];
  FW_ASSERT(form != Form::Input, "the kernel writes its input ", name);
  if (access.block) {
    writer_.prelude.use(Helper::StoreToBlock);
    const std::string block = indices_.print(*access.block).text;
    writer_.line(str("storeToBlock(", name, ", ", index, ", ", block, ", ", value.text, ");"));
  } else if (form == Form::Packed || form == Form::Shared) {
    writer_.line(str(name, ".set(", index, ", ", value.text, ");"));
  } else if (access.width == 1) {
    writer_.line(str(name, "[", index, "] = ", value.text, ";"));
  } else {
    writer_.prelude.use(Helper::StoreGlobal);
    writer_.line(str("storeGlobal(&", name, "[", index, "], ", value.text, ");"));
  }
}

}  // namespace fusewright::codegen
