// What scans and sorts share: rows that lie in the registers of some threads, and the statements
// that move their tuples. Later passes place the barriers, and the allocator the scratch.
#pragma once

#include "device_lower/front/statements.h"
#include "device_lower/rank.h"

namespace fusewright {

// Each turns the operation's accumulators from its operands into its results.
void writeScan(const Frame& frame, const Operation& operation, OperationCode& code);
void writeSort(const Frame& frame, const Operation& operation, OperationCode& code);

class HeldRows {
 public:
  using Loops = std::vector<kir::For>;
  using Tuple = std::vector<kir::Value>;

  // One element of each of some buffers.
  struct Place {
    std::vector<kir::BufferId> buffers;
    Expr index = 0;
    Place at(const Expr& other) const { return {buffers, other}; }
  };

  // Neighbours along a thread dimension that lie in one warp.
  struct Lanes {
    int64_t count = 1;
    int64_t stride = 1;  // in lanes of the warp
    Expr index = 0;
  };

  // Throws if the operation's axis is merged with any.
  HeldRows(const Frame& frame, const Operation& operation);

  static Rank rankIn(const Loops& loops);
  // Among the launch dimensions of `types`, but for those `left_out`.
  Rank rankAmong(std::span<const ParallelType> types,
                 const std::vector<ParallelType>& left_out) const;
  Lanes lanesAlong(ParallelType type) const;

  // A tuple for each position of `rank`.
  Place allocate(const char* role, MemoryType memory, const Rank& rank, kir::Body& body) const;
  Tuple get(const Place& place, const Guard& guard = {}) const;
  static kir::Stmt set(const Place& place, Tuple tuple);
  Tuple identity() const;
  static Tuple choose(const Guard& guard, Tuple where_true, const Tuple& where_false);
  // `to` gets `from` of the thread at `position` among the lanes.
  void shuffle(const Place& to, const Place& from, const Lanes& lanes, const Expr& position,
               kir::Body& body) const;
  [[noreturn]] void refuse(const std::string& why) const;

  const Frame& frame;
  const Operation& operation;
  size_t depth;  // how many loops lie around the accumulators
  Place elements;
  // The loops over the operation's axis that are within the accumulators or are launched, the
  // innermost part first. A launched one has the extent of its launch dimension.
  Loops parts;
  Loops others;  // the accumulators' loops over other axes
};

}  // namespace fusewright
