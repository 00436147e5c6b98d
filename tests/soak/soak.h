// Compiles and runs over and over, and measures whether memory grows.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace fusewright::soak {

enum class Workload : uint8_t {
  Executors,  // a new fusion and executor each cycle, for one of a few kernels
  Shapes,     // one executor, and a shape that it has not met
  Kernels,    // a new fusion and executor, for a kernel that no earlier cycle had
};
inline constexpr std::array kWorkloads = {Workload::Executors, Workload::Shapes, Workload::Kernels};
std::string toString(Workload workload);

struct Trial {
  Workload workload = Workload::Executors;
  int64_t cycles = 10'000;
  int jobs = 1;
  bool simulate = false;      // even if there is a GPU
  bool checks_values = true;  // which a mock GPU does not compute
  bool shows_progress = false;
};

// In bytes.
struct Usage {
  int64_t heap = 0;
  int64_t resident = 0;
  int64_t gpu = 0;  // by all processes
};

// The peaks of the first and of the last quarter of the cycles. The first must be long enough to
// fill the library's bounded caches.
struct Report {
  Usage early;
  Usage late;
  int64_t foreign_heap = 0;  // growth that is allowed for, since another library causes it

  bool isFlat() const;
};
std::string toString(const Report& report);

Usage currentUsage();
// Throws if a result is wrong.
Report run(const Trial& trial);

}  // namespace fusewright::soak
