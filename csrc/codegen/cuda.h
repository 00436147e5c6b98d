// Prints a lowered kernel as CUDA. It decides nothing.
#pragma once

#include <string>
#include <vector>

#include "kernel_ir/kernel.h"

namespace fusewright {

// What the launcher passes in one place of the parameter list.
struct CudaParameter {
  enum class Kind : uint8_t {
    Buffer,       // the address of global buffer number `id`
    Scalar,       // real or bool input number `id`, as a `dtype`
    Symbol,       // the value of the launch-time expression `symbol`, as a `dtype`
    GridBarrier,  // the address of a zeroed 32-bit word
    TensorMap,    // number `id` of the kernel's, encoded by the driver
    Fault,        // the address of a zeroed word, for 1 + the number of a Lookup's fault
  };

  Kind kind;
  size_t id = 0;
  DataType dtype = DataType::Int64;
  Expr symbol;
  std::string name;  // of a Symbol
};

struct CudaSource {
  // Needs no header, and must be compiled with --fmad=false.
  std::string text;
  // Stmt::position for each line of `text`, or -1.
  std::vector<int> line_positions;
  std::string entry;  // the function's name
  std::vector<CudaParameter> parameters;
};

CudaSource emitCuda(const kir::Kernel& kernel);

}  // namespace fusewright
