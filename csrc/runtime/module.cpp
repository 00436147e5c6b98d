#include "runtime/module.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "base/error.h"

namespace fusewright::runtime {
namespace {

CUmodule loadBinary(const CudaBinary& binary, int64_t max_registers, const std::string& compiler) {
  CUmodule module = nullptr;
  // PTX does not record the limit.
  CUjit_option option = CU_JIT_MAX_REGISTERS;
  void* value = reinterpret_cast<void*>(max_registers);
  const bool is_ptx = !binary.ptx.empty();
  const CUresult result =
      is_ptx ? driver().cuModuleLoadDataEx(&module, binary.ptx.c_str(), max_registers > 0 ? 1 : 0,
                                           &option, &value)
             : driver().cuModuleLoadData(&module, binary.cubin.data());
  if (result != CUDA_SUCCESS)
    failInDriver(result, is_ptx ? "cuModuleLoadDataEx" : "cuModuleLoadData", compiler);
  return module;
}

}  // namespace

// It has the last reference to each module. Unloading may wait for the GPU, and so is left to a
// call that loads, which may too, rather than to whichever destructor comes last.
class Module::Table {
 public:
  std::shared_ptr<Module> find(const std::string& text, const Gpu& gpu, int64_t max_registers) {
    Key key(gpu.ordinal, max_registers, text);
    std::vector<std::shared_ptr<Module>> unused;  // unloaded once the lock is free
    const std::lock_guard lock(mutex_);
    if (const auto found = modules_.find(key); found != modules_.end()) return found->second;
    for (auto each = modules_.begin(); modules_.size() >= kFewModules && each != modules_.end();) {
      if (each->second.use_count() > 1) {
        ++each;
        continue;
      }
      unused.push_back(std::move(each->second));
      each = modules_.erase(each);
    }
    return modules_.emplace(std::move(key), std::shared_ptr<Module>(new Module(gpu))).first->second;
  }

 private:
  using Key = std::tuple<int, int64_t, std::string>;

  // So many stay though nothing holds them, which spares a new executor the loading of an old text.
  static constexpr size_t kFewModules = 256;

  std::mutex mutex_;
  std::map<Key, std::shared_ptr<Module>> modules_;
};

std::shared_ptr<const Module> Module::get(const CudaSource& source, const Gpu& gpu,
                                          int64_t max_registers,
                                          const std::function<CudaBinary()>& compile,
                                          const std::string& compiler) {
  static auto* const table = new Table;
  std::shared_ptr<Module> module = table->find(source.text, gpu, max_registers);
  const std::lock_guard lock(module->loading_);
  if (module->module_ == nullptr) module->load(compile(), source.entry, max_registers, compiler);
  return module;
}

void Module::load(const CudaBinary& binary, const std::string& entry, int64_t max_registers,
                  const std::string& compiler) {
  const GpuScope scope(gpu_);
  const SetupScope setup;
  CUmodule loaded = loadBinary(binary, max_registers, compiler);
  absl::Cleanup unload = [&] { driver().cuModuleUnload(loaded); };
  FW_CUDA(cuModuleGetFunction, &function_, loaded, entry.c_str());
  FW_CUDA(cuFuncGetAttribute, &max_threads_, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function_);
  // The opt-in above 48 KB is only a ceiling, so it is raised once and for all sizes.
  int static_bytes = 0;
  FW_CUDA(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_);
  FW_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          static_cast<int>(gpu_.target.shared_bytes_per_block) - static_bytes);
  std::move(unload).Cancel();
  module_ = loaded;
}

Module::~Module() {
  if (module_ == nullptr) return;
  try {
    const GpuScope scope(gpu_);
    const SetupScope setup;
    FW_CUDA(cuModuleUnload, module_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The context is broken, which the load that comes next reports.
  }
}

int64_t Module::blocksPerSm(int64_t threads, int64_t shared_bytes) const {
  const GpuScope scope(gpu_);
  int blocks_per_sm = 0;
  FW_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks_per_sm, function_,
          static_cast<int>(threads), shared_bytes);
  return blocks_per_sm;
}

}  // namespace fusewright::runtime
