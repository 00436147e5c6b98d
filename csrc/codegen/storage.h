// How each buffer is declared, read and written in CUDA.
#pragma once

#include <string>
#include <vector>

#include "codegen/index_printer.h"
#include "kernel_ir/kernel.h"

namespace fusewright::codegen {

class Storage {
 public:
  Storage(const kir::Kernel& kernel, Writer& writer, IndexPrinter& indices);

  // A global buffer's entry in the parameter list.
  std::string parameter(kir::BufferId id);
  // Writes the arena and the buffers in it.
  void declareShared();
  // Writes a register array's declaration, unless one is in scope.
  void declareRegisters(kir::BufferId id);
  void enterScope() { scope_starts_.push_back(declared_.size()); }
  void leaveScope();

  // An access of several elements gives or takes a Vector.
  Code read(const kir::Access& access);
  void write(const kir::Access& access, const Code& value);
  void copyAsync(const kir::Access& to, const kir::Access& from);

 private:
  enum class Form : uint8_t {
    Array,   // registers of one type, accessed singly
    Packed,  // other registers
    Shared,
    Input,  // global memory that nothing writes during the launch
    Global,
  };

  std::string subscript(const kir::Access& access);
  // Whether it was not yet in scope.
  bool introduce(const std::string& name);

  const kir::Kernel& kernel_;
  Writer& writer_;
  IndexPrinter& indices_;
  std::vector<Form> forms_;
  // Of a host in registers, over itself and its guests.
  std::vector<int64_t> register_bytes_;
  std::vector<bool> shares_words_;
  std::vector<std::string> declared_;
  std::vector<size_t> scope_starts_;
};

}  // namespace fusewright::codegen
