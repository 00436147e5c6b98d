// The CUDA driver, opened on first use, and its GPUs. Code and memory belong to their primary
// contexts, which the CUDA runtime and PyTorch use too. context.h says where a call's work goes.
#pragma once

#include <cuda.h>

#include <string>

#include "machine/target.h"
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
  FW_IMPORT(cuStreamGetCtx);
  FW_IMPORT(cuStreamGetId);
  FW_IMPORT(cuStreamIsCapturing);
  FW_IMPORT(cuStreamSynchronize);
  FW_IMPORT(cuThreadExchangeStreamCaptureMode);
  FW_IMPORT(cuEventCreate);
  FW_IMPORT(cuEventRecord);
  FW_IMPORT(cuEventQuery);
  FW_IMPORT(cuEventDestroy);
  FW_IMPORT(cuMemAlloc);
  FW_IMPORT(cuMemFree);
  FW_IMPORT(cuMemHostAlloc);
  FW_IMPORT(cuMemPoolCreate);
  FW_IMPORT(cuMemPoolSetAttribute);
  FW_IMPORT(cuMemAllocFromPoolAsync);
  FW_IMPORT(cuMemFreeAsync);
  FW_IMPORT(cuMemcpyHtoDAsync);
  FW_IMPORT(cuMemcpyDtoHAsync);
  FW_IMPORT(cuMemsetD32Async);
  FW_IMPORT(cuModuleLoadData);
  FW_IMPORT(cuModuleLoadDataEx);
  FW_IMPORT(cuModuleUnload);
  FW_IMPORT(cuModuleGetFunction);
  FW_IMPORT(cuFuncGetAttribute);
  FW_IMPORT(cuFuncSetAttribute);
  FW_IMPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  FW_IMPORT(cuOccupancyMaxPotentialClusterSize);
  FW_IMPORT(cuTensorMapEncodeTiled);
  FW_IMPORT(cuLaunchKernel);
  FW_IMPORT(cuLaunchKernelEx);
  FW_IMPORT(cuLaunchCooperativeKernel);
};

// The cause and its remedy, or empty if there is a GPU to use.
const std::string& whyNoGpu();
// Throws if there is none.
const Driver& driver();
// 12040 for CUDA 12.4, or 0 if there is no driver. It does not start the driver.
int driverVersion();

// `compiler` is the one that made the code, where that is being loaded.
[[noreturn]] void failInDriver(CUresult result, const char* function,
                               const std::string& compiler = "NVRTC");
inline void check(CUresult result, const char* function) {
  if (result != CUDA_SUCCESS) failInDriver(result, function);
}

int gpuCount();
// That of the calling thread's context, or else 0.
int currentGpu();

// A whole GPU, or with a smaller `target` the part that a green context has. It lasts for good.
struct Gpu {
  int ordinal;
  CUcontext context;  // the primary one
  Target target;
  size_t memory_bytes;
  bool has_memory_pools;
  CUstream own_stream;       // for tensors that belong to none of the caller's
  CUfunction cluster_probe;  // an empty kernel to ask the driver about, or null
};
// The whole of it. Throws if there is no such GPU, or if it is too old.
const Gpu& gpuAt(int ordinal);

// How many blocks a cluster can have in the current context, if each fills an SM.
int64_t queryBlocksPerCluster(const Gpu& gpu);

// Null if the thread has none.
CUcontext currentContext();

// Makes a GPU's primary context current on this thread, and then restores what the caller had.
class GpuScope {
 public:
  explicit GpuScope(const Gpu& gpu) : GpuScope(gpu.context, currentContext()) {}
  GpuScope(CUcontext wanted, CUcontext current);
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

// The stream's GPU must be current. For these two, a null stream is the primary context's.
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
