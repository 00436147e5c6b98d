#include "base/text.h"

#include <array>
#include <charconv>
#include <cmath>

namespace fusewright {

std::string toString(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

std::string formatBytes(int64_t bytes) {
  constexpr std::array kUnits = {" B", " KB", " MB", " GB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return str(std::round(amount * 10) / 10, kUnits[unit]);
}

}  // namespace fusewright
