// A stand-in for libcuda, and for libnvrtc if asked. Memory is the host's, kernels compute nothing,
// and queued work ends only when something waits for it. It aborts at a call that would crash a
// kernel or spoil a capture. Environment variables, read at each call, make it fail:
//
//   MOCK_DRIVER_VERSION, MOCK_NVRTC_MAJOR, MOCK_ARCHITECTURE, MOCK_MEMORY_BYTES
//   MOCK_nvrtcCompileProgram, MOCK_cuInit, MOCK_cuModuleLoadData, ...   the result to give

#include <cuda.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

struct CUctx_st {};
struct CUstream_st {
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
};

namespace {

constexpr int64_t kModuleBytes = 64 << 10;

struct Gpu {
  std::mutex mutex;
  CUctx_st context;
  std::deque<CUstream_st> streams{1};  // the first is the default one
  std::map<CUdeviceptr, size_t> blocks;
  int64_t used_bytes = 0;
};

Gpu& gpu = *new Gpu;
thread_local CUcontext current = nullptr;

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

CUstream_st& streamOf(CUstream stream) { return stream != nullptr ? *stream : gpu.streams[0]; }

void finish(CUstream_st& stream) {
  demand(!stream.is_capturing, "a wait has spoiled a capture");
  stream.ended = stream.queued;
}

CUresult allocate(CUdeviceptr* address, size_t bytes) {
  if (gpu.used_bytes + static_cast<int64_t>(bytes) > capacity()) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = reinterpret_cast<CUdeviceptr>(std::calloc(bytes, 1));
  gpu.used_bytes += static_cast<int64_t>(gpu.blocks[*address] = bytes);
  return CUDA_SUCCESS;
}

void launch(CUfunction function, CUstream handle) {
  CUmod_st& module = *reinterpret_cast<CUmodule>(function);
  CUstream_st& stream = streamOf(handle);
  if (stream.is_capturing) {
    module.is_in_a_graph = true;
  } else {
    module.last_launches[&stream] = ++stream.queued;
  }
}

int attributeOf(CUdevice_attribute attribute) {
  const auto architecture = static_cast<int>(setting("MOCK_ARCHITECTURE", 90));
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

}  // namespace

#define MOCK(name, parameters, ...)                                                             \
  CUresult name parameters {                                                                    \
    if (const int64_t result = setting("MOCK_" #name, 0)) return static_cast<CUresult>(result); \
    const std::lock_guard lock(gpu.mutex);                                                      \
    __VA_ARGS__;                                                                                \
    return CUDA_SUCCESS;                                                                        \
  }
#define MOCK_NVRTC(name, parameters, ...) \
  nvrtcResult name parameters {           \
    __VA_ARGS__;                          \
    return NVRTC_SUCCESS;                 \
  }

// clang-format off
MOCK(cuDriverGetVersion, (int* version), *version = static_cast<int>(setting("MOCK_DRIVER_VERSION", 12040)))
MOCK(cuInit, (unsigned))
MOCK(cuGetErrorName, (CUresult, const char** name), *name = "MOCK_ERROR")
MOCK(cuGetErrorString, (CUresult, const char** text), *text = "as the test asked")
MOCK(cuDeviceGetCount, (int* count), *count = 1)
MOCK(cuDeviceGet, (CUdevice* device, int), *device = 0)
MOCK(cuDeviceGetName, (char* name, int length, CUdevice), std::snprintf(name, length, "mock"))
MOCK(cuDeviceGetAttribute, (int* value, CUdevice_attribute attribute, CUdevice), *value = attributeOf(attribute))
MOCK(cuDeviceTotalMem, (size_t* bytes, CUdevice), *bytes = capacity())

MOCK(cuDevicePrimaryCtxRetain, (CUcontext* context, CUdevice), *context = &gpu.context)
MOCK(cuCtxGetCurrent, (CUcontext* context), *context = current)
MOCK(cuCtxGetDevice, (CUdevice* device), *device = 0)
MOCK(cuCtxPushCurrent, (CUcontext context), current = context)
MOCK(cuCtxPopCurrent, (CUcontext*), current = nullptr)
MOCK(cuCtxSynchronize, (), std::ranges::for_each(gpu.streams, finish))

MOCK(cuStreamCreate, (CUstream* stream, unsigned), *stream = &gpu.streams.emplace_back(CUstream_st{gpu.streams.size()}))
MOCK(cuStreamDestroy, (CUstream))
MOCK(cuStreamGetId, (CUstream stream, unsigned long long* id), *id = streamOf(stream).id)
MOCK(cuStreamSynchronize, (CUstream stream), finish(streamOf(stream)))
MOCK(cuStreamBeginCapture, (CUstream stream, CUstreamCaptureMode), stream->is_capturing = true)
MOCK(cuStreamEndCapture, (CUstream stream, CUgraph*), stream->is_capturing = false)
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
MOCK(cuMemFreeAsync, (CUdeviceptr address, CUstream),
     gpu.used_bytes -= static_cast<int64_t>(gpu.blocks.extract(address).mapped());
     std::free(reinterpret_cast<void*>(address)))
MOCK(cuMemcpyHtoDAsync, (CUdeviceptr to, const void* from, size_t bytes, CUstream), std::memcpy(reinterpret_cast<void*>(to), from, bytes))
MOCK(cuMemcpyDtoHAsync, (void* to, CUdeviceptr from, size_t bytes, CUstream), std::memcpy(to, reinterpret_cast<void*>(from), bytes))
MOCK(cuMemsetD32Async, (CUdeviceptr to, unsigned value, size_t count, CUstream), std::fill_n(reinterpret_cast<unsigned*>(to), count, value))

MOCK(cuModuleLoadData, (CUmodule* module, const void*), *module = new CUmod_st; gpu.used_bytes += kModuleBytes)
MOCK(cuModuleUnload, (CUmodule module),
     demand(!module->is_in_a_graph, "a graph's kernel was unloaded");
     for (const auto& [stream, place] : module->last_launches) demand(stream->ended >= place, "a queued kernel was unloaded");
     gpu.used_bytes -= kModuleBytes;
     delete module)
MOCK(cuModuleGetFunction, (CUfunction* function, CUmodule module, const char*), *function = reinterpret_cast<CUfunction>(module))
MOCK(cuFuncGetAttribute, (int* value, CUfunction_attribute attribute, CUfunction), *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0)
MOCK(cuFuncSetAttribute, (CUfunction, CUfunction_attribute, int))
MOCK(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int* blocks, CUfunction, int, size_t), *blocks = 32)
MOCK(cuTensorMapEncodeTiled, (CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*, const cuuint64_t*, const cuuint32_t*,
     const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill))
MOCK(cuLaunchKernel, (CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream stream, void**, void**), launch(function, stream))
MOCK(cuLaunchCooperativeKernel, (CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream stream, void**), launch(function, stream))

// No real release has this version, so the disk cache keeps the two apart.
MOCK_NVRTC(nvrtcVersion, (int* major, int* minor), *major = static_cast<int>(setting("MOCK_NVRTC_MAJOR", 999)); *minor = 0)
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
