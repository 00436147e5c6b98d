// The exceptions that Fusewright throws. Mistakes in a program and bugs in the compiler differ in
// type, so that a caller can recover from the first without hiding the second.
#pragma once

#include <stdexcept>

#include "base/text.h"

namespace fusewright {

// The caller asked for something that cannot be done; the message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A schedule that would give a wrong value. The message names the tensor, the axis and a remedy.
class ScheduleError : public Error {
 public:
  using Error::Error;
};

// A run needs more of something (memory, shared memory, threads, resident blocks) than the GPU has.
class ResourceError : public Error {
 public:
  using Error::Error;
};

// A bug in Fusewright. The message is the cause, and then the program if there is one.
class InternalError : public std::logic_error {
 public:
  explicit InternalError(std::string_view cause, std::string_view program = {});

  std::string_view cause() const;
  // C++ that meets the same bug, or nothing for one outside planning, lowering and compiling.
  std::string_view program() const;

 private:
  size_t cause_length_;
  size_t program_length_;
};

[[noreturn]] void failInternally(const char* file, int line, const std::string& what);

}  // namespace fusewright

// Macros, so that the message is built only on failure.
#define FW_CHECK(condition, ...) \
  ((condition) ? void() : throw ::fusewright::Error(::fusewright::str(__VA_ARGS__)))
#define FW_BUG(...) ::fusewright::failInternally(__FILE__, __LINE__, ::fusewright::str(__VA_ARGS__))
#define FW_ASSERT(condition, ...) \
  ((condition) ? void() : FW_BUG(#condition __VA_OPT__(, ": ", ) __VA_ARGS__))
