// How a block's threads lie over a stage's axes, and what a warp's accesses then cost.
#pragma once

#include "scheduler/stage/traffic.h"

namespace fusewright {

struct ThreadMap {
  // Axes that are merged into one loop.
  struct Run {
    std::vector<size_t> axes;  // outermost first
    int64_t threads = 1;
    int64_t covered = 1;  // consecutive positions that one block takes
  };

  Shape extents;  // by axis
  int64_t vector = 1;
  std::vector<Run> runs;  // the first has the vector's lanes and the neighbouring threads
  size_t stepping = 0;    // the run along which a thread goes from one vector to the next
  const MemoryStream* anchor = nullptr;  // see StageLayout
};

// A gap after each run of elements in shared memory.
struct Padding {
  int64_t run = 1;
  int64_t gap = 0;
};

// Of one vector in each thread of a warp.
struct WarpAccess {
  int64_t width = 1;  // the lanes that one instruction moves
  bool is_realigned = false;
  double instructions = 1;  // of a thread, with its index arithmetic
  double cycles = 1;        // of the SM's load and store unit
  double sectors = 1;       // of global memory, summed over the instructions
};
WarpAccess globalAccess(const MemoryStream& stream, const ThreadMap& map);
WarpAccess sharedAccess(const MemoryStream& stream, const ThreadMap& map, const Padding& padding);

// The most lanes of a vector along `axes`, outermost first, that one aligned instruction moves.
int64_t alignedWidth(const MemoryStream& stream, const Shape& extents,
                     const std::vector<size_t>& axes, int64_t most);

// What one block touches of a stream.
struct Footprint {
  int64_t burst_bytes;  // in one consecutive piece
  bool is_aligned;      // the pieces start at sectors
  double readers;       // blocks that touch each element
};
Footprint footprintOf(const MemoryStream& stream, const ThreadMap& map);

}  // namespace fusewright
