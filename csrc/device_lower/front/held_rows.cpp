#include "device_lower/front/held_rows.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "kernel_ir/combiners.h"

namespace fusewright {

HeldRows::HeldRows(const Frame& frame, const Operation& operation)
    : frame(frame), operation(operation), depth(frame.storage.accumulatorDepth(&operation)) {
  const Domain& domain = operation.domain;
  for (const Transform& merge : domain.transforms()) {
    if (!merge.isSplit() &&
        std::ranges::count(domain.ancestry({merge.whole}), domain.root()[operation.along]) > 0)
      refuse("is merged with another; only split it");
  }
  const Indexer indexer(frame, operation, Indexer::Extent::Everything);
  for (const TensorView* output : operation.outputs) {
    const kir::Access access = indexer.write(frame.storage.accumulatorOf(output));
    elements.buffers.push_back(access.buffer);
    elements.index = access.index;
  }
  const std::vector<LoopNests::Level>& levels = frame.nests.placementOf(&operation).levels;
  const auto addHeld = [&](size_t level, Loops& loops) {
    kir::For loop = frame.loops.loop(levels[level].loop);
    if (isLaunch(loop.type)) {
      loop.extent = frame.kernel.launch[loop.type];
    } else {
      loop.type = ParallelType::Unroll;
    }
    if (loop.extent != 1 && (isLaunch(loop.type) ? &loops == &parts : level >= depth))
      loops.push_back(std::move(loop));
  };
  const Axes axes = operation.partsOfAxis();
  for (const IterDomain* axis : std::views::reverse(axes)) {
    const auto level = std::ranges::find(levels, axis, &LoopNests::Level::axis);
    if (level != levels.end()) addHeld(level - levels.begin(), parts);
  }
  for (size_t level = depth; level < levels.size(); ++level) {
    if (std::ranges::count(axes, levels[level].axis) == 0) addHeld(level, others);
  }
}

Rank HeldRows::rankIn(const Loops& loops) {
  Rank rank;
  for (const kir::For& loop : loops) rank.prepend(loop.index, loop.extent);
  return rank;
}

Rank HeldRows::rankAmong(std::span<const ParallelType> types,
                         const std::vector<ParallelType>& left_out) const {
  Rank rank;
  for (const ParallelType type : types) {
    if (std::ranges::count(left_out, type) == 0)
      rank.prepend(kir::launchIndex(type), frame.kernel.launch[type]);
  }
  return rank;
}

HeldRows::Lanes HeldRows::lanesAlong(ParallelType type) const {
  const auto inner = std::span(kThreadTypes.begin(), std::ranges::find(kThreadTypes, type));
  const int64_t stride = rankAmong(inner, {}).count.asConstant().value_or(0);
  if (stride == 0 || kWarpSize % stride != 0 ||
      floorMod(frame.kernel.threadsPerBlock(), kWarpSize) != 0)
    return {};
  const int64_t count =
      std::gcd(frame.kernel.launch[type].asConstant().value_or(1), kWarpSize / stride);
  return {count, stride, floorMod(kir::launchIndex(type), count)};
}

HeldRows::Place HeldRows::allocate(const char* role, MemoryType memory, const Rank& rank,
                                   kir::Body& body) const {
  kir::Kernel& kernel = frame.kernel;
  Place place{.index = rank.index};
  for (const TensorView* output : operation.outputs) {
    std::string name = str(output->name(), "_", role);
    if (std::ranges::count(kernel.buffers, name, &kir::Buffer::name) > 0)
      name += str(kernel.buffers.size());
    place.buffers.push_back(
        kernel.addBuffer({.name = name,
                          .dtype = output->dtype(),
                          .memory = memory,
                          .elements = rank.count,
                          .note = memory == MemoryType::Local ? "" : operation.name + " scratch",
                          .crosses_blocks = memory == MemoryType::Global,
                          .is_scratch = true}));
    if (memory != MemoryType::Global) body.push_back({kir::Allocate{place.buffers.back()}});
  }
  return place;
}

HeldRows::Tuple HeldRows::get(const Place& place, const Guard& guard) const {
  return kir::loadTuple(frame.kernel, place.buffers, place.index, guard);
}

kir::Stmt HeldRows::set(const Place& place, Tuple tuple) {
  return kir::storeTuple(place.buffers, place.index, std::move(tuple));
}

HeldRows::Tuple HeldRows::identity() const {
  Tuple tuple;
  for (const TensorView* output : operation.outputs)
    tuple.push_back(kir::constant(operation.identity(tuple.size()), output->dtype()));
  return tuple;
}

HeldRows::Tuple HeldRows::choose(const Guard& guard, Tuple where_true, const Tuple& where_false) {
  for (size_t i = 0; i < where_true.size(); ++i)
    where_true[i] = kir::choose(guard, where_true[i], where_false[i]);
  return where_true;
}

void HeldRows::shuffle(const Place& to, const Place& from, const Lanes& lanes, const Expr& position,
                       kir::Body& body) const {
  const Expr lane = floorMod(
      rankAmong(kThreadTypes, {}).index + (position - lanes.index) * lanes.stride + kWarpSize,
      kWarpSize);
  for (size_t i = 0; i < to.buffers.size(); ++i)
    body.push_back(
        {kir::Shuffle{{to.buffers[i], to.index}, {from.buffers[i], from.index}, 0, lane}});
}

void HeldRows::refuse(const std::string& why) const {
  throw ScheduleError(
      str(describe(operation.outputs[0]), ": the axis of its ", operation.name, " ", why));
}

}  // namespace fusewright
