// CUDA text, compiled and loaded on one GPU. Its green contexts share it.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "codegen/cuda.h"
#include "runtime/driver.h"
#include "runtime/nvrtc.h"

namespace fusewright::runtime {

class Module : public std::enable_shared_from_this<Module> {
 public:
  // `max_registers` is as for compileCuda. Equal texts share a module. Once many are loaded,
  // loading another unloads those that nothing holds, so each launch must hold its own: see
  // retention.h.
  static std::shared_ptr<const Module> get(const CudaSource& source, const Gpu& gpu,
                                           int64_t max_registers);
  // The same for code from elsewhere, which `source.text` identifies. `compiler` is for messages.
  static std::shared_ptr<const Module> get(const CudaSource& source, const Gpu& gpu,
                                           int64_t max_registers,
                                           const std::function<CudaBinary()>& compile,
                                           const std::string& compiler);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  CUfunction function() const { return function_; }
  // The largest block that its registers allow.
  int64_t maxThreads() const { return max_threads_; }
  int64_t blocksPerSm(int64_t threads, int64_t shared_bytes) const;

 private:
  class Table;

  explicit Module(const Gpu& gpu) : gpu_(gpu) {}
  void load(const CudaBinary& binary, const std::string& entry, int64_t max_registers,
            const std::string& compiler);

  const Gpu& gpu_;
  std::mutex loading_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  int max_threads_ = 0;
};

}  // namespace fusewright::runtime
