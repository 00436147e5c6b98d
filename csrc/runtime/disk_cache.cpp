// An entry is one file: a line with the checksum of the rest, the key's length, the key, the value.
#include "runtime/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/checksum.h"
#include "base/text.h"

namespace fusewright::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".entry";

std::string digest(std::string_view bytes) { return toString(checksumOf(bytes)); }

std::string framed(std::string_view key) { return str(key.size(), "\n", key); }

bool isOursAlone(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool isSafeFolder(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && isOursAlone(status);
}

// The open file is what is checked, since its path may lead elsewhere by now.
std::string readIfOursAlone(const std::string& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return {};
  std::string contents;
  struct stat status{};
  if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && isOursAlone(status)) {
    contents.resize(status.st_size);
    if (read(file, contents.data(), contents.size()) != status.st_size) contents.clear();
  }
  close(file);
  return contents;
}

}  // namespace

// The count starts high, so that a process's first store looks at what earlier ones left.
DiskCache::DiskCache(std::string folder, uint64_t max_bytes)
    : folder_(std::move(folder)), max_bytes_(max_bytes), bytes_since_trim_(max_bytes) {}

std::string DiskCache::pathOf(std::string_view key) const {
  return str(folder_, "/", digest(key), kExtension);
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (!isSafeFolder(folder_)) return std::nullopt;
  const std::string path = pathOf(key);
  const std::string contents = readIfOursAlone(path);
  const std::string_view rest = std::string_view(contents).substr(contents.find('\n') + 1);
  const std::string prefix = framed(key);
  if (!contents.starts_with(digest(rest) + "\n") || !rest.starts_with(prefix)) return std::nullopt;
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // marks it as recently used
  return std::string(rest.substr(prefix.size()));
}

bool DiskCache::makePrivateFolder() const {
  fs::path made;
  for (const fs::path& part : fs::path(folder_)) mkdir((made /= part).c_str(), S_IRWXU);
  // The mode of what a link leads to is not ours to change.
  const int folder = ::open(folder_.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW);
  if (folder >= 0) {
    struct stat status{};
    if (fstat(folder, &status) == 0 && status.st_uid == geteuid() &&
        (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
      if (!isOursAlone(status)) trim(0);
      fchmod(folder, status.st_mode & S_IRWXU);
    }
    close(folder);
  }
  return isSafeFolder(folder_);
}

void DiskCache::store(std::string_view key, std::string_view value) {
  if (!makePrivateFolder()) return;
  const std::string rest = str(framed(key), value);
  const std::string contents = str(digest(rest), "\n", rest);
  const std::string path = pathOf(key);

  // Renamed into place, so that a reader sees all of it or none.
  std::string draft = path + ".XXXXXX";
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return;
  const bool written = write(file, contents.data(), contents.size()) == std::ssize(contents);
  if (close(file) != 0 || !written || rename(draft.c_str(), path.c_str()) != 0) {
    unlink(draft.c_str());
  }

  // Listing the folder is slow, so it waits until the room that the last trim left is used up.
  bytes_since_trim_ += contents.size();
  if (bytes_since_trim_ > max_bytes_ / 8) {
    bytes_since_trim_ = 0;
    trim(max_bytes_ - max_bytes_ / 8);
  }
}

void DiskCache::trim(uint64_t kept_bytes) const {
  struct Entry {
    fs::file_time_type used;
    uint64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error), end; !error && file != end;
       file.increment(error)) {
    // Drafts that a crash left behind match too.
    if (file->path().filename().string().find(kExtension) == std::string::npos) continue;
    std::error_code gone;
    Entry entry{file->last_write_time(gone), file->file_size(gone), file->path()};
    if (!gone) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uint64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > kept_bytes) fs::remove(entry.path, error);
  }
}

std::string kernelCacheFolder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && cache[0] == '/') return str(cache, "/fusewright/kernels");
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] == '/' ? str(home, "/.cache/fusewright/kernels") : "";
}

}  // namespace fusewright::runtime
