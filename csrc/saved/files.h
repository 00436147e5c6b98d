// Whole files. Each function throws an Error that names the path and the cause.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace fusewright::saved {

struct MappedFile {
  std::shared_ptr<void> owner;
  std::string_view bytes;  // writing to them leaves the file as it is
};
MappedFile mapFile(const std::string& path);

// A reader, or a crash, finds either the old file or all of the new one.
void writeAtomically(const std::string& path, const std::vector<std::string_view>& pieces);

}  // namespace fusewright::saved
