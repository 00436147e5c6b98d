// A library opened at run time, so that Fusewright itself loads on a machine that lacks it.
#pragma once

#include <string>
#include <vector>

namespace fusewright::runtime {

// It stays open for good, since destructors of static objects may still call it.
class SharedLibrary {
 public:
  // Opens the first of `paths` that it can.
  explicit SharedLibrary(const std::vector<std::string>& paths);

  bool isOpen() const { return handle_ != nullptr; }
  // The loader's complaint about each path that failed, a line each.
  const std::string& failures() const { return failures_; }
  // The file that the loader found.
  std::string path() const;
  // Throws if there is no such symbol.
  void* find(const char* name) const;

 private:
  void* handle_ = nullptr;
  std::string failures_;
};

}  // namespace fusewright::runtime

// Declares a member that points to the function of this name in `library`. NVIDIA's headers rename
// functions to their versioned symbols with macros, so the name is expanded before it is quoted.
#define FW_QUOTE(name) #name
#define FW_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.find(FW_QUOTE(name)))
