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
  CUdeviceptr of(const Queue& queue) {
    const std::lock_guard lock(mutex_);
    if (isCapturing(queue.stream)) return newWord(queue.gpu);
    const uint64_t stream_id = streamId(queue.stream);
    if (const auto found = words_.find(stream_id); found != words_.end()) return found->second;
    if (words_.size() == kWordsPerPage) return 0;
    return words_[stream_id] = newWord(queue.gpu);
  }

 private:
  CUdeviceptr newWord(const Gpu& gpu) {
    if (taken_ == kWordsPerPage) {
      const SetupScope setup;
      const GpuScope primary(gpu);  // the page outlives a green context
      FW_CUDA(cuMemAlloc, &page_, kWordsPerPage * sizeof(uint32_t));
      FW_CUDA(cuMemsetD32Async, page_, 0, kWordsPerPage, gpu.own_stream);
      FW_CUDA(cuStreamSynchronize, gpu.own_stream);
      taken_ = 0;
    }
    return page_ + taken_++ * sizeof(uint32_t);
  }

  std::mutex mutex_;
  CUdeviceptr page_ = 0;
  size_t taken_ = kWordsPerPage;
  absl::flat_hash_map<uint64_t, CUdeviceptr> words_;
};

class FaultWords {
 public:
  std::shared_ptr<const uint32_t> wordFor(const Gpu& gpu,
                                          const std::vector<std::string>& messages) {
    const std::lock_guard lock(mutex_);
    auto entry = std::ranges::find(entries_, messages, &Entry::messages);
    if (entry == entries_.end()) entry = std::ranges::find_if(entries_, isFree);
    if (entry == entries_.end()) {
      uint32_t* word =
          entries_.size() % kWordsPerPage == 0 ? newPage(gpu) : entries_.back().word.get() + 1;
      entry = entries_.insert(entry, {{word, [](uint32_t* /*in_a_page*/) {}}});
    }
    entry->messages = messages;
    return entry->word;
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
    std::shared_ptr<uint32_t> word;
    std::vector<std::string> messages;
  };

  static bool isFree(const Entry& entry) {
    return entry.word.use_count() == 1 && std::atomic_ref(*entry.word).load() == 0;
  }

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
  return (*words)[queue.gpu.ordinal].of(queue);
}

std::shared_ptr<const uint32_t> faultWordFor(const Gpu& gpu,
                                             const std::vector<std::string>& messages) {
  return faultWords().wordFor(gpu, messages);
}

void checkFaultWords() { faultWords().check(); }

}  // namespace fusewright::runtime
