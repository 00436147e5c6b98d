// Schedules for segments that reduce rows: one for each rung of the ladder.
#pragma once

#include <optional>

#include "scheduler/survey.h"

namespace fusewright {

// Empty if nothing is to be kept, or if a block would hold more than `most_bytes`.
std::optional<Schedule> scheduleInRegisters(const Survey& survey, int64_t most_bytes);

// Whether it fits is for the allocator to say: buffers may share bytes.
std::optional<Schedule> scheduleInSharedMemory(const Survey& survey);
// Whether all that it keeps is copied from memory, so that no thread need wait for a single load.
bool copiesAll(const Survey& survey, const Schedule& schedule);

// Keeps nothing, and so fits any GPU.
Schedule scheduleStreaming(const Survey& survey);

}  // namespace fusewright
