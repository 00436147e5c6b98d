#include "runtime/launch_words.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/error.h"

namespace fusewright::runtime {
namespace {

constexpr size_t kWordsPerPage = 1024;

class BarrierWords {
 public:
  CUdeviceptr of(CUstream stream) {
    unsigned long long stream_id = 0;
    FW_CUDA(cuStreamGetId, stream, &stream_id);
    const std::lock_guard lock(mutex_);
    if (const auto found = words_.find(stream_id); found != words_.end()) return found->second;
    if (words_.size() == kWordsPerPage) return 0;
    const SetupScope setup;
    if (page_ == 0) FW_CUDA(cuMemAlloc, &page_, kWordsPerPage * sizeof(uint32_t));
    const CUdeviceptr word = page_ + words_.size() * sizeof(uint32_t);
    FW_CUDA(cuMemsetD32Async, word, 0, 1, stream);
    return words_[stream_id] = word;
  }

 private:
  std::mutex mutex_;
  CUdeviceptr page_ = 0;
  absl::flat_hash_map<unsigned long long, CUdeviceptr> words_;
};

class FaultWords {
 public:
  uint32_t* wordFor(const Gpu& gpu, const std::vector<std::string>& messages) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(entries_, messages, &Entry::messages);
    if (found != entries_.end()) return found->word;
    uint32_t* word = entries_.size() % kWordsPerPage == 0 ? newPage(gpu) : entries_.back().word + 1;
    entries_.push_back({word, messages});
    return word;
  }

  void check() {
    const std::lock_guard lock(mutex_);
    for (const auto& [word, messages] : entries_) {
      const std::atomic_ref<uint32_t> fault(*word);
      if (fault.load(std::memory_order_relaxed) == 0) continue;
      throw Error(messages.at(fault.exchange(0) - 1) +
                  " (met by a kernel of an earlier call, whose results are invalid)");
    }
  }

 private:
  struct Entry {
    uint32_t* word;
    std::vector<std::string> messages;
  };

  // With unified addressing, its address is the same on the host and on every GPU.
  static uint32_t* newPage(const Gpu& gpu) {
    const GpuScope scope(gpu);
    const SetupScope setup;
    void* page = nullptr;
    FW_CUDA(cuMemHostAlloc, &page, kWordsPerPage * sizeof(uint32_t),
            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    std::fill_n(static_cast<uint32_t*>(page), kWordsPerPage, 0);
    return static_cast<uint32_t*>(page);
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

FaultWords& faultWords() {
  static auto* const words = new FaultWords;
  return *words;
}

}  // namespace

CUdeviceptr barrierWordOf(const Queue& queue) {
  static auto* const words = new std::vector<BarrierWords>(gpuCount());
  return isCapturing(queue.stream) ? 0 : (*words)[queue.gpu.ordinal].of(queue.stream);
}

CUdeviceptr faultWordFor(const Gpu& gpu, const std::vector<std::string>& messages) {
  return deviceAddress(faultWords().wordFor(gpu, messages));
}

void checkFaultWords() { faultWords().check(); }

}  // namespace fusewright::runtime
