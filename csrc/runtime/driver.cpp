#include "runtime/driver.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.h"

namespace fusewright::runtime {
namespace {

constexpr int kOldestDriver = 12000;  // as the driver counts: CUDA 12.0
// What a large copy reaches of the memory's rated bandwidth, on an H100 and on an H200.
constexpr double kCopyEfficiency = 0.88;

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return str("error ", static_cast<int>(result));
  }
  return str(name, " (", meaning, ")");
}

// All that a driver of any age has.
struct DriverAge {
  SharedLibrary library;
  FW_IMPORT(cuDriverGetVersion);

  int version() const {
    int number = 0;
    cuDriverGetVersion(&number);
    return number;
  }
  std::string release() const { return str("CUDA ", version() / 1000, ".", version() % 1000 / 10); }
};

const char* remedyForStart(CUresult result) {
  switch (result) {
    case CUDA_SUCCESS:
    case CUDA_ERROR_NO_DEVICE: return "check nvidia-smi and CUDA_VISIBLE_DEVICES";
    case CUDA_ERROR_STUB_LIBRARY:
      return "take the toolkit's stubs folder off LD_LIBRARY_PATH, and install the real driver";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "its library and its kernel module differ, so reboot or install it again";
    default: return "check that nvidia-smi works, and install the driver again if it does not";
  }
}

struct Machine {
  // Not a once_flag: where an exception leaves one, the next call may wait for ever.
  struct Slot {
    std::mutex opening;
    std::atomic<bool> is_open = false;
    Gpu gpu{};
  };

  std::optional<Driver> api;
  std::string why_no_gpu;
  std::vector<Slot> slots;

  Machine() {
    try {
      const SharedLibrary library({"libcuda.so.1"});
      FW_CHECK(library.isOpen(),
               "NVIDIA's driver was not found; install release 525 or later, or give this "
               "container access to the host's. Tried:",
               library.failures());
      const DriverAge age{library};
      // A stub has no version, and is named below.
      FW_CHECK(age.version() == 0 || age.version() >= kOldestDriver, "NVIDIA's driver (",
               library.path(), ") is for ", age.release(),
               ", and Fusewright needs CUDA 12; update it to release 525 or later");
      const Driver found{library};
      int count = 0;
      CUresult result = found.cuInit(0);
      if (result == CUDA_SUCCESS) result = found.cuDeviceGetCount(&count);
      FW_CHECK(result == CUDA_SUCCESS, "NVIDIA's driver did not start: ", describe(found, result),
               "; ", remedyForStart(result));
      FW_CHECK(count > 0, "NVIDIA's driver sees no GPU; ", remedyForStart(result));
      api = found;
      slots = std::vector<Slot>(count);
    } catch (const Error& error) {
      why_no_gpu = error.what();
    }
  }
};

// Never destroyed: static tensors and executors may outlive it.
Machine& machine() {
  static auto* const instance = new Machine;
  return *instance;
}

int attributeOf(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  FW_CUDA(cuDeviceGetAttribute, &value, attribute, device);
  return value;
}

Target targetOf(CUdevice device) {
  const auto get = [&](CUdevice_attribute attribute) { return attributeOf(device, attribute); };
  std::array<char, 256> name{};
  FW_CUDA(cuDeviceGetName, name.data(), name.size() - 1, device);
  Target target{
      .name = name.data(),
      .architecture = 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .sm_count = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .shared_bytes_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .shared_bytes_per_sm = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .reserved_shared_bytes = get(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK),
      .threads_per_sm = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
      .blocks_per_sm = get(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
      .registers_per_sm = get(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
      .threads_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
      .max_block = {get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X),
                    get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y),
                    get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)},
      .max_grid = {get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X), get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y),
                   get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)},
      .has_cooperative_launch = get(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0};
  if (target.hasClusters() && get(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) == 0)
    target.blocks_per_cluster = 1;
  // The clock is in kHz, with two transfers a cycle, and the width in bits.
  const double rated = 2e-3 * get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                       get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  if (rated > 0) target.bytes_per_microsecond = kCopyEfficiency * rated;
  return target;
}

// The driver tells a cluster's size only for some kernel. This one is PTX, so it needs no NVRTC.
// Null if the driver cannot compile PTX.
CUfunction loadClusterProbe(const Target& target) {
  constexpr const char* kText =
      ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry probe() { ret; }\n";
  CUmodule module = nullptr;
  CUfunction probe = nullptr;
  if (driver().cuModuleLoadData(&module, kText) != CUDA_SUCCESS) return nullptr;
  FW_CUDA(cuModuleGetFunction, &probe, module, "probe");
  FW_CUDA(cuFuncSetAttribute, probe, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          static_cast<int>(target.shared_bytes_per_block));
  return probe;
}

Gpu open(int ordinal) {
  CUdevice device = 0;
  FW_CUDA(cuDeviceGet, &device, ordinal);
  Gpu gpu{.ordinal = ordinal, .target = targetOf(device)};
  FW_CHECK(gpu.target.architecture >= kOldestArchitecture, "GPU ", ordinal, " (", gpu.target.name,
           ") is sm_", gpu.target.architecture, ", and Fusewright needs sm_", kOldestArchitecture,
           " or later; FUSEWRIGHT_DEVICE=simulator runs without it");
  FW_CUDA(cuDeviceTotalMem, &gpu.memory_bytes, device);
  FW_CUDA(cuDevicePrimaryCtxRetain, &gpu.context, device);
  const GpuScope scope(gpu);
  const SetupScope setup;
  FW_CUDA(cuStreamCreate, &gpu.own_stream, CU_STREAM_NON_BLOCKING);
  gpu.has_memory_pools = attributeOf(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  // Under MPS the count can depend on the context, which exists only now.
  gpu.target.sm_count = attributeOf(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  if (gpu.target.hasClusters()) {
    gpu.cluster_probe = loadClusterProbe(gpu.target);
    gpu.target.blocks_per_cluster = queryBlocksPerCluster(gpu);
  }
  return gpu;
}

}  // namespace

const std::string& whyNoGpu() { return machine().why_no_gpu; }

const Driver& driver() {
  const std::optional<Driver>& api = machine().api;
  if (!api) throw Error("there is no GPU: " + whyNoGpu());
  return *api;
}

int driverVersion() {
  const SharedLibrary library({"libcuda.so.1"});
  return library.isOpen() ? DriverAge{library}.version() : 0;
}

void failInDriver(CUresult result, const char* function, const std::string& compiler) {
  const std::string what = str(function, " failed: ", describe(driver(), result));
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: failForMemory(what);
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
    case CUDA_ERROR_INVALID_CLUSTER_SIZE:
    case CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: throw ResourceError(what);
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      throw Error(str(what, ". The driver is for ", DriverAge{driver().library}.release(),
                      ", and the kernel is from ", compiler,
                      "; update the driver, or set FUSEWRIGHT_NVRTC to an NVRTC of its age"));
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
      throw Error(str(what, ". The driver must compile PTX, since ", compiler,
                      " does not know this GPU; set FUSEWRIGHT_NVRTC to one that does"));
    case CUDA_ERROR_INVALID_CONTEXT:
    case CUDA_ERROR_INVALID_HANDLE:
      throw Error(what +
                  "; a call's stream must belong to the tensors' GPU, and there to the primary "
                  "context or a green one");
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_ASSERT:
      throw Error(what +
                  "; an earlier kernel crashed, after which CUDA serves this process no more");
    default: throw Error(what);
  }
}

void failForMemory(const std::string& need) {
  throw ResourceError(str("the GPU is out of memory: ", need,
                          ". Release tensors, empty a framework's cache of memory or use smaller "
                          "sizes, and call again; nvidia-smi shows what other processes hold"));
}

int gpuCount() { return static_cast<int>(machine().slots.size()); }

CUcontext currentContext() {
  CUcontext context = nullptr;
  FW_CUDA(cuCtxGetCurrent, &context);
  return context;
}

int currentGpu() {
  CUdevice device = 0;  // a device's handle is its ordinal
  if (currentContext() != nullptr) FW_CUDA(cuCtxGetDevice, &device);
  return device;
}

const Gpu& gpuAt(int ordinal) {
  driver();
  FW_CHECK(ordinal >= 0 && ordinal < gpuCount(), "there is no GPU ", ordinal, "; this machine has ",
           gpuCount());
  Machine::Slot& slot = machine().slots[ordinal];
  if (slot.is_open) return slot.gpu;
  const std::lock_guard lock(slot.opening);
  if (!slot.is_open) slot.gpu = open(ordinal);
  slot.is_open = true;
  return slot.gpu;
}

int64_t queryBlocksPerCluster(const Gpu& gpu) {
  constexpr unsigned kBlocks = 840;  // a multiple of every size up to 8
  const Target& target = gpu.target;
  const int64_t most = std::min(target.blocks_per_cluster, target.sm_count);
  const CUlaunchConfig config{
      .gridDimX = kBlocks,
      .gridDimY = 1,
      .gridDimZ = 1,
      .blockDimX = static_cast<unsigned>(target.threads_per_block),
      .blockDimY = 1,
      .blockDimZ = 1,
      .sharedMemBytes = static_cast<unsigned>(target.shared_bytes_per_block)};
  int size = 0;
  const bool is_known =
      gpu.cluster_probe != nullptr && driver().cuOccupancyMaxPotentialClusterSize(
                                          &size, gpu.cluster_probe, &config) == CUDA_SUCCESS;
  return is_known ? std::clamp<int64_t>(size, 1, most) : most;
}

GpuScope::GpuScope(CUcontext wanted, CUcontext current) {
  if (current == wanted) return;
  FW_CUDA(cuCtxPushCurrent, wanted);
  pushed_ = true;
}

// Popping what was pushed fails only once the driver has shut down.
GpuScope::~GpuScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

SetupScope::SetupScope() { FW_CUDA(cuThreadExchangeStreamCaptureMode, &mode_); }
SetupScope::~SetupScope() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

bool isCapturing(CUstream stream) {
  if (stream == nullptr) return false;  // which cannot be captured
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  FW_CUDA(cuStreamIsCapturing, stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

uint64_t streamId(CUstream stream) {
  unsigned long long id = ~0ULL;  // for the default stream, which spares a call
  if (stream != nullptr) FW_CUDA(cuStreamGetId, stream, &id);
  return id;
}

}  // namespace fusewright::runtime
