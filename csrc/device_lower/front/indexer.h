// Turns an operation's loop indices into positions on all its axes, the guard under which they are
// in range, and the addresses that it reads and writes.
#pragma once

#include <span>
#include <unordered_map>

#include "device_lower/front/storage.h"
#include "ir/precision.h"
#include "symbolic/facts.h"

namespace fusewright {

// What every operation of one kernel is indexed against.
struct Frame {
  const Fusion& fusion;
  const LoopNests& nests;
  const LoopTable& loops;
  const Storage& storage;
  const Precision& precision;
  kir::Kernel& kernel;
  const Assumptions& assumptions;
};

// Asks which splits divide evenly, where the answer saves guards within a thread's own loops.
void askAboutSplits(const LoopNests& nests, Assumptions& assumptions);

class Indexer {
 public:
  enum class Extent : uint8_t {
    Everything,
    ResultOnly,  // without the reduced axes, to initialize or to store a reduction
  };

  Indexer(const Frame& frame, const Operation& operation, Extent extent);

  const Guard& guard() const { return guard_; }
  // The conditions that leave one writer for each element in `memory`, among the dimensions of
  // `types`, which would all compute the same value.
  Guard singleWriter(MemoryType memory, std::span<const ParallelType> types = kLaunchTypes) const;
  // Likewise among the positions of the axes that `layout` leaves out.
  Guard firstOfExpanded(const Layout& layout) const;
  void bound(const Expr& symbol, const Expr& extent) { facts_.bound(symbol, extent); }

  kir::Access write(const Layout& layout) const;
  // These take expressions of the operation's coordinates.
  kir::Access read(const Read& read) const;
  Expr index(const Expr& expr) const;
  Guard index(const Guard& guard) const;

 private:
  using Positions = std::unordered_map<const IterDomain*, Expr>;

  void decode(Extent extent);
  void require(const Condition& in_range);
  kir::Access address(const Layout& layout, const Positions& positions, const Expr& start) const;

  const Frame& frame_;
  const Operation& operation_;
  const LoopNests::Placement& placement_;
  Facts facts_;
  Guard guard_;
  Positions positions_;
  Substitution by_form_;  // the position of each axis, by its form
  Substitution by_coordinate_;
};

}  // namespace fusewright
