#include "codegen/comments.h"

namespace fusewright::codegen {

std::string escapeForComment(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string escaped;
  for (const unsigned char c : text) {
    const bool ends_comment = c == '/' && escaped.ends_with('*');
    const bool starts_trigraph = c == '?' && escaped.ends_with('?');
    if (c < ' ' || c > '~' || c == '\\' || ends_comment || starts_trigraph) {
      escaped += {'\\', 'x', kDigits[c / 16], kDigits[c % 16]};
    } else {
      escaped += static_cast<char>(c);
    }
  }
  return escaped;
}

std::string labelComment(const kir::Buffer& buffer) {
  return buffer.label.empty() ? "" : "  // " + escapeForComment(buffer.label.substr(0, 80));
}

}  // namespace fusewright::codegen
