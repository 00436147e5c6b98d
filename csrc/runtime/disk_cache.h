// A bounded store of byte strings in a folder, which threads and processes may share. It never
// fails: whatever goes wrong, an entry is just not found.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fusewright::runtime {

class DiskCache {
 public:
  // With an empty `folder` it keeps nothing. Past `max_bytes` the least recently used entries go.
  DiskCache(std::string folder, uint64_t max_bytes);

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value);

 private:
  std::string pathOf(std::string_view key) const;
  void trim() const;

  std::string folder_;
  uint64_t max_bytes_;
  std::atomic<uint64_t> bytes_since_trim_;
};

// fusewright/kernels in the user's cache folder, or empty if there is none.
std::string kernelCacheFolder();

}  // namespace fusewright::runtime
