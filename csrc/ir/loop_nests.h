// Which loops surround each operation, once inlining has made some of them shared.
//
// Operations are placed consumers first. A producer inlined at p takes its consumers' loops up to
// the one that walks in step with its axis p - 1, passing through any that it does not depend on.
// Broadcast axes need no loop, and get none. A vector loop moves inside the thread and block loops
// that follow it. The time loop of a recurrence lies within the loops
// that its states are inlined at, if any. All that runs in it has those and the time loop as its
// outermost ones.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/axis_forms.h"
#include "ir/fusion.h"

namespace fusewright {

class LoopNests {
 public:
  using LoopId = size_t;

  struct Loop {
    Expr extent;
    ParallelType type;
    std::optional<Expr> step = std::nullopt;  // the index, if it is a time loop
  };

  struct Level {
    LoopId loop;
    const IterDomain* axis;  // null where the operation does not depend on the loop
  };

  struct Placement {
    std::vector<Level> levels;  // outermost first
    size_t shared = 0;          // how many of them the consumers are in too
    Widths widths;
    AxisForms forms;
    size_t computed = 0;  // how many the first consumer is in; more than `shared` after computeWith
  };

  struct Use {
    const Operation* reader;
    Read read;
    bool is_start = false;  // of a sum, which reads it ahead of its own loops
  };

  // Places nothing yet.
  explicit LoopNests(const Fusion& fusion);
  // Places each operation where its schedule says, or throws a ScheduleError.
  static LoopNests ofSchedule(const Fusion& fusion);

  // The same, but says what is wrong.
  std::optional<std::string> placeAll();

  // Those that have loops, so neither inputs nor folded ones; producers first.
  const std::vector<Operation*>& operations() const { return operations_; }
  // The reads of any of its outputs.
  const std::vector<Use>& usesOf(const Operation* operation) const;

  // Places an operation whose consumers are placed, or changes nothing and says what is wrong.
  std::optional<std::string> place(const Operation& operation, size_t inline_position);

  // Of an operation whose consumers are placed: those that would widen its broadcast axes otherwise
  // than the first does.
  std::vector<const Operation*> readersOfOtherWidths(const Operation& operation,
                                                     size_t inline_position) const;

  const Placement& placementOf(const Operation* operation) const {
    return placements_.at(operation);
  }
  // Shared loops have several ids; this is the one that stands for them all.
  LoopId representative(LoopId id) const;
  const Loop& loop(LoopId id) const { return nodes_[representative(id)].loop; }
  // The operation's own level that is bound to `type`, if it has one.
  const Level* levelBoundTo(const Operation* operation, ParallelType type) const;
  // The levels that lie around the operation's time loop; all of them if it has none.
  std::span<const Level> aroundTimeLoop(const Operation* operation) const;
  // Whether the operation can give its results one position of `axis` at a time, within the loops
  // `around`. A scan can, if it then meets its elements in their order.
  bool mayStepAlong(const Operation& operation, const IterDomain* axis,
                    std::span<const Level> around) const;
  bool uses(ParallelType type) const;
  bool hasOneMember(LoopId id) const { return nodes_[representative(id)].members.size() == 1; }

  // Where an element may be read by a thread other than the one that computed it.
  struct Exchange {
    MemoryType needs;  // Shared across threads, Global across blocks
    ParallelType type;
    const IterDomain* axis;  // the producer's; null if one thread stores it for all the others
  };
  // The widest one, or none. All operations must be placed.
  std::optional<Exchange> exchangeOf(const Use& use) const;

 private:
  struct Node {
    Loop loop;
    LoopId joined_to;
    std::vector<const Operation*> members;
  };

  // The reader's levels that the producer would share, each with the producer's axis.
  std::optional<std::string> match(const Use& use, size_t inline_position, Widths& widths,
                                   std::vector<Level>& levels) const;
  // Extends `levels` through the reader's time loop, which the producer must run in too.
  void followIntoTimeLoop(const Use& use, std::vector<Level>& levels) const;
  void checkTimeLoops() const;
  std::optional<std::string> checkJoin(const std::vector<std::vector<Level>>& prefixes) const;
  bool leadsTo(std::vector<const Operation*> from, const std::vector<LoopId>& loops,
               size_t depth) const;
  // Extends the placement through the loops that computeWith shares.
  std::optional<std::string> followFirstReader(const Operation& operation,
                                               Placement& placement) const;
  std::optional<std::string> checkLaterReaders(const Operation& operation) const;
  void join(LoopId a, LoopId b);
  // Gives the number of the operation's loop axes that the time loop takes the place of.
  size_t enterTimeLoop(const Operation& operation, Placement& placement) const;

  std::vector<Operation*> operations_;
  std::unordered_map<const Operation*, std::vector<Use>> uses_;
  std::unordered_map<const Operation*, Placement> placements_;
  std::vector<Node> nodes_;
  std::unordered_map<const Operation*, LoopId> time_loops_;
};

// "axis 1 (32 TIDx)"
std::string describeAxis(const Operation& operation, const IterDomain* axis);

}  // namespace fusewright
