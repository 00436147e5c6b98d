#include "scheduler/stage/traffic.h"

#include <algorithm>

namespace fusewright {

std::vector<MemoryStream> streamsOf(const BoundFusion& bound, const Stage& stage) {
  const Shape extents = evaluate(stage.extents, bound.bindings());
  std::vector<MemoryStream> streams;
  const auto add = [&](MemoryStream stream, const TensorView* tensor, const auto& isUsed) {
    stream.element_bytes = sizeOf(tensor->dtype());
    stream.start = bound.misalignmentOf(tensor) + stream.start * stream.element_bytes;
    double bytes = stream.element_bytes;
    for (size_t axis = 0; axis < extents.size(); ++axis)
      bytes *= isUsed(axis) ? static_cast<double>(extents[axis]) : 1;
    stream.bytes =
        static_cast<int64_t>(std::min(bytes, static_cast<double>(bound.bytesOf(tensor))));
    streams.push_back(std::move(stream));
  };
  for (Stage::NodeId id = 0; id < stage.nodes.size(); ++id) {
    const Stage::Node& node = stage.nodes[id];
    if (node.kind != Stage::Node::Kind::Load) continue;
    Bindings at{{gatheredIndex(), 0}};
    for (const Expr& symbol : symbolsOf(node.address))
      at[symbol] = symbol.varies() ? 0 : bound.hint(symbol);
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
             (gathers && (node.per_element || !stage.reduced[axis]));
    });
  }
  for (MemoryStream& stream : streams) {
    const TensorView* source = stage.nodes[*stream.load].source;
    const MemoryStream& first = *std::ranges::find_if(streams, [&](const MemoryStream& each) {
      return stage.nodes[*each.load].source == source && each.strides == stream.strides;
    });
    if (&first != &stream && !stream.is_gather &&
        first.bytes + stream.bytes > bound.bytesOf(source))
      stream.lag = (first.start - stream.start) / stream.element_bytes;
  }
  for (const Stage::Store& store : stage.stores) {
    // The loops are best ordered as if a scatter's indices were consecutive.
    std::vector<Expr> strides = store.strides;
    if (store.scatter) std::ranges::replace(strides, Expr(0), store.scatter->stride);
    add({.strides = evaluate(strides, bound.bindings()),
         .start = 0,
         .per_element = store.per_element,
         .store = &store - stage.stores.data(),
         .is_gather = store.scatter.has_value()},
        store.tensor, [&](size_t axis) { return store.per_element || !stage.reduced[axis]; });
  }
  return streams;
}

bool isCommon(const Stage& stage, const MemoryStream& stream) {
  bool is_common = !stream.is_gather && std::ranges::count(stage.reduced, false) > 0;
  for (size_t axis = 0; axis < stage.reduced.size(); ++axis)
    is_common &= stage.reduced[axis] || stream.strides[axis] == 0;
  return is_common;
}

}  // namespace fusewright
