// Independent jobs, on as many threads as there are cores.
#pragma once

#include <cstddef>
#include <functional>

namespace fusewright::runtime {

// Calls job(0) to job(count - 1), and `progress`, which may be null, on this thread. After an
// exception from either, the jobs under way finish, no other starts, and it is thrown from here.
void runInParallel(size_t count, const std::function<void(size_t)>& job,
                   const std::function<void(size_t done, size_t total)>& progress);

}  // namespace fusewright::runtime
