// Builds messages from values, with no stream or Abseil header in sight.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/data_type.h"  // Number is a std::variant, so its toString must come first

namespace fusewright {

// A type joins in by declaring its own `toString` beside itself.
inline std::string toString(std::string_view text) { return std::string(text); }
std::string toString(double value);  // the shortest text that reads back exactly
template <std::integral T>
std::string toString(T value) {
  return std::to_string(value);
}

template <class Range, class Format>
std::string join(const Range& items, std::string_view separator, Format format) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    first = false;
    text += format(item);
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return toString(item); });
}

template <class T>
std::string toString(const std::vector<T>& items) {
  return '[' + join(items) + ']';
}

template <class... Parts>
std::string str(const Parts&... parts) {
  std::string text;
  ((text += toString(parts)), ...);
  return text;
}

// "96 B", "16 KB", "1.5 MB".
std::string formatBytes(int64_t bytes);

}  // namespace fusewright
