// How wide a segment's accesses can be.
#pragma once

#include <vector>

#include "scheduler/schedule.h"

namespace fusewright {

// Whether `stream` moves along `axes`, outermost first, in aligned and packed runs of `width`.
bool packs(const MemoryStream& stream, const Shape& extents, const std::vector<size_t>& axes,
           int64_t width);

// Sets `vector`, `is_uniform` and `anchor` of a schedule that has its kind and order: the widest
// vector, of at most `most` elements, that suits most of the bytes which run along it.
void chooseVector(const std::vector<MemoryStream>& streams, const Shape& extents, int64_t most,
                  Schedule& schedule);

}  // namespace fusewright
