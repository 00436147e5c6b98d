// Which accesses the barriers order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "simulator/program.h"

namespace fusewright::sim {

// An access that took place. The default one stands for none, and precedes everything.
struct Event {
  SiteId site = kNoSite;
  uint32_t thread = 0;  // within the grid
  uint32_t phase = 0;
};

// A phase is what one block runs between two barriers. Clusters take turns, each running up to the
// next grid barrier, and so do a cluster's blocks up to its next barrier. Numbering the phases as
// they run therefore sorts the past into ranges:
//
//   before the grid barrier              ordered
//   other clusters                       unordered
//   this cluster, before its barrier     ordered
//   its other blocks                     unordered
//   this block, before its barrier       ordered
//   this phase                           ordered within a thread
//
// Roles run side by side within a block, so each has a vector clock: for every role, the phase
// before which it follows all that that role did. The thread that issues a role's bulk copies waits
// and arrives alone, so it has a clock of its own, after those of the roles.
class Clock {
 public:
  void passGridBarrier() { grid_start_ = passSharedBarrier(); }
  void switchCluster() { cluster_start_ = cluster_barrier_ = ++phase_; }
  void passClusterBarrier() { cluster_barrier_ = passSharedBarrier(); }
  void switchBlock() {
    block_start_ = ++phase_;
    completeBarrier();
  }
  void passBlockBarrier() {
    ++phase_;
    if (!known_.empty()) known_[role_][role_] = phase_;
  }

  using Vector = std::vector<uint32_t>;  // by role
  // For the block that starts at this thread of the grid, with the role of each of its threads.
  void startRoles(uint32_t first_thread, const std::vector<uint8_t>& role_of) {
    first_thread_ = first_thread;
    role_of_ = role_of;
    const size_t clocks = 2 * (size_t{role_of.back()} + 1);
    known_.assign(clocks, Vector(clocks, phase_));
  }
  // To all its threads, or to the one that issues its bulk copies.
  void switchRole(size_t role, bool to_issuer = false) {
    role_ = role;
    if (known_.empty() || !to_issuer) return;
    role_ += known_.size() / 2;
    merge(known_[role_], known_[role]);
  }
  // Adds what the running role has done, and what it follows.
  void release(Vector& into) {
    if (known_.empty()) return;
    merge(into, known_[role_]);
    into[role_] = ++phase_;
  }
  void acquire(const Vector& from) {
    if (!known_.empty()) merge(known_[role_], from);
  }
  void passBarrierOfAllRoles() {
    ++phase_;
    for (Vector& each : known_) std::ranges::fill(each, phase_);
  }

  // The running block, which has these threads, has only arrived at the latest barrier. Until it
  // waits, what other blocks did since the one before is unordered.
  void deferBarrier(uint32_t first_thread, uint32_t threads) {
    own_first_ = first_thread;
    own_threads_ = threads;
  }
  void completeBarrier() { own_threads_ = 0; }

  Event now(SiteId site, uint32_t thread) const { return {site, thread, phase_}; }

  // A step that all threads of a role, or of a block without roles, took.
  struct Moment {
    size_t role = 0;
    uint32_t phase = 0;
  };
  Moment now() const { return {role_, phase_}; }
  bool precedes(const Moment& past) const {
    return past.phase < (known_.empty() ? phase_ : known_[role_][past.role]);
  }

  // Whether `past` happens before what `thread` of the running block does now.
  bool precedes(const Event& past, uint32_t thread) const {
    if (!known_.empty() && past.phase >= block_start_) {
      return past.thread == thread ||
             past.phase < known_[role_][role_of_[past.thread - first_thread_]];
    }
    if (past.phase == phase_) return past.thread == thread;
    if (own_threads_ > 0 && past.phase >= barrier_before_ &&
        past.thread - own_first_ >= own_threads_)
      return false;
    return past.phase < grid_start_ || past.phase >= block_start_ ||
           (past.phase >= cluster_start_ && past.phase < cluster_barrier_);
  }

 private:
  static void merge(Vector& into, const Vector& from) {
    into.resize(std::max(into.size(), from.size()));
    for (size_t i = 0; i < from.size(); ++i) into[i] = std::max(into[i], from[i]);
  }

  uint32_t passSharedBarrier() {
    barrier_before_ = latest_barrier_;
    return latest_barrier_ = ++phase_;
  }

  uint32_t phase_ = 1;
  uint32_t latest_barrier_ = 1;  // of a cluster or the grid
  uint32_t barrier_before_ = 1;
  uint32_t own_first_ = 0;
  uint32_t own_threads_ = 0;
  uint32_t grid_start_ = 1;
  uint32_t cluster_start_ = 1;
  uint32_t cluster_barrier_ = 1;
  uint32_t block_start_ = 1;
  std::vector<Vector> known_;  // by role; empty if there are none
  std::vector<uint8_t> role_of_;
  uint32_t first_thread_ = 0;
  size_t role_ = 0;
};

// The accesses to some bytes that a later one could race with. Two reads stand for all: a read that
// precedes another can be dropped, and a write that races with any of several unordered reads races
// with the first or the last of them.
struct History {
  Event write;
  Event first_read;
  Event last_read;

  // These record the access, or return an earlier one that it races with.
  const Event* addRead(const Event& event, const Clock& clock) {
    if (!clock.precedes(write, event.thread)) return &write;
    (clock.precedes(first_read, event.thread) ? first_read : last_read) = event;
    return nullptr;
  }
  const Event* addWrite(const Event& event, const Clock& clock) {
    for (const Event* past : {&write, &first_read, &last_read}) {
      if (!clock.precedes(*past, event.thread)) return past;
    }
    write = event;
    return nullptr;
  }
};

}  // namespace fusewright::sim
