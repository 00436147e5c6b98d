// Makes any bytes, such as a user's label, safe to show.
#pragma once

#include <string>
#include <string_view>

namespace fusewright::report {

// For a terminal: one line of valid UTF-8, with control characters and stray bytes as escapes.
std::string printable(std::string_view text);

// A quoted JSON string that is also safe inside an HTML script. A stray byte becomes U+FFFD.
std::string jsonString(std::string_view text);

}  // namespace fusewright::report
