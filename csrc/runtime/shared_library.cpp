#include "runtime/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include "base/error.h"

namespace fusewright::runtime {

SharedLibrary::SharedLibrary(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    failures_ += str("\n  ", dlerror());
  }
}

std::string SharedLibrary::path() const {
  link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void* SharedLibrary::find(const char* name) const {
  void* symbol = dlsym(handle_, name);
  FW_CHECK(symbol != nullptr, path(), " has no function ", name,
           "; update it, since Fusewright needs the libraries of CUDA 12 or later");
  return symbol;
}

}  // namespace fusewright::runtime
