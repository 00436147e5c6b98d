#include "base/error.h"

#include <string_view>

namespace fusewright {

void failInternally(const char* file, int line, const std::string& what) {
  std::string_view path = file;
  path.remove_prefix(path.rfind('/') + 1);
  throw InternalError(str("Fusewright has a bug (", path, ":", line, "): ", what));
}

}  // namespace fusewright
