// Compiles a fusion ahead of time, into one file. It needs NVRTC, but no GPU.
#pragma once

#include <string>
#include <vector>

#include "saved/program.h"

namespace fusewright {

// The size of one axis of an input, which must be symbolic. Both ends are included.
struct SizeRange {
  size_t input;
  size_t axis;
  int64_t least;
  int64_t most;
};

struct SaveOptions {
  std::vector<Target> targets = {};  // by default the current one
  // Each of their combinations gets a plan, and there may be 2^18. Other sizes are the example's.
  std::vector<SizeRange> ranges = {};
  std::vector<std::string> names = {};  // of the inputs, for messages and for weights
  size_t weights = 0;                   // how many of the last inputs are
  std::optional<std::vector<size_t>> returned = std::nullopt;  // among the outputs; by default all
  // Whether it may have external steps other than products, for which a run must have a handler.
  bool allows_handlers = false;
  LowerOptions lower = {};
};

// `example` gives types, sizes, the order of strides, alignment and integers; its memory is not
// read. The result is the file, loaded anew, and can also run in the simulator.
SavedProgram saveProgram(const Fusion& fusion, const Arguments& example, const std::string& path,
                         const SaveOptions& options = {});

}  // namespace fusewright
