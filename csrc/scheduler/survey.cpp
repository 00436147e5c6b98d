#include "scheduler/survey.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "base/arithmetic.h"
#include "scheduler/vectors.h"

namespace fusewright {

Survey::Survey(const Situation& situation, const Segment& segment, const Target& target)
    : segment(segment),
      target(target),
      extents(evaluate(segment.extents, situation.bindings())),
      streams(streamsOf(situation, segment)) {
  for (size_t axis = 0; axis < extents.size(); ++axis)
    (segment.reduced[axis] ? width : rows) *= extents[axis];
  for (const Segment::Node& node : segment.nodes) instructions += instructionsFor(node);
  base.on_chip.resize(segment.nodes.size());
  base.is_uniform.resize(segment.nodes.size());
  const bool has_columns = std::ranges::any_of(segment.nodes, &Segment::Node::per_column);
  if (has_columns) base.rung = Schedule::Rung::Resident;

  // Sums down the columns may be all that is left to store, and have no stream.
  const Shape strides = streams.empty() ? Shape(extents.size()) : dominant().strides;
  std::vector<size_t>& order = base.order;
  order.resize(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t axis) {
    return extents[axis] == 1 || strides[axis] == 0 ? std::numeric_limits<int64_t>::max()
                                                    : std::abs(strides[axis]);
  });
  if (hasRows())
    base.kind = segment.reduced[order.back()] || has_columns ? Schedule::Kind::Inner
                                                             : Schedule::Kind::Outer;
  base.row_rank =
      std::ranges::stable_partition(order, [&](size_t axis) { return !segment.reduced[axis]; })
          .begin() -
      order.begin();
  chooseVector(streams, extents, floorPowerOfTwo(kMostUnrolledInstructions / instructions), base);
}

bool Survey::hasRows() const { return std::ranges::count(segment.reduced, true) > 0; }

const MemoryStream& Survey::dominant() const {
  return *std::ranges::max_element(streams, {}, [&](const MemoryStream& stream) {
    const auto axes = std::ssize(stream.strides) - std::ranges::count(stream.strides, 0);
    return std::tuple(hasRows() ? stream.per_element : !stream.load, axes, stream.element_bytes,
                      stream.load.has_value());
  });
}

int64_t Survey::unrollFor(int64_t bytes, const Schedule& schedule) const {
  constexpr int64_t kMostVectors = 8;
  int64_t per_vector = 0;
  for (const MemoryStream& stream : streams) {
    if (stream.load && (stream.per_element || !hasRows()) &&
        std::ranges::count(stream.strides, 0) == 0)
      per_vector += stream.element_bytes * schedule.vector;
  }
  return floorPowerOfTwo(
      std::min({bytes / std::max<int64_t>(per_vector, 2 * schedule.vector), kMostVectors,
                kMostUnrolledInstructions / (instructions * schedule.vector)}));
}

int64_t Survey::vectorsInRow(const Schedule& schedule) const {
  return ceilDiv(width + (schedule.anchor ? schedule.vector - 1 : 0), schedule.vector);
}

int64_t Survey::bytesOf(const std::vector<bool>& nodes, int at_least) const {
  int64_t bytes = 0;
  for (size_t id = 0; id < nodes.size(); ++id)
    bytes += nodes[id] ? std::max(sizeOf(segment.nodes[id].dtype), at_least) : 0;
  return bytes;
}

int64_t ceilPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}
int64_t floorPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}

int64_t rowThreads(int64_t threads) {
  return threads < kWarpSize ? ceilPowerOfTwo(threads) : roundUp(threads, kWarpSize);
}

}  // namespace fusewright
