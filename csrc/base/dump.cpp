#include "base/dump.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"

namespace fusewright {
namespace {

// In the order of `Dump`.
constexpr std::array<std::string_view, 12> kNames = {"fusion_ir",
                                                     "segments",
                                                     "schedule",
                                                     "passes",
                                                     "kernel_ir",
                                                     "buffer_reuse",
                                                     "buffer_reuse_verbose",
                                                     "buffer_reuse_json",
                                                     "buffer_reuse_html",
                                                     "cuda_kernel",
                                                     "ptx",
                                                     "launch"};

}  // namespace

bool dumpEnabled(Dump option) {
  const char* list = std::getenv("FUSEWRIGHT_DUMP");
  if (list == nullptr) return false;
  bool enabled = false;
  for (absl::string_view item : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    const std::string name(absl::StripAsciiWhitespace(item));
    FW_CHECK(std::ranges::find(kNames, name) != kNames.end(), "FUSEWRIGHT_DUMP has no option '",
             name, "'; valid ones are ", join(kNames));
    enabled |= name == kNames.at(static_cast<size_t>(option));
  }
  return enabled;
}

void dump(std::string_view text) {
  const std::string lines = str(text, text.ends_with('\n') ? "" : "\n");
  std::fwrite(lines.data(), 1, lines.size(), stdout);
  std::fflush(stdout);
}

}  // namespace fusewright
