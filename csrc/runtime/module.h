// CUDA text, compiled and loaded on one GPU.
#pragma once

#include "codegen/cuda.h"
#include "runtime/driver.h"

namespace fusewright::runtime {

class Module {
 public:
  // `max_registers` is as for compileCuda. Equal texts share a module, which is never unloaded: a
  // CUDA graph may still launch it, and waiting for its launches would spoil a capture.
  static const Module& get(const CudaSource& source, const Gpu& gpu, int64_t max_registers);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  const Gpu& gpu() const { return gpu_; }
  CUfunction function() const { return function_; }
  // The largest block that its registers allow.
  int64_t maxThreads() const { return max_threads_; }
  int64_t residentBlocks(int64_t threads, int64_t shared_bytes) const;

 private:
  Module(const CudaSource& source, const Gpu& gpu, int64_t max_registers);

  const Gpu& gpu_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  int max_threads_ = 0;
};

}  // namespace fusewright::runtime
