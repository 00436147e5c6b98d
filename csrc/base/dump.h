// FUSEWRIGHT_DUMP: a comma-separated list of what to print to standard output while compiling.
#pragma once

#include <cstdint>
#include <string_view>

namespace fusewright {

enum class Dump : uint8_t {
  FusionIr,
  Segments,
  Schedule,
  Passes,
  KernelIr,
  BufferReuse,
  BufferReuseVerbose,
  BufferReuseJson,
  BufferReuseHtml,
  CudaKernel,
  Ptx,
  Launch,
};

// Throws, with the valid names, if the variable holds an unknown one.
bool dumpEnabled(Dump option);

// Prints `text` in one piece, so that threads do not interleave.
void dump(std::string_view text);

}  // namespace fusewright
