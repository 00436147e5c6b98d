#include "scheduler/strategy/cost.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "machine/machine.h"

namespace fusewright {

namespace {

// How a kernel's blocks fill the busiest SM, which sets the time.
struct Filling {
  Filling(const Work& work, const Target& target)
      : blocks(std::max(work.blocks, 1.0)),
        on_sm(std::ceil(blocks / real(target.sm_count))),
        room(real(std::max<int64_t>(
            occupancy(target, work.threads, work.registers, work.shared_bytes).blocks_per_sm, 1))),
        resident(std::min(room, on_sm)),
        share(on_sm / blocks) {}

  double blocks;
  double on_sm;
  double room;
  double resident;
  double share;
};

double pipelinedTime(const Work& work, const Target& target, const Rates& rates) {
  const Filling sm(work, target);
  const double threads = real(work.threads);
  const double memory =
      std::max(work.bytes / target.bytes_per_microsecond, work.bytes * sm.share / rates.peak_bytes);
  // An SM with few threads issues fewer instructions.
  const auto issue = [&](double part, double active_threads) {
    return work.instructions * part /
           (rates.instructions * std::min(1.0, active_threads / rates.threads_for_full_issue));
  };
  const double main_loop =
      std::max(work.multiply_adds / (work.uses_group_mma ? rates.group_mma : rates.warp_mma),
               work.tile_bytes / rates.tile_bytes) +
      work.stored_bytes / rates.stored_bytes;
  const double compute = std::max(issue(sm.share, sm.resident * threads), sm.on_sm * main_loop);
  const double one_block = std::max(main_loop, work.main_loop_latency) +
                           issue(1 / sm.blocks, threads) + work.block_latency;
  const double on_chip = std::max(compute, std::ceil(sm.on_sm / sm.resident) * one_block);
  return rates.fill_and_drain + std::sqrt(std::hypot(memory * memory, on_chip * on_chip));
}

// Each resource would take a time of its own. The longest counts in full, and others the more the
// nearer they come to it.
double streamingTime(const Work& work, const Target& target, const Rates& rates) {
  const Filling sm(work, target);
  const double sms = real(target.sm_count);
  const double waves = std::max(
      sm.blocks / (sm.room * sms * (work.cluster_barriers > 0 ? rates.cluster_occupancy : 1)), 1.0);

  const double hits =
      std::min(rates.cache_capacity * sms * waves / std::max(work.reread_set, 1.0), 1.0);
  // Blocks that start together read neighbouring pieces together, until they drift apart.
  const double drift = work.round_trips / (work.round_trips + 2);
  const double memory =
      (work.bytes + work.repeated_bytes * (1 - hits) + work.read_bursts * drift * rates.read_burst +
       work.written_bursts * rates.written_burst + work.cache_writes * rates.partial_write) /
      target.bytes_per_microsecond;
  const double cache = (work.bytes + work.repeated_bytes + work.cache_reads * rates.cached_read +
                        work.cache_writes * rates.cached_write) *
                       sm.share / rates.peak_bytes;
  const double issue = work.instructions * sm.share / rates.streaming_instructions;
  const double access = work.access_cycles * sm.share / rates.cycles;
  // The blocks of a cluster wait for each other's loads, which a short kernel has few of.
  const double cluster_waits =
      work.cluster_barriers * std::min((rates.cluster_barrier_cycles / rates.cycles + memory) /
                                           (rates.cluster_wait + rates.cluster_barrier),
                                       1.0);
  const double one_block =
      work.round_trips * (1 + work.look_ups) * rates.round_trip +
      cluster_waits * rates.cluster_wait +
      work.instructions / (sm.blocks * real(work.threads)) * rates.instruction_latency;

  double cubes = 0;
  for (const double time :
       {memory, cache, issue, access, waves * one_block, (sm.on_sm - 1) * rates.block_start})
    cubes += time * time * time;
  return std::cbrt(cubes) * (1 + rates.idle_wave * (std::ceil(waves) - waves) / waves) +
         rates.unhidden_alone * std::min(memory, issue) / (sm.resident * sm.resident) +
         work.grid_barriers * rates.grid_barrier + cluster_waits * rates.cluster_barrier;
}

}  // namespace

std::string microseconds(double time) { return str(std::round(time * 10) / 10, " us"); }

double estimateTime(const Work& work, const Target& target) {
  const Rates rates = machineOf(target).rates;
  return rates.launch + work.waits +
         (work.is_pipelined ? pipelinedTime : streamingTime)(work, target, rates);
}

}  // namespace fusewright
