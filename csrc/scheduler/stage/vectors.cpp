// How wide a stage's accesses can be.

#include <algorithm>
#include <ranges>

#include "scheduler/stage/properties.h"

namespace fusewright {
namespace {

// In a shorter row, the two partial vectors at its ends cost more than the whole ones save.
constexpr int64_t kFewestVectorsInRaggedRow = 6;

struct Run {
  int64_t length = 1;
  bool spans_all = true;
  bool is_aligned = true;
};

Run runOf(const MemoryStream& stream, const Shape& extents, const std::vector<size_t>& axes,
          int64_t width) {
  Run run;
  std::vector<bool> in_run(extents.size());
  for (const size_t axis : std::views::reverse(axes)) {
    run.spans_all = stream.strides[axis] == run.length || extents[axis] == 1;
    if (!run.spans_all) break;
    in_run[axis] = true;
    run.length *= extents[axis];
  }
  const int64_t lanes = std::min<int64_t>(width, kMaxVectorBytes / stream.element_bytes);
  run.is_aligned = stream.start % (lanes * stream.element_bytes) == 0;
  for (size_t axis = 0; axis < extents.size(); ++axis)
    run.is_aligned &= in_run[axis] || stream.strides[axis] % lanes == 0;
  return run;
}

// A load that is not aligned can still be made of two vectors that are.
bool suits(const MemoryStream& stream, const Run& run, int64_t width, bool may_end_in_part) {
  const bool realigns =
      stream.load && !stream.is_gather && width * stream.element_bytes >= kMaxVectorBytes;
  return (run.length % width == 0 || (run.spans_all && may_end_in_part && !stream.is_gather)) &&
         (run.is_aligned || realigns);
}

}  // namespace

bool packs(const MemoryStream& stream, const Shape& extents, const std::vector<size_t>& axes,
           int64_t width) {
  const Run run = runOf(stream, extents, axes, width);
  return run.length % width == 0 && run.is_aligned;
}

void StageProperties::chooseVector(int64_t most, StageLayout& chosen) const {
  const bool is_inner = chosen.along_rows;
  const std::vector<size_t> axes = chosen.vectorAxes();
  if (axes.empty()) return;

  std::vector<const MemoryStream*> moving;
  int narrowest = sizeof(int64_t);
  int widest = 1;
  for (const MemoryStream& stream : streams) {
    if (stream.strides[axes.back()] == 0 && !stream.is_gather) {
      if (stream.load) chosen.is_uniform[*stream.load] = true;
    } else if (stream.per_element || !stage.hasRows()) {
      moving.push_back(&stream);
      narrowest = std::min(narrowest, stream.element_bytes);
      // A store in two halves would write each sector twice; a load's second half hits the cache.
      if (std::ranges::count(stream.strides, 0) == 0)
        widest = std::max(widest, stream.element_bytes * (stream.store ? 2 : 1));
    }
  }
  int64_t extent = 1;
  for (const size_t axis : axes) extent *= extents[axis];
  const int64_t full = std::min({kMaxVectorBytes / narrowest, 2 * kMaxVectorBytes / widest, most});

  // Only loads can be realigned, so the vectors follow a store if there is one.
  const auto anchor = std::ranges::max_element(moving, {}, [](const MemoryStream* each) {
    return std::pair(each->store.has_value(), each->bytes);
  });
  if (is_inner && graph->columns() == nullptr && anchor != moving.end() && !(*anchor)->is_gather &&
      extent >= kFewestVectorsInRaggedRow * full && full > 1 &&
      runOf(**anchor, extents, axes, full).spans_all && !packs(**anchor, extents, axes, full)) {
    chosen.anchor = **anchor;
    chosen.vector = full;
    return;
  }

  const bool may_end_in_part =
      !stage.hasRows() || (!is_inner && extent >= kFewestVectorsInRaggedRow * full);
  for (chosen.vector = full; chosen.vector > 1; chosen.vector /= 2) {
    const int64_t lanes = chosen.vector;
    // A narrower vector must not depend on the row count, or each count could need its own kernel.
    const std::vector<size_t> relied_on(axes.begin() + (lanes < full && axes.size() > 1 ? 1 : 0),
                                        axes.end());
    int64_t balance = 0;
    for (const MemoryStream* stream : moving) {
      balance += (suits(*stream, runOf(*stream, extents, relied_on, lanes), lanes,
                        may_end_in_part && lanes == full)
                      ? 1
                      : -1) *
                 stream->element_bytes;
    }
    if (balance >= 0 && (extent % lanes == 0 || (may_end_in_part && lanes == full))) return;
  }
}

}  // namespace fusewright
