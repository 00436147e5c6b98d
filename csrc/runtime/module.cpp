#include "runtime/module.h"

#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "base/error.h"
#include "runtime/nvrtc.h"

namespace fusewright::runtime {

Module::Module(const CudaSource& source, const Gpu& gpu, int64_t max_registers) : gpu_(gpu) {
  const CudaBinary binary = compileCuda(source.text, gpu.target.architecture, max_registers);
  const GpuScope scope(gpu);
  const SetupScope setup;
  FW_CUDA(cuModuleLoadData, &module_, binary.cubin.data());
  try {
    FW_CUDA(cuModuleGetFunction, &function_, module_, source.entry.c_str());
    FW_CUDA(cuFuncGetAttribute, &max_threads_, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function_);
    // The opt-in above 48 KB is only a ceiling, so it is raised once and for all sizes.
    int static_bytes = 0;
    FW_CUDA(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_);
    FW_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            static_cast<int>(gpu.target.shared_bytes_per_block) - static_bytes);
  } catch (const Error&) {
    driver().cuModuleUnload(module_);
    throw;
  }
}

const Module& Module::get(const CudaSource& source, const Gpu& gpu, int64_t max_registers) {
  struct Entry {
    std::mutex loading;
    std::unique_ptr<const Module> module;
  };
  struct Loaded {
    std::mutex mutex;
    std::map<std::tuple<int, int64_t, std::string>, Entry> entries;
  };
  static auto* const loaded = new Loaded;
  std::unique_lock lock(loaded->mutex);
  Entry& entry = loaded->entries[{gpu.ordinal, max_registers, source.text}];
  lock.unlock();
  const std::lock_guard loading(entry.loading);
  if (entry.module == nullptr) entry.module.reset(new Module(source, gpu, max_registers));
  return *entry.module;
}

int64_t Module::residentBlocks(int64_t threads, int64_t shared_bytes) const {
  const GpuScope scope(gpu_);
  int blocks_per_sm = 0;
  FW_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks_per_sm, function_,
          static_cast<int>(threads), shared_bytes);
  return blocks_per_sm * gpu_.target.sm_count;
}

}  // namespace fusewright::runtime
