#include "base/error.h"

#include <string_view>

namespace fusewright {
namespace {

// A zero byte, which a label may hold, would end the message.
std::string messageOf(std::string_view cause, std::string_view program) {
  std::string message;
  for (const char byte : cause) message += byte == '\0' ? ' ' : byte;
  if (program.empty()) return message;
  return str(
      message,
      "\nPlease report it with this program, which `tools/run FILE.cpp` runs with no GPU:\n\n",
      program);
}

}  // namespace

InternalError::InternalError(std::string_view cause, std::string_view program)
    : std::logic_error(messageOf(cause, program)),
      cause_length_(cause.size()),
      program_length_(program.size()) {}

std::string_view InternalError::cause() const { return {what(), cause_length_}; }

std::string_view InternalError::program() const {
  const std::string_view message = what();
  return message.substr(message.size() - program_length_);
}

void failInternally(const char* file, int line, const std::string& what) {
  std::string_view path = file;
  path.remove_prefix(path.rfind('/') + 1);
  throw InternalError(str("Fusewright has a bug (", path, ":", line, "): ", what));
}

}  // namespace fusewright
