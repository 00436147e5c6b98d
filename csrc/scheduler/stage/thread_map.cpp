#include "scheduler/stage/thread_map.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>
#include <span>

#include "base/arithmetic.h"
#include "machine/machine.h"

namespace fusewright {
namespace {

constexpr double kInstructionsToDivide = 3;  // a quotient and a remainder, by multiplication
constexpr double kInstructionsToRealign = 14;

// How an address follows the position in a run of axes.
struct Progress {
  int64_t step = 0;    // between neighbours
  int64_t length = 1;  // of the innermost part that has this step throughout
  int divisions = 0;
};

Progress progressAlong(const MemoryStream& stream, const Shape& extents,
                       const std::vector<size_t>& axes) {
  Progress progress;
  std::optional<int64_t> expected;
  for (const size_t axis : std::views::reverse(axes)) {
    if (extents[axis] == 1) continue;
    if (!expected) progress.step = stream.strides[axis];
    progress.divisions += expected && stream.strides[axis] != *expected ? 1 : 0;
    if (progress.divisions == 0) progress.length *= extents[axis];
    expected = stream.strides[axis] * extents[axis];
  }
  return progress;
}

int64_t offsetOf(const MemoryStream& stream, const ThreadMap& map, const ThreadMap::Run& run,
                 int64_t position) {
  int64_t offset = 0;
  for (const size_t axis : std::views::reverse(run.axes)) {
    offset += floorMod(position, map.extents[axis]) * stream.strides[axis];
    position = floorDiv(position, map.extents[axis]);
  }
  return offset;
}

using WarpOffsets = std::array<int64_t, kWarpSize>;

// Of each thread's first lane, in elements, one step away from the origin. That shows the
// misalignment that later rows have.
WarpOffsets offsetsInWarp(const MemoryStream& stream, const ThreadMap& map) {
  WarpOffsets offsets = {};
  for (int64_t thread = 0; thread < kWarpSize; ++thread) {
    int64_t rest = thread;
    for (const ThreadMap::Run& run : map.runs) {
      const int64_t lanes = &run == map.runs.data() ? map.vector : 1;
      offsets.at(thread) += offsetOf(stream, map, run, (rest % run.threads + run.threads) * lanes);
      rest /= run.threads;
    }
  }
  return offsets;
}

double countDistinct(const WarpOffsets& sorted, const MemoryStream& stream, int64_t access_bytes,
                     int64_t unit) {
  int64_t count = 0;
  int64_t next = std::numeric_limits<int64_t>::min();
  for (const int64_t offset : sorted) {
    const int64_t start = stream.start + offset * stream.element_bytes;
    const int64_t end = floorDiv(start + access_bytes - 1, unit) + 1;
    count += end - std::clamp(next, floorDiv(start, unit), end);
    next = end;
  }
  return static_cast<double>(count);
}

// All but its cycles and sectors. Gives the number of its memory instructions too.
std::pair<WarpAccess, int64_t> instructionsOf(const MemoryStream& stream, const ThreadMap& map,
                                              bool may_realign) {
  const std::vector<size_t>& axes = map.runs[0].axes;
  const Progress lanes = progressAlong(stream, map.extents, axes);
  const int64_t full = std::min<int64_t>(map.vector, kMaxVectorBytes / stream.element_bytes);
  // The lanes of a piece share their divisions.
  const int64_t piece = lanes.divisions == 0 ? map.vector : std::gcd(lanes.length, map.vector);
  WarpAccess access{.width = alignedWidth(stream, map.extents, axes, full)};
  if (map.anchor != nullptr) {
    access.width = stream.strides == map.anchor->strides && lanes.step == 1 ? full : 1;
  }
  access.is_realigned = may_realign && lanes.step == 1 && piece >= full && !stream.is_gather &&
                        full * stream.element_bytes == kMaxVectorBytes && 2 * access.width < full;
  if (access.is_realigned) access.width = full;
  const bool is_uniform = lanes.step == 0 && piece == map.vector && !stream.is_gather;
  const int64_t count = is_uniform ? 1 : map.vector / access.width * (access.is_realigned ? 2 : 1);

  const int steps = progressAlong(stream, map.extents, map.runs[map.stepping].axes).divisions;
  const int divisions =
      (piece < map.vector && map.stepping == 0 ? lanes.divisions * static_cast<int>(count) : steps);
  access.instructions = static_cast<double>(count) + kInstructionsToDivide * divisions +
                        (access.is_realigned ? kInstructionsToRealign * count / 2 : 0);
  return {access, count};
}

}  // namespace

int64_t alignedWidth(const MemoryStream& stream, const Shape& extents,
                     const std::vector<size_t>& axes, int64_t most) {
  const Progress progress = progressAlong(stream, extents, axes);
  if (progress.step != 1) return 1;
  int64_t width = std::gcd(most, stream.start / stream.element_bytes);
  // Only the very last vector may be partial.
  if (progress.divisions > 0) width = std::gcd(width, progress.length);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const bool is_inside =
        std::ranges::count(axes, axis) > 0 && std::abs(stream.strides[axis]) < progress.length;
    if (!is_inside && extents[axis] > 1) width = std::gcd(width, stream.strides[axis]);
  }
  return width;
}

WarpAccess globalAccess(const MemoryStream& stream, const ThreadMap& map) {
  auto [access, count] = instructionsOf(stream, map, stream.load.has_value());
  WarpOffsets offsets = offsetsInWarp(stream, map);
  std::ranges::sort(offsets);
  const int64_t bytes = access.width * stream.element_bytes;
  access.cycles =
      static_cast<double>(count) * countDistinct(offsets, stream, bytes, kBanks * kBankBytes);
  access.sectors = static_cast<double>(count) * countDistinct(offsets, stream, bytes, kSectorBytes);
  return access;
}

WarpAccess sharedAccess(const MemoryStream& stream, const ThreadMap& map, const Padding& padding) {
  auto [access, count] = instructionsOf(stream, map, /*may_realign=*/false);
  WarpOffsets offsets = offsetsInWarp(stream, map);
  const int64_t bytes = access.width * stream.element_bytes;
  // Wide accesses are served half or a quarter of a warp at a time.
  const int64_t at_once = std::min(kWarpSize, kBanks * kBankBytes / bytes);
  access.cycles = 0;
  for (int64_t first = 0; first < kWarpSize; first += at_once) {
    const std::span<int64_t> served = std::span(offsets).subspan(first, at_once);
    std::ranges::sort(served);
    std::array<int, kBanks> words_in_bank = {};
    int64_t next = 0;
    for (const int64_t offset : served) {
      const int64_t start = (offset + offset / padding.run * padding.gap) * stream.element_bytes;
      for (next = std::max(next, start / kBankBytes); next * kBankBytes < start + bytes; ++next)
        ++words_in_bank.at(next % kBanks);
    }
    access.cycles += static_cast<double>(count * std::ranges::max(words_in_bank));
  }
  return access;
}

Footprint footprintOf(const MemoryStream& stream, const ThreadMap& map) {
  Shape box(map.extents.size(), 1);
  for (const ThreadMap::Run& run : map.runs) {
    int64_t rest = run.covered;
    for (const size_t axis : std::views::reverse(run.axes)) {
      box[axis] = std::clamp<int64_t>(map.extents[axis], 1, std::max<int64_t>(rest, 1));
      rest = floorDiv(rest, map.extents[axis]);
    }
  }
  Footprint footprint{1, stream.start % kSectorBytes == 0, 1};
  std::vector<size_t> axes(box.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](size_t axis) { return std::abs(stream.strides[axis]); });
  for (const size_t axis : axes) {
    const int64_t stride = std::abs(stream.strides[axis]);
    if (stride == 0) {
      footprint.readers *= static_cast<double>(ceilDiv(map.extents[axis], box[axis]));
    } else if (stride == footprint.burst_bytes && box[axis] > 1) {
      footprint.burst_bytes *= box[axis];
    } else if (map.extents[axis] > 1) {
      footprint.is_aligned &= stride * stream.element_bytes % kSectorBytes == 0;
    }
  }
  footprint.burst_bytes *= stream.element_bytes;
  footprint.is_aligned &= footprint.burst_bytes % kSectorBytes == 0;
  return footprint;
}

}  // namespace fusewright
