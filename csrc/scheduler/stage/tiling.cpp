#include "scheduler/stage/tiling.h"

#include <numeric>
#include <ranges>

#include "base/arithmetic.h"

namespace fusewright {

Tiling::Tiling(const StageProperties& properties) : properties_(&properties) {
  for (const size_t axis : properties.layout.order) {
    const bool is_reduced = properties.stage.reduced[axis];
    const int64_t extent = properties.extents[axis];
    const bool continues =
        !sides.empty() && sides.back().is_reduced == is_reduced && axis != properties.interleaved &&
        sides.back().axes[0] != properties.interleaved &&
        std::ranges::all_of(properties.streams, [&](const MemoryStream& stream) {
          return !properties.isLarge(stream) || extent == 1 || sides.back().extent == 1 ||
                 strideOf(stream, sides.size() - 1) == stream.strides[axis] * extent;
        });
    Side& side = continues ? sides.back() : sides.emplace_back(Side{{}, is_reduced, 1, 1});
    side.axes.push_back(axis);
    side.extent *= extent;
    side.tile = is_reduced ? side.extent : 1;
  }
}

int64_t Tiling::strideOf(const MemoryStream& stream, size_t side) const {
  for (const size_t axis : std::views::reverse(sides[side].axes)) {
    if (properties_->extents[axis] > 1) return stream.strides[axis];
  }
  return stream.strides[sides[side].axes.back()];
}

void Tiling::growTo(int64_t wanted) {
  while (elements() * 3 < wanted * 2) {
    std::pair<int64_t, Side*> shortest = {std::numeric_limits<int64_t>::max(), nullptr};
    for (const MemoryStream& stream : properties_->streams) {
      if (!properties_->isLarge(stream)) continue;
      const std::vector<size_t> order = orderOf(stream);
      int64_t bytes = stream.element_bytes;
      for (const size_t side : std::views::reverse(order)) {
        bytes *= sides[side].tile;
        if (sides[side].isWhole() || strideOf(stream, side) == 0 ||
            sides[side].axes[0] == properties_->interleaved)
          continue;
        if (bytes < shortest.first) shortest = {bytes, &sides[side]};
        break;
      }
    }
    Side* side = shortest.second;
    if (side == nullptr) return;
    // A last tile with little in it would take as long as a full one.
    side->tile = side->extent <= side->tile * 3 ? side->extent : side->tile * 2;
  }
}

int64_t Tiling::elements() const {
  int64_t count = 1;
  for (const Side& side : sides) count *= side.tile;
  return count;
}

int64_t Tiling::rows() const { return elements() / properties_->width; }

int64_t Tiling::blocks() const {
  int64_t count = 1;
  for (const Side& side : sides) count *= ceilDiv(side.extent, side.tile);
  return count;
}

std::vector<size_t> Tiling::orderOf(const MemoryStream& stream) const {
  std::vector<size_t> order(stream.per_element ? sides.size() : sidesThatAre(false).size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t side) {
    const int64_t stride = std::abs(strideOf(stream, side));
    return stride == 0 ? std::numeric_limits<int64_t>::max() : stride;
  });
  return order;
}

std::vector<size_t> Tiling::sidesThatAre(bool reduced) const {
  std::vector<size_t> found;
  for (size_t side = 0; side < sides.size(); ++side) {
    if (sides[side].is_reduced == reduced) found.push_back(side);
  }
  return found;
}

MemoryStream Tiling::tiled(const MemoryStream& stream) const {
  MemoryStream result = stream;
  result.strides.assign(2 * sides.size(), 0);
  for (size_t side = 0; side < sides.size(); ++side) {
    result.strides[side] = strideOf(stream, side);
    result.strides[sides.size() + side] = strideOf(stream, side) * sides[side].tile;
  }
  return result;
}

ThreadMap Tiling::threadMap(int64_t vector, std::vector<ThreadMap::Run> runs) const {
  ThreadMap map{Shape(2 * sides.size()), vector, std::move(runs)};
  for (size_t side = 0; side < sides.size(); ++side) {
    map.extents[side] = sides[side].tile;
    map.extents[sides.size() + side] = ceilDiv(sides[side].extent, sides[side].tile);
  }
  return map;
}

MemoryStream Tiling::packedIn(const std::vector<size_t>& order, int element_bytes) const {
  MemoryStream buffer{
      .strides = Shape(2 * sides.size()), .start = 0, .element_bytes = element_bytes};
  int64_t stride = 1;
  for (const size_t side : std::views::reverse(order)) {
    buffer.strides[side] = stride;
    stride *= sides[side].tile;
  }
  buffer.bytes = stride * element_bytes;
  return buffer;
}

}  // namespace fusewright
