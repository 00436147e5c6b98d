#include "report/escape.h"

#include <absl/strings/str_format.h>

#include <array>
#include <bit>
#include <optional>

namespace fusewright::report {
namespace {

struct Character {
  std::string_view bytes;
  std::optional<uint32_t> code;  // empty for a byte that is not valid UTF-8
};

Character takeCharacter(std::string_view& text) {
  constexpr std::array<uint32_t, 5> kLowestCode = {0, 0, 0x80, 0x800, 0x10000};  // by length
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t ones = std::countl_one(lead);
  const size_t length = ones == 0 ? 1 : ones;
  uint32_t code = lead & (0x7fU >> ones);
  bool valid = ones != 1 && length <= 4 && length <= text.size();
  for (size_t i = 1; valid && i < length; ++i) {
    valid = (text[i] & 0xc0) == 0x80;
    code = code << 6 | (text[i] & 0x3f);
  }
  valid = valid && code >= kLowestCode[length] && code <= 0x10ffff && (code >> 11) != 0x1b;
  const Character character{text.substr(0, valid ? length : 1),
                            valid ? std::optional(code) : std::nullopt};
  text.remove_prefix(character.bytes.size());
  return character;
}

// Line separators and marks that reverse the text's direction count too.
bool isControl(uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [bytes, code] = takeCharacter(text);
    if (!code) {
      result += absl::StrFormat("\\x%02x", static_cast<uint8_t>(bytes[0]));
    } else if (isControl(*code)) {
      result += absl::StrFormat("\\u%04x", *code);
    } else {
      result += bytes;
    }
  }
  return result;
}

std::string jsonString(std::string_view text) {
  std::string result = "\"";
  while (!text.empty()) {
    const auto [bytes, code] = takeCharacter(text);
    if (!code || isControl(*code) || *code == '<') {
      result += absl::StrFormat("\\u%04x", code.value_or(0xfffd));
      continue;
    }
    if (*code == '"' || *code == '\\') result += '\\';
    result += bytes;
  }
  return result + '"';
}

}  // namespace fusewright::report
