#include "saved/files.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <system_error>

#include "base/error.h"

namespace fusewright::saved {
namespace {

void checkCall(bool has_worked, const char* verb, const std::string& path) {
  FW_CHECK(has_worked, "cannot ", verb, " ", path, ": ", std::generic_category().message(errno));
}

}  // namespace

MappedFile mapFile(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  checkCall(file >= 0, "read", path);
  const absl::Cleanup closer = [&] { close(file); };
  struct stat status{};
  checkCall(fstat(file, &status) == 0, "read", path);
  FW_CHECK(S_ISREG(status.st_mode), "cannot read ", path, ": it is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
  checkCall(start != MAP_FAILED, "read", path);
  return {{start, [size](void* mapped) { munmap(mapped, size); }},
          {static_cast<const char*>(start), size}};
}

void writeAtomically(const std::string& path, const std::vector<std::string_view>& pieces) {
  const std::string draft = str(path, ".", std::random_device()(), ".draft");
  std::FILE* file = std::fopen(draft.c_str(), "wbxe");
  checkCall(file != nullptr, "write", path);
  const absl::Cleanup remover = [&] {
    std::fclose(file);
    unlink(draft.c_str());
  };
  for (const std::string_view piece : pieces) {
    checkCall(piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file) == 1, "write",
              path);
  }
  checkCall(std::fflush(file) == 0 && fsync(fileno(file)) == 0 &&
                std::rename(draft.c_str(), path.c_str()) == 0,
            "write", path);
}

}  // namespace fusewright::saved
