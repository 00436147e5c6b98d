// A kernel compiled for one launch: a flat list of steps, each of which runs across a whole block.
//
// Guards are functions of indices alone, so the threads that take a branch are just another
// computed row, its mask. A block's whole state is then its cells, its memory and one position in
// the list, and it can stop and resume anywhere.
#pragma once

#include <variant>
#include <vector>

#include "kernel_ir/launch.h"
#include "simulator/cells.h"

namespace fusewright::sim {

// A place among a block's cells: one for each thread, or with a stride of 0 one for all.
struct Slot {
  size_t offset = 0;
  size_t stride = 0;
};

// One read or write in the kernel's text.
struct Site {
  const kir::Stmt* stmt = nullptr;
  kir::BufferId buffer = 0;
  bool writes = false;
  bool scatters = false;
  std::optional<Opcode> combines = std::nullopt;  // see kir::Lookup
};
using SiteId = uint32_t;
inline constexpr SiteId kNoSite = 0;

struct Compute {
  RowFunction function;
  Slot out, a, b, c;
};

// Moves element `element` of an access of `width` elements between memory and `value`.
struct Transfer {
  SiteId site;
  Slot value, index, mask;
  int element;
  int width;
  std::optional<Slot> block;  // of the cluster
  // What completes it, if it is asynchronous: AwaitCopies, MmaSync, or the mbarrier `signal`.
  enum class Wait : uint8_t { None, Copies, Products, Mbarrier };
  Wait wait = Wait::None;
  Slot signal;
  bool is_unaligned = false;

  bool takesAsyncProxy() const { return wait == Wait::Products || wait == Wait::Mbarrier; }
};

// Sets `out` to `index`, or to `extent` if that is out of range, which under `mask` is a fault.
struct CheckIndex {
  Slot out, index, extent, mask;
  size_t fault;
  std::optional<int64_t> skipped;
};

// Sets `out`, one cell, to the value in [0, most] that all threads must have in `source`.
struct TakeUniform {
  const kir::Stmt* stmt;
  Slot out, source, most;
};

struct Exchange {
  const kir::Stmt* stmt;
  Slot out, source, mask;
  int lane_mask;
  std::optional<Slot> lane;  // the one to take from, in place of the thread's own xor `lane_mask`
};

struct Barrier {
  const kir::Stmt* stmt;
  Slot mask;
  kir::SyncScope scope;
  enum class Half : uint8_t { Both, Arrival, Wait } half = Half::Both;
  bool joins_roles = false;
};

// On the mbarrier at byte `at` of the arena.
struct MbarrierStep {
  enum class Action : uint8_t { SetUp, Arrive, Wait, Invalidate };
  const kir::Stmt* stmt;
  Action action;
  Slot at;
  Slot number;  // the arrivals to expect or to make, or the parity to wait for
  bool by_issuer = false;
};

// All threads of the block make one.
struct ProxyFence {};

// Checks that a group of products is open, and notes that they write `total`.
struct IssueProduct {
  const kir::Stmt* stmt;
  kir::BufferId total;
};

struct PredecessorWait {
  Slot mask;
};

// Makes a register buffer unwritten again.
struct Forget {
  kir::BufferId buffer;
};

// Skips the next `length` steps if `mask` holds in no thread.
struct Branch {
  Slot mask;
  size_t length;
};

// These enclose `length` steps.
struct LoopStart {
  Slot index, extent;
  size_t length;
};
struct LoopEnd {
  Slot index, extent;
  size_t length;
};

using Step =
    std::variant<Compute, Transfer, CheckIndex, Exchange, Barrier, Forget, Branch, LoopStart,
                 LoopEnd, kir::AwaitCopies, kir::ClusterStart, MbarrierStep, IssueProduct,
                 const kir::MmaSync*, ProxyFence, TakeUniform, PredecessorWait>;

struct Program {
  std::vector<Step> steps;
  // Its threads, and its steps. A kernel without roles has one.
  struct Role {
    kir::Body body;
    size_t first_thread = 0;
    size_t threads = 0;
    size_t begin = 0;
    size_t end = 0;
  };
  // The steps before the first role's give the same results in every block.
  std::vector<Role> roles;
  std::vector<Site> sites = {Site{}};  // by SiteId
  size_t cell_count = 0;
  bool uses_async_proxy = false;
  std::vector<std::pair<Slot, Cell>> constants;
  PerLaunchType<Slot> launch_indices;
};

// The program points into its own roles' statements, so it cannot be copied.
Program compile(const kir::Kernel& kernel, const Arguments& arguments, const Bindings& bindings,
                const kir::LaunchConfig& config);

}  // namespace fusewright::sim
