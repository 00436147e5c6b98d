#include "scheduler/strategy/work.h"

#include <bit>
#include <cmath>

#include "base/arithmetic.h"
#include "scheduler/stage/row_passes.h"

namespace fusewright {
namespace {

// To find its place and test its guards.
constexpr double kInstructionsToStart = 20;
// A stream that is no larger stays in an SM's own cache.
constexpr int64_t kFewCachedBytes = int64_t{32} * 1024;

}  // namespace

WorkCounter::WorkCounter(const StageProperties& properties, double blocks, int64_t threads)
    : work{.blocks = blocks, .threads = threads, .registers = kSpareRegisters},
      properties_(properties),
      all_threads_(blocks * real(roundUp(threads, kWarpSize))) {
  work.instructions = all_threads_ * kInstructionsToStart;
}

void WorkCounter::moveGlobal(const MemoryStream& stream, const ThreadMap& map, double vectors,
                             int passes) {
  const WarpAccess access = globalAccess(stream, map);
  const double warps = all_threads_ / kWarpSize * vectors * passes;
  work.instructions += warps * kWarpSize * (access.instructions + 1);
  work.access_cycles += warps * access.cycles;
  work.look_ups += stream.is_gather && stream.load ? 1 : 0;

  const double bytes = real(stream.bytes);
  const Footprint footprint = footprintOf(stream, map);
  const double bursts = bytes / real(footprint.burst_bytes) * passes;
  // The stores on the way take as much of the cache as the loads do.
  const double capacity =
      machineOf(properties_.target).rates.cache_capacity * real(properties_.target.sm_count);
  if (stream.lag && (properties_.interleaved ||
                     2 * real(std::abs(*stream.lag) * stream.element_bytes) <= capacity)) {
    work.cache_reads += bytes;
    return;
  }
  work.bytes += bytes;
  if (stream.store) {
    work.written_bursts += bursts * (footprint.is_aligned ? 1 : 2);
    // Each instruction writes its sectors through to the L2 cache.
    if (properties_.isLarge(stream)) {
      const double useful = real(kWarpSize * map.vector * stream.element_bytes);
      work.cache_writes += bytes * std::max(access.sectors * kSectorBytes / useful - 1, 0.0);
    }
    return;
  }
  work.repeated_bytes += bytes * (passes - 1);
  work.reread_set += passes > 1 ? bytes : 0;
  if (stream.bytes <= kFewCachedBytes) return;
  const double touched =
      real(footprint.is_aligned ? footprint.burst_bytes
                                : footprint.burst_bytes + kSectorBytes - stream.element_bytes);
  work.read_bursts += bursts;
  work.cache_reads +=
      bursts * touched * (stream.is_gather ? 1 : footprint.readers) - bytes * passes;
}

void WorkCounter::moveShared(const WarpAccess& access, double vectors) {
  work.instructions += all_threads_ * vectors * access.instructions;
  work.access_cycles += all_threads_ / kWarpSize * vectors * access.cycles;
}

void WorkCounter::compute(const Stage::Node& node, double elements) {
  constexpr double kApproximationShare = 0.4;
  constexpr double kInstructionsToCast = 0.6;  // some take a pair, and some are part of a load
  if (node.kind == Stage::Node::Kind::Load) return;
  const double exact = instructionsFor(node);
  const bool is_quick = node.approximate && node.kind == Stage::Node::Kind::Apply;
  work.instructions += all_threads_ * elements *
                       (is_quick ? std::ceil(exact * kApproximationShare)
                        : node.kind == Stage::Node::Kind::Cast ? kInstructionsToCast
                                                               : exact);
}

void WorkCounter::combine(int64_t results, int64_t lanes, int64_t partials, int64_t blocks,
                          bool is_cluster) {
  constexpr double kInstructionsToMergeTuples = 16;
  const Stage& stage = properties_.stage;
  const double shuffles = std::log2(real(lanes));
  // Warps finish with shuffles. Otherwise the threads share out the results, in a tree.
  const double merges =
      real(results) * shuffles + (partials == 1 ? 0
                                  : lanes > 1   ? real(results) * (1 + std::log2(real(partials)))
                                              : 2 * real(results) + std::min(real(partials), 8.0));
  // With too few threads in a row to share out a cluster's results, each sends and reads them all.
  const int64_t in_cluster = lanes * partials >= std::max(blocks, results)
                                 ? results + std::min<int64_t>(blocks, 4)
                                 : 4 * results * blocks;
  const double of_blocks = blocks == 1 ? 0
                           : is_cluster
                               ? real(in_cluster)
                               : merges + real(results * ceilDiv(blocks, lanes * partials));
  const std::vector<int> first = firstPasses(stage);
  int passes = 0;
  for (size_t id = 0; id < stage.nodes.size(); ++id) {
    const Stage::Node& node = stage.nodes[id];
    if (node.kind != Stage::Node::Kind::Reduce || node.across_rows) continue;
    passes = std::max(passes, first[id]);
    const double words = real(std::ssize(node.operands));
    int64_t scratch = 0;
    for (const TensorView* result : node.operation->outputs)
      scratch += sizeOf(computeType(result->dtype())) * results * work.threads / lanes;
    // Past the limit, the results take turns, and every thread reads every partial one.
    const bool takes_turns = scratch > kMostScratchBytes && partials > 1;
    const double steps = (takes_turns ? real(results * partials) : merges) + of_blocks;
    work.instructions +=
        all_threads_ * steps * (words + (words > 1 ? kInstructionsToMergeTuples : 1));
    work.access_cycles += all_threads_ / kWarpSize * steps * words;
    work.registers += results * std::ssize(node.operands);
    if (partials > 1) work.shared_bytes += takes_turns ? scratch / results : scratch;
  }
  if (blocks > 1) (is_cluster ? work.cluster_barriers : work.grid_barriers) += passes;
}

void WorkCounter::scan(double times, int64_t threads) {
  const double shuffles = threads == 1 ? 0 : 2 * std::log2(real(threads));
  for (const Stage::Node& node : properties_.stage.nodes) {
    if (node.kind != Stage::Node::Kind::AlongRow) continue;
    const double words = real(std::ssize(node.operands));
    work.instructions +=
        all_threads_ * times * shuffles * (2 * words + instructionsFor(node) / 2.0);
    work.access_cycles += all_threads_ / kWarpSize * times * shuffles * words;
  }
}

void WorkCounter::sweep(const ThreadMap& map, bool along_rows, const std::vector<bool>& kept,
                        double vectors) {
  const Stage& stage = properties_.stage;
  const std::vector<uint64_t> passes = passesComputing(stage, kept);
  ThreadMap of_rows = map;
  if (along_rows) of_rows.vector = 1;
  for (const MemoryStream& stream : properties_.streams) {
    if (stream.per_element || !stage.hasRows()) {
      moveGlobal(stream, map, vectors,
                 stream.load ? std::max(std::popcount(passes[*stream.load]), 1) : 1);
    } else {
      moveGlobal(stream, of_rows, 1);
    }
  }
  for (size_t id = 0; id < stage.nodes.size(); ++id) {
    const Stage::Node& node = stage.nodes[id];
    const bool is_per_element =
        node.per_element || node.kind == Stage::Node::Kind::Reduce || !stage.hasRows();
    compute(node, is_per_element ? vectors * real(map.vector) * std::popcount(passes[id])
                                 : real(of_rows.vector));
  }
}

}  // namespace fusewright
