// Schedules for a segment that holds a matrix product.
#pragma once

#include "scheduler/schedule.h"

namespace fusewright {

// Null if it has none.
const Segment::Node* productIn(const Segment& segment);

// The fastest first, by the estimate; the last fits any GPU and any layout. Empty if the segment
// reduces anything but rows that one tile spans.
std::vector<Candidate> scheduleProduct(const Situation& situation, const Segment& segment,
                                       const Target& target);

// In microseconds. `shared_bytes` is 0 while the kernel has not been planned.
double estimateProductTime(const Situation& situation, const Segment& segment,
                           const Schedule& schedule, int64_t shared_bytes, const Target& target);

}  // namespace fusewright
