// What the strategies for rows and for columns share: blocks of threads that reduce rows, whichever
// way those lie in memory.
#pragma once

#include "scheduler/strategy/strategy.h"

namespace fusewright {

struct RowSchedule {
  // Where values stay that are needed both before and after a reduction.
  enum class RowStorage : uint8_t { None, Registers, Shared, ReadAgain };

  StageLayout layout;
  RowStorage storage = RowStorage::None;
  std::vector<bool> kept = {};  // by node
  int64_t unroll = 1;           // vectors a thread has in flight; in registers, all that it holds
  int64_t threads_x = 1;
  int64_t threads_y = 1;
  // Above 1, blocks share a row: a cluster, or else a number that is passed at run time and meets
  // at a grid barrier.
  int64_t blocks_per_row = 1;
  bool is_cluster = false;
  bool unswitches = false;  // full steps of the serial loop take a copy without guards

  // Set by `candidateFor`. A scan's blocks wait at a barrier in each step, so a thread takes
  // consecutive elements of a column, and may load the next step's ahead.
  bool scans = false;
  bool prefetches = false;

  int64_t threadsInRow() const { return layout.along_rows ? threads_x : threads_y; }
  int64_t blocksOfRows(const StageProperties& properties) const;
  ThreadMap threadMap(const StageProperties& properties) const;
  // With too few blocks to occupy the GPU, each SM takes a share of a row.
  void shareRows(const Target& target, int64_t blocks, int64_t steps);
  // Makes it keep nothing, and so fit any GPU.
  void stream(const Stage& stage);
  // Whether it keeps something, and a block then holds at most `most_bytes` in its registers.
  bool fitsRegisters(const StageProperties& properties, int64_t most_bytes) const;
};

// 1 for a scan, whose blocks meet in global memory.
int64_t largestClusterFor(const StageProperties& properties);

Candidate candidateFor(const StageProperties& properties, const RowSchedule& schedule);

// Each adds the candidates that complete `schedule`, of which only the layout and the threads are
// set: alone on its rows, and sharing them with a cluster or the grid.
void addStreaming(const StageProperties& properties, RowSchedule schedule, Candidates& candidates);
void addInShared(const StageProperties& properties, RowSchedule schedule, Candidates& candidates);

}  // namespace fusewright
