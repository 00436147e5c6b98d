// A stand-in for libcuda, and for libnvrtc if asked. Memory is the host's, kernels compute nothing,
// and queued work ends only when something waits for it. It aborts at a call that would crash a
// kernel or spoil a capture. Environment variables, read at each call, make it fail:
//
//   MOCK_DRIVER_VERSION, MOCK_NVRTC_MAJOR, MOCK_ARCHITECTURE, MOCK_MEMORY_BYTES
//   MOCK_nvrtcCompileProgram, MOCK_cuInit, MOCK_cuModuleLoadData, ...   the result to give
//   MOCK_ATTRIBUTE_95, ...   a device attribute, by its number
//   MOCK_CLUSTER_BLOCKS, MOCK_MAX_THREADS, MOCK_SECOND_ARCHITECTURE (which adds a GPU)

#include <cuda.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "mock_driver/mock_record.h"

struct CUctx_st {
  enum class Kind : uint8_t { Primary, Green, Own } kind = Kind::Primary;
  int device = 0;
  unsigned sms = 32;
  CUstream default_stream = nullptr;
};
struct CUstream_st {
  CUcontext context = nullptr;
  unsigned long long id = 0;
  int64_t queued = 0;
  int64_t ended = 0;
  bool is_capturing = false;
};
struct CUevent_st {
  CUstream stream = nullptr;
  int64_t place = 0;
};
struct CUmod_st {
  std::map<CUstream, int64_t> last_launches;
  bool is_in_a_graph = false;
  int64_t max_registers = 0;
};

namespace {

constexpr int64_t kModuleBytes = 64 << 10;

using Kind = CUctx_st::Kind;

struct Gpu {
  std::mutex mutex;
  std::deque<CUctx_st> contexts;  // the primary ones come first
  std::deque<CUstream_st> streams;
  std::map<CUdeviceptr, size_t> blocks;
  int64_t used_bytes = 0;
  fusewright::test::MockRecord record;

  Gpu() {
    addContext({});
    addContext({.device = 1});
  }
  CUstream addStream(CUcontext context) {
    return &streams.emplace_back(CUstream_st{context, streams.size()});
  }
  CUcontext addContext(const CUctx_st& made) {
    CUcontext context = &contexts.emplace_back(made);
    context->default_stream = addStream(context);
    return context;
  }
};

Gpu& gpu = *new Gpu;
thread_local std::vector<CUcontext> pushed;

CUcontext current() { return pushed.empty() ? nullptr : pushed.back(); }

int64_t setting(const char* name, int64_t usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoll(text, nullptr, 10) : usual;
}

int64_t capacity() { return setting("MOCK_MEMORY_BYTES", int64_t{1} << 30); }

void demand(bool condition, const char* complaint) {
  if (condition) return;
  std::fprintf(stderr, "mock driver: %s\n", complaint);
  std::abort();
}

CUstream_st& streamOf(CUstream stream) {
  if (stream != nullptr && stream != CU_STREAM_LEGACY) return *stream;
  return *(current() != nullptr ? current() : &gpu.contexts.front())->default_stream;
}

void finish(CUstream_st& stream) {
  demand(!stream.is_capturing, "a wait has spoiled a capture");
  stream.ended = stream.queued;
}

// A primary context's wait covers its green contexts.
void finishContext() {
  for (CUstream_st& stream : gpu.streams) {
    const bool is_covered = current()->kind == Kind::Primary && stream.context->kind == Kind::Green;
    if (stream.context == current() || is_covered) finish(stream);
  }
}

CUresult allocate(CUdeviceptr* address, size_t bytes) {
  if (gpu.used_bytes + static_cast<int64_t>(bytes) > capacity()) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = reinterpret_cast<CUdeviceptr>(std::calloc(bytes, 1));
  gpu.used_bytes += static_cast<int64_t>(gpu.blocks[*address] = bytes);
  return CUDA_SUCCESS;
}

void release(CUdeviceptr address) {
  gpu.used_bytes -= static_cast<int64_t>(gpu.blocks.extract(address).mapped());
  std::free(reinterpret_cast<void*>(address));
}

CUmodule load(int64_t max_registers) {
  demand(current()->kind == Kind::Primary, "code was loaded into a context that may not last");
  gpu.used_bytes += kModuleBytes;
  return new CUmod_st{.max_registers = max_registers};
}

int maxThreads(CUfunction function) {
  const bool is_limited = reinterpret_cast<CUmodule>(function)->max_registers > 0;
  return is_limited ? 1024 : static_cast<int>(setting("MOCK_MAX_THREADS", 1024));
}

CUresult launch(CUfunction function, CUstream handle, int64_t blocks, int64_t threads,
                bool is_cooperative) {
  CUmod_st& module = *reinterpret_cast<CUmodule>(function);
  CUstream_st& stream = streamOf(handle);
  if (stream.context->kind == Kind::Own) return CUDA_ERROR_INVALID_HANDLE;
  if (threads > maxThreads(function)) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  gpu.record.launch = {&stream, blocks, is_cooperative};
  if (stream.is_capturing) {
    module.is_in_a_graph = true;
  } else {
    module.last_launches[&stream] = ++stream.queued;
  }
  return CUDA_SUCCESS;
}

int attributeOf(CUdevice_attribute attribute, CUdevice device) {
  const int64_t chosen = setting(("MOCK_ATTRIBUTE_" + std::to_string(attribute)).c_str(), -1);
  if (chosen >= 0) return static_cast<int>(chosen);
  const auto architecture =
      static_cast<int>(setting(device == 0 ? "MOCK_ARCHITECTURE" : "MOCK_SECOND_ARCHITECTURE", 90));
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 0;
    default: return 65536;
  }
}

// A copy named libnvrtc.so.12 has that version. No real release has the usual one, so the disk
// cache keeps the two apart.
int nvrtcMajor() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&nvrtcMajor), &self);
  const int64_t suffix = std::strtoll(std::strrchr(self.dli_fname, '.') + 1, nullptr, 10);
  return static_cast<int>(setting("MOCK_NVRTC_MAJOR", suffix > 0 ? suffix : 999));
}

}  // namespace

#define MOCK(name, parameters, ...)                                                             \
  CUresult name parameters {                                                                    \
    if (const int64_t result = setting("MOCK_" #name, 0)) return static_cast<CUresult>(result); \
    const std::lock_guard lock(gpu.mutex);                                                      \
    ++gpu.record.calls;                                                                         \
    __VA_ARGS__;                                                                                \
    return CUDA_SUCCESS;                                                                        \
  }
#define MOCK_NVRTC(name, parameters, ...) \
  nvrtcResult name parameters {           \
    __VA_ARGS__;                          \
    return NVRTC_SUCCESS;                 \
  }

const fusewright::test::MockRecord* mockRecord() { return &gpu.record; }

CUcontext mockContext(unsigned green_sms) {
  return gpu.addContext(green_sms > 0 ? CUctx_st{.kind = Kind::Green, .sms = green_sms}
                                      : CUctx_st{Kind::Own});
}

void mockQueueWork(CUstream stream) { ++streamOf(stream).queued; }
bool mockIsIdle(CUstream stream) { return streamOf(stream).ended == streamOf(stream).queued; }
CUstream mockDefaultStream() { return &streamOf(nullptr); }

// clang-format off
MOCK(cuDriverGetVersion, (int* version), *version = static_cast<int>(setting("MOCK_DRIVER_VERSION", 12040)))
MOCK(cuInit, (unsigned))
MOCK(cuGetErrorName, (CUresult, const char** name), *name = "MOCK_ERROR")
MOCK(cuGetErrorString, (CUresult, const char** text), *text = "as the test asked")
MOCK(cuDeviceGetCount, (int* count), *count = setting("MOCK_SECOND_ARCHITECTURE", 0) > 0 ? 2 : 1)
MOCK(cuDeviceGet, (CUdevice* device, int ordinal), *device = ordinal)
MOCK(cuDeviceGetName, (char* name, int length, CUdevice), std::snprintf(name, length, "mock"))
MOCK(cuDeviceGetAttribute, (int* value, CUdevice_attribute attribute, CUdevice device), *value = attributeOf(attribute, device))
MOCK(cuDeviceTotalMem, (size_t* bytes, CUdevice), *bytes = capacity())

MOCK(cuDevicePrimaryCtxRetain, (CUcontext* context, CUdevice device), *context = &gpu.contexts[device])
MOCK(cuCtxGetCurrent, (CUcontext* context), *context = current())
MOCK(cuCtxGetDevice, (CUdevice* device), *device = current()->device)
MOCK(cuCtxPushCurrent, (CUcontext context), pushed.push_back(context))
MOCK(cuCtxPopCurrent, (CUcontext*), pushed.pop_back())
MOCK(cuCtxSynchronize, (), finishContext())

#if CUDA_VERSION >= 12040
MOCK(cuStreamGetGreenCtx, (CUstream stream, CUgreenCtx* green), CUcontext context = streamOf(stream).context;
     *green = context->kind == Kind::Green ? reinterpret_cast<CUgreenCtx>(context) : nullptr)
MOCK(cuCtxFromGreenCtx, (CUcontext* context, CUgreenCtx green), *context = reinterpret_cast<CUcontext>(green))
MOCK(cuGreenCtxGetDevResource, (CUgreenCtx green, CUdevResource* resource, CUdevResourceType), resource->sm.smCount = reinterpret_cast<CUcontext>(green)->sms)
#endif

MOCK(cuStreamCreate, (CUstream* stream, unsigned), *stream = gpu.addStream(streamOf(nullptr).context))
MOCK(cuStreamGetCtx, (CUstream stream, CUcontext* context), *context = streamOf(stream).context)
MOCK(cuStreamDestroy, (CUstream))
MOCK(cuStreamGetId, (CUstream stream, unsigned long long* id), *id = streamOf(stream).id)
MOCK(cuStreamSynchronize, (CUstream stream), finish(streamOf(stream)))
MOCK(cuStreamBeginCapture, (CUstream stream, CUstreamCaptureMode), streamOf(stream).is_capturing = true)
MOCK(cuStreamEndCapture, (CUstream stream, CUgraph*), streamOf(stream).is_capturing = false)
MOCK(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* status),
     *status = streamOf(stream).is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE)
MOCK(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode*))

MOCK(cuEventCreate, (CUevent* event, unsigned), *event = new CUevent_st)
MOCK(cuEventDestroy, (CUevent event), delete event)
MOCK(cuEventRecord, (CUevent event, CUstream stream), *event = {&streamOf(stream), streamOf(stream).queued})
MOCK(cuEventQuery, (CUevent event), if (event->stream->ended < event->place) return CUDA_ERROR_NOT_READY)

MOCK(cuMemGetInfo, (size_t* free, size_t* total), *total = capacity(); *free = *total - gpu.used_bytes)
MOCK(cuMemAlloc, (CUdeviceptr* address, size_t bytes), return allocate(address, bytes))
MOCK(cuMemHostAlloc, (void** data, size_t bytes, unsigned), *data = std::malloc(bytes))
MOCK(cuMemPoolCreate, (CUmemoryPool* pool, const CUmemPoolProps*), *pool = reinterpret_cast<CUmemoryPool>(&gpu))
MOCK(cuMemPoolSetAttribute, (CUmemoryPool, CUmemPool_attribute, void*))
MOCK(cuMemAllocFromPoolAsync, (CUdeviceptr* address, size_t bytes, CUmemoryPool, CUstream), return allocate(address, bytes))
MOCK(cuMemFreeAsync, (CUdeviceptr address, CUstream), release(address))
MOCK(cuMemFree, (CUdeviceptr address), release(address))
MOCK(cuMemcpyHtoDAsync, (CUdeviceptr to, const void* from, size_t bytes, CUstream), std::memcpy(reinterpret_cast<void*>(to), from, bytes))
MOCK(cuMemcpyDtoHAsync, (void* to, CUdeviceptr from, size_t bytes, CUstream), std::memcpy(to, reinterpret_cast<void*>(from), bytes))
MOCK(cuMemsetD32Async, (CUdeviceptr to, unsigned value, size_t count, CUstream), std::fill_n(reinterpret_cast<unsigned*>(to), count, value))

MOCK(cuModuleLoadData, (CUmodule* module, const void*), *module = load(0))
MOCK(cuModuleLoadDataEx, (CUmodule* module, const void* text, unsigned count, CUjit_option* options, void** values),
     if (std::strstr(static_cast<const char*>(text), "\n.target sm_") == nullptr) return CUDA_ERROR_INVALID_IMAGE;
     ++gpu.record.ptx_loads;
     *module = load(count > 0 && options[0] == CU_JIT_MAX_REGISTERS ? reinterpret_cast<int64_t>(values[0]) : 0))
MOCK(cuModuleUnload, (CUmodule module),
     demand(!module->is_in_a_graph, "a graph's kernel was unloaded");
     for (const auto& [stream, place] : module->last_launches) demand(stream->ended >= place, "a queued kernel was unloaded");
     gpu.used_bytes -= kModuleBytes;
     delete module)
MOCK(cuModuleGetFunction, (CUfunction* function, CUmodule module, const char*), *function = reinterpret_cast<CUfunction>(module))
MOCK(cuFuncGetAttribute, (int* value, CUfunction_attribute attribute, CUfunction function), *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? maxThreads(function) : 0)
MOCK(cuFuncSetAttribute, (CUfunction, CUfunction_attribute, int))
MOCK(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int* blocks, CUfunction, int, size_t), *blocks = 32)
MOCK(cuOccupancyMaxPotentialClusterSize, (int* size, CUfunction, const CUlaunchConfig*),
     *size = static_cast<int>(std::min<int64_t>(setting("MOCK_CLUSTER_BLOCKS", 8), current()->sms / 2)))
MOCK(cuTensorMapEncodeTiled, (CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*, const cuuint64_t*, const cuuint32_t*,
     const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill))
MOCK(cuLaunchKernel, (CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned depth, unsigned, CUstream stream, void**, void**),
     return launch(function, stream, int64_t{x} * y * z, int64_t{width} * height * depth, false))
MOCK(cuLaunchKernelEx, (const CUlaunchConfig* config, CUfunction function, void**, void**),
     return launch(function, config->hStream, int64_t{config->gridDimX} * config->gridDimY * config->gridDimZ, int64_t{config->blockDimX} * config->blockDimY * config->blockDimZ, false))
MOCK(cuLaunchCooperativeKernel, (CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned depth, unsigned, CUstream stream, void**),
     return launch(function, stream, int64_t{x} * y * z, int64_t{width} * height * depth, true))

MOCK_NVRTC(nvrtcVersion, (int* major, int* minor), *major = nvrtcMajor(); *minor = 0)
MOCK_NVRTC(nvrtcGetNumSupportedArchs, (int* count), *count = 2)
MOCK_NVRTC(nvrtcGetSupportedArchs, (int* architectures), architectures[0] = 80; architectures[1] = 90)
MOCK_NVRTC(nvrtcCreateProgram, (nvrtcProgram*, const char*, const char*, int, const char* const*, const char* const*))
MOCK_NVRTC(nvrtcDestroyProgram, (nvrtcProgram*))
MOCK_NVRTC(nvrtcCompileProgram, (nvrtcProgram, int, const char* const*), return static_cast<nvrtcResult>(setting("MOCK_nvrtcCompileProgram", 0)))
MOCK_NVRTC(nvrtcGetProgramLogSize, (nvrtcProgram, size_t* size), *size = 1)
MOCK_NVRTC(nvrtcGetProgramLog, (nvrtcProgram, char*))
MOCK_NVRTC(nvrtcGetCUBINSize, (nvrtcProgram, size_t* size), *size = 1)
MOCK_NVRTC(nvrtcGetCUBIN, (nvrtcProgram, char*))
MOCK_NVRTC(nvrtcGetPTXSize, (nvrtcProgram, size_t* size), *size = 1)
MOCK_NVRTC(nvrtcGetPTX, (nvrtcProgram, char*))
const char* nvrtcGetErrorString(nvrtcResult) { return "MOCK_ERROR"; }
// clang-format on
