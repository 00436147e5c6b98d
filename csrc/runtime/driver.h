// The CUDA driver, opened on first use, and its GPUs. All work goes to their primary contexts,
// which the CUDA runtime and PyTorch use too.
#pragma once

#include <cuda.h>

#include <string>

#include "base/target.h"
#include "runtime/shared_library.h"

namespace fusewright::runtime {

struct Driver {
  SharedLibrary library;
  FW_IMPORT(cuInit);
  FW_IMPORT(cuGetErrorName);
  FW_IMPORT(cuGetErrorString);
  FW_IMPORT(cuDeviceGetCount);
  FW_IMPORT(cuDeviceGet);
  FW_IMPORT(cuDeviceGetName);
  FW_IMPORT(cuDeviceGetAttribute);
  FW_IMPORT(cuDeviceTotalMem);
  FW_IMPORT(cuDevicePrimaryCtxRetain);
  FW_IMPORT(cuCtxGetCurrent);
  FW_IMPORT(cuCtxGetDevice);
  FW_IMPORT(cuCtxPushCurrent);
  FW_IMPORT(cuCtxPopCurrent);
  FW_IMPORT(cuCtxSynchronize);
  FW_IMPORT(cuStreamCreate);
  FW_IMPORT(cuStreamDestroy);
  FW_IMPORT(cuStreamGetId);
  FW_IMPORT(cuStreamIsCapturing);
  FW_IMPORT(cuStreamSynchronize);
  FW_IMPORT(cuThreadExchangeStreamCaptureMode);
  FW_IMPORT(cuEventCreate);
  FW_IMPORT(cuEventRecord);
  FW_IMPORT(cuEventQuery);
  FW_IMPORT(cuEventDestroy);
  FW_IMPORT(cuMemAlloc);
  FW_IMPORT(cuMemHostAlloc);
  FW_IMPORT(cuMemPoolCreate);
  FW_IMPORT(cuMemPoolSetAttribute);
  FW_IMPORT(cuMemAllocFromPoolAsync);
  FW_IMPORT(cuMemFreeAsync);
  FW_IMPORT(cuMemcpyHtoDAsync);
  FW_IMPORT(cuMemcpyDtoHAsync);
  FW_IMPORT(cuMemsetD32Async);
  FW_IMPORT(cuModuleLoadData);
  FW_IMPORT(cuModuleUnload);
  FW_IMPORT(cuModuleGetFunction);
  FW_IMPORT(cuFuncGetAttribute);
  FW_IMPORT(cuFuncSetAttribute);
  FW_IMPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  FW_IMPORT(cuTensorMapEncodeTiled);
  FW_IMPORT(cuLaunchKernel);
  FW_IMPORT(cuLaunchCooperativeKernel);
};

// The cause and its remedy, or empty if there is a GPU to use.
const std::string& whyNoGpu();
// Throws if there is none.
const Driver& driver();

[[noreturn]] void failInDriver(CUresult result, const char* function);
inline void check(CUresult result, const char* function) {
  if (result != CUDA_SUCCESS) failInDriver(result, function);
}

int gpuCount();
// That of the calling thread's context, or else 0.
int currentGpu();

struct Gpu {
  int ordinal;
  CUcontext context;
  Target target;
  size_t memory_bytes;
  CUstream own_stream;  // for tensors that belong to none of the caller's
};
// Throws if there is no such GPU, or if it is too old.
const Gpu& gpuAt(int ordinal);

// Makes a GPU current on this thread, and then restores what the caller had.
class GpuScope {
 public:
  explicit GpuScope(const Gpu& gpu);
  ~GpuScope();
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;

 private:
  bool pushed_ = false;
};

// Lets this thread set things up, such as code and lasting memory, while some stream is being
// captured into a graph. Without it the driver may refuse, and spoil that capture.
class SetupScope {
 public:
  SetupScope();
  ~SetupScope();
  SetupScope(const SetupScope&) = delete;
  SetupScope& operator=(const SetupScope&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// The stream's GPU must be current.
bool isCapturing(CUstream stream);
// A handle may be recycled, but an id is not. The stream is not being captured.
uint64_t streamId(CUstream stream);

// `need` says what did not fit.
[[noreturn]] void failForMemory(const std::string& need);

inline CUdeviceptr deviceAddress(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

}  // namespace fusewright::runtime

// Calls a driver function, and throws if it fails.
#define FW_CUDA(function, ...) \
  ::fusewright::runtime::check(::fusewright::runtime::driver().function(__VA_ARGS__), #function)
