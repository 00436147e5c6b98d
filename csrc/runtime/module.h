// CUDA text, compiled and loaded on one GPU.
#pragma once

#include "codegen/cuda.h"
#include "runtime/driver.h"

namespace fusewright::runtime {

class Module {
 public:
  // `max_registers` is as for compileCuda.
  Module(const CudaSource& source, const Gpu& gpu, int64_t max_registers);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  CUfunction function() const { return function_; }
  // The largest block that its registers allow.
  int64_t maxThreads() const { return max_threads_; }
  int64_t residentBlocks(int64_t threads, int64_t shared_bytes) const;

 private:
  const Gpu& gpu_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  int max_threads_ = 0;
};

}  // namespace fusewright::runtime
