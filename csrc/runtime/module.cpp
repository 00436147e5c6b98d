#include "runtime/module.h"

#include "base/error.h"
#include "runtime/nvrtc.h"

namespace fusewright::runtime {

Module::Module(const CudaSource& source, const Gpu& gpu, int64_t max_registers) : gpu_(gpu) {
  const CudaBinary binary = compileCuda(source.text, gpu.target.architecture, max_registers);
  const GpuScope scope(gpu);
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

// A launch may still be running. At exit the driver may have gone first, taking the module along.
Module::~Module() {
  const Driver& api = driver();
  if (api.cuCtxPushCurrent(gpu_.context) != CUDA_SUCCESS) return;
  if (api.cuCtxSynchronize() == CUDA_SUCCESS) api.cuModuleUnload(module_);
  CUcontext popped = nullptr;
  api.cuCtxPopCurrent(&popped);
}

int64_t Module::residentBlocks(int64_t threads, int64_t shared_bytes) const {
  const GpuScope scope(gpu_);
  int blocks_per_sm = 0;
  FW_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks_per_sm, function_,
          static_cast<int>(threads), shared_bytes);
  return blocks_per_sm * gpu_.target.sm_count;
}

}  // namespace fusewright::runtime
