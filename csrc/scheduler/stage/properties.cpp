#include "scheduler/stage/properties.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/arithmetic.h"

namespace fusewright {

StageProperties::StageProperties(const BoundFusion& bound, SharedGraph kernel, const Target& target)
    : bound(bound),
      graph(std::move(kernel)),
      stage(graph->stages[graph->main]),
      target(target),
      extents(evaluate(stage.extents, bound.bindings())),
      streams(streamsOf(bound, stage)) {
  for (size_t axis = 0; axis < extents.size(); ++axis)
    (stage.reduced[axis] ? width : rows) *= extents[axis];
  for (const Stage::Node& node : stage.nodes) instructions += instructionsFor(node);
  layout.is_uniform.resize(stage.nodes.size());

  // Sums down the columns may be all that is left to store, and have no stream.
  const Shape strides = streams.empty() ? Shape(extents.size()) : dominant().strides;
  std::vector<size_t>& order = layout.order;
  order.resize(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t axis) {
    return extents[axis] == 1 || strides[axis] == 0 ? std::numeric_limits<int64_t>::max()
                                                    : std::abs(strides[axis]);
  });
  memory_order = order;
  layout.along_rows =
      stage.hasRows() && (stage.reduced[order.back()] || graph->columns() != nullptr);
  layout.row_rank =
      std::ranges::stable_partition(order, [&](size_t axis) { return !stage.reduced[axis]; })
          .begin() -
      order.begin();
  chooseVector(floorPowerOfTwo(budgets.unrolled_instructions / instructions), layout);
}

const MemoryStream& StageProperties::dominant() const {
  return *std::ranges::max_element(streams, {}, [&](const MemoryStream& stream) {
    // A look-up of whole slices also moves along its index's axes, where it has no strides.
    const bool takes_slices = stream.is_gather && std::ranges::count(stream.strides, 1) > 0;
    const auto axes =
        std::ssize(stream.strides) - (takes_slices ? 0 : std::ranges::count(stream.strides, 0));
    return std::tuple(stage.hasRows() ? stream.per_element : !stream.load, axes,
                      stream.element_bytes, stream.load.has_value());
  });
}

int64_t StageProperties::unrollFor(int64_t bytes, int64_t vector) const {
  constexpr int64_t kMostVectors = 8;
  int64_t per_vector = 0;
  for (const MemoryStream& stream : streams) {
    if (stream.load && (stream.per_element || !stage.hasRows()) &&
        std::ranges::count(stream.strides, 0) == 0)
      per_vector += stream.element_bytes * vector;
  }
  return floorPowerOfTwo(std::min({bytes / std::max<int64_t>(per_vector, 2 * vector), kMostVectors,
                                   budgets.unrolled_instructions / (instructions * vector)}));
}

int64_t StageProperties::vectorsInRow(const StageLayout& chosen) const {
  return ceilDiv(width + (chosen.anchor ? chosen.vector - 1 : 0), chosen.vector);
}

Shape StageProperties::fingerprint() const {
  Shape words;
  const auto add = [&](const auto&... each) { (words.push_back(static_cast<int64_t>(each)), ...); };
  add(extents.size(), streams.size());
  for (size_t axis = 0; axis < extents.size(); ++axis)
    add(extents[axis], bool{stage.reduced[axis]}, stage.extents[axis].hash());
  for (const MemoryStream& stream : streams) {
    add(stream.start, stream.bytes, stream.element_bytes, stream.per_element,
        stream.store ? stage.stores[*stream.store].value : 0);
    words.insert(words.end(), stream.strides.begin(), stream.strides.end());
  }
  for (const Stage::Node& node : stage.nodes) {
    add(node.kind, node.dtype, node.approximate, node.address.hash(), node.operands.size());
    if (node.operation != nullptr) add(node.operation->opcode, node.operation->combiner);
    words.insert(words.end(), node.operands.begin(), node.operands.end());
  }
  return words;
}

bool StageProperties::isLarge(const MemoryStream& stream) const {
  constexpr int64_t kSmallestShare = 8;
  return stream.bytes * kSmallestShare > std::ranges::max(streams, {}, &MemoryStream::bytes).bytes;
}

int64_t StageProperties::bytesOf(const std::vector<bool>& nodes, int at_least) const {
  int64_t bytes = 0;
  for (size_t id = 0; id < nodes.size(); ++id)
    bytes += nodes[id] ? std::max(sizeOf(stage.nodes[id].dtype), at_least) : 0;
  return bytes;
}

}  // namespace fusewright
