#include "scheduler/traffic.h"

#include <algorithm>

namespace fusewright {

std::vector<MemoryStream> streamsOf(const Situation& situation, const Segment& segment) {
  const Shape extents = evaluate(segment.extents, situation.bindings());
  std::vector<MemoryStream> streams;
  const auto add = [&](MemoryStream stream, const TensorView* tensor, const auto& isUsed) {
    stream.element_bytes = sizeOf(tensor->dtype());
    stream.start = situation.misalignmentOf(tensor) + stream.start * stream.element_bytes;
    double bytes = stream.element_bytes;
    for (size_t axis = 0; axis < extents.size(); ++axis)
      bytes *= isUsed(axis) ? static_cast<double>(extents[axis]) : 1;
    stream.bytes =
        static_cast<int64_t>(std::min(bytes, static_cast<double>(situation.bytesOf(tensor))));
    streams.push_back(std::move(stream));
  };
  for (Segment::NodeId id = 0; id < segment.nodes.size(); ++id) {
    const Segment::Node& node = segment.nodes[id];
    if (node.kind != Segment::Node::Kind::Load || node.per_column || node.is_factor) continue;
    Bindings at{{gatheredIndex(), 0}};
    for (const Expr& symbol : symbolsOf(node.address))
      at[symbol] = symbol.varies() ? 0 : situation.valueOf(symbol);
    MemoryStream stream{
        .load = id, .start = evaluate(node.address, at), .per_element = node.per_element};
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      at[coordinate(axis)] = 1;
      stream.strides.push_back(evaluate(node.address, at) - stream.start);
      at[coordinate(axis)] = 0;
    }
    const bool gathers = stream.is_gather = !node.operands.empty();
    add(std::move(stream), node.source, [&](size_t axis) {
      return node.address.contains(coordinate(axis)) ||
             (gathers && (node.per_element || !segment.reduced[axis]));
    });
  }
  for (const Segment::Store& store : segment.stores) {
    if (store.per_column) continue;
    add({.strides = evaluate(store.strides, situation.bindings()),
         .start = 0,
         .per_element = store.per_element,
         .store = &store - segment.stores.data()},
        store.tensor, [&](size_t axis) { return store.per_element || !segment.reduced[axis]; });
  }
  return streams;
}

bool isCommon(const Segment& segment, const MemoryStream& stream) {
  bool is_common = !stream.is_gather && std::ranges::count(segment.reduced, false) > 0;
  for (size_t axis = 0; axis < segment.reduced.size(); ++axis)
    is_common &= segment.reduced[axis] || stream.strides[axis] == 0;
  return is_common;
}

}  // namespace fusewright
