// A block's tile of a stage: all of the reduced axes, and enough of the others that each large load
// and store has long consecutive runs in it.
#pragma once

#include "scheduler/stage/properties.h"
#include "scheduler/stage/thread_map.h"

namespace fusewright {

class Tiling {
 public:
  // Axes that follow one another in every large stream, and so are tiled as one.
  struct Side {
    std::vector<size_t> axes;  // outermost first
    bool is_reduced;
    int64_t extent;
    int64_t tile;
    bool isWhole() const { return tile >= extent; }
  };

  // The smallest tile. Keeps a reference.
  explicit Tiling(const StageProperties& properties);

  // Doubles the side that lengthens the shortest run, until the tile has that many elements.
  void growTo(int64_t elements);
  int64_t elements() const;
  int64_t rows() const;
  int64_t blocks() const;

  // The sides that a stream has, in its order in memory, outermost first.
  std::vector<size_t> orderOf(const MemoryStream& stream) const;
  std::vector<size_t> sidesThatAre(bool reduced) const;
  // What follows sees side i as axis i within a tile, and as axis i + sides.size() from tile to
  // tile.
  MemoryStream tiled(const MemoryStream& stream) const;
  ThreadMap threadMap(int64_t vector, std::vector<ThreadMap::Run> runs) const;
  // A buffer in shared memory that holds a tile's elements in this order.
  MemoryStream packedIn(const std::vector<size_t>& order, int element_bytes) const;

  std::vector<Side> sides;  // those of the rows first, each part in the dominant stream's order

 private:
  int64_t strideOf(const MemoryStream& stream, size_t side) const;

  const StageProperties* properties_;
};

}  // namespace fusewright
