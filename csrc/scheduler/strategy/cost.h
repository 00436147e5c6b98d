// The one function that turns a kernel's work and resources into time on a machine.
#pragma once

#include <limits>

#include "machine/target.h"

namespace fusewright {

struct Work {
  double blocks = 1;
  int64_t threads = 1;
  // Estimates, until the kernel is lowered.
  int64_t registers = 0;
  int64_t shared_bytes = 0;

  double bytes = 0;           // to and from memory, for the first time
  double repeated_bytes = 0;  // that are read again, perhaps from the L2 cache
  double reread_set = 0;      // the distinct bytes among those
  double read_bursts = 0;     // the consecutive pieces in which blocks move those bytes
  double written_bursts = 0;  // twice, where two blocks write parts of one sector
  // More bytes between the SMs and the L2 cache: weights, and the unused parts of sectors.
  double cache_reads = 0;
  double cache_writes = 0;
  double access_cycles = 0;  // of the load and store units
  double instructions = 0;   // of all threads

  // What a block waits for, one after another.
  double round_trips = 0;  // to memory
  double look_ups = 0;     // in each of those: more trips, since an index must arrive first
  double cluster_barriers = 0;
  double grid_barriers = 0;

  bool is_pipelined = false;  // its copies overlap its arithmetic, unless they take equally long

  // Of one block's main loop on tensor cores.
  double multiply_adds = 0;
  bool uses_group_mma = false;
  double tile_bytes = 0;    // from the L2 cache
  double stored_bytes = 0;  // after it

  // In microseconds: what other blocks on the SM may hide, and what none can, such as a grid
  // barrier.
  double main_loop_latency = 0;  // the least that one block's takes, however fast its tensor cores
  double block_latency = 0;
  double waits = 0;
};

// In microseconds, launch included.
double estimateTime(const Work& work, const Target& target);

// "12.5 us"
std::string microseconds(double time);

inline double real(int64_t count) { return static_cast<double>(count); }

}  // namespace fusewright
