// The statements of a kernel. Every thread of the launch runs the same list, or with roles its
// role's part of it.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/parallel_type.h"
#include "kernel_ir/value.h"

namespace fusewright::kir {

struct Stmt;
using Body = std::vector<Stmt>;

// A bit for each warp role. A kernel without roles has only the first.
using RoleSet = uint32_t;
inline constexpr RoleSet kMainRole = 1;
constexpr RoleSet onlyRole(size_t role) { return RoleSet{1} << role; }

// threadIdx.x and its five siblings. In a kernel with roles, a thread's count from its role's
// first.
const Expr& launchIndex(ParallelType type);

// `extent` is the same in every thread of a block: it uses launch-time symbols, the block's index,
// and the symbols of UniformIndex.
struct For {
  Expr index;
  Expr extent;
  ParallelType type = ParallelType::Serial;
  Body body;

  // Whether no `for` is emitted: the body runs once, in the enclosing scope. Bound to blocks or
  // threads, `index` is the launch index, and guards inside see to the extent. Otherwise it is 0.
  bool isTrivial() const { return isLaunch(type) || isVector(type) || extent == 1; }
};

struct If {
  Guard guard;
  Body body;
  Body otherwise;
};

// Where a local or shared buffer's contents begin: nothing in it survives from an earlier
// iteration of the loops around. It declares a register array for the rest of the scope.
struct Allocate {
  BufferId buffer;
};

// Gives an index symbol the int64 `value`, which came from memory. Outside [0, extent) the symbol
// gets `extent` instead, and where `guard` holds the launch reports fault number `fault`.
struct Lookup {
  Expr symbol;
  Value value;
  Expr extent;
  Guard guard;
  size_t fault = 0;
  // The targets lie at this index, so nothing is stored if it is out of range. Several threads may
  // have the same index, and then any one of them wins.
  bool scatters = false;
  // With it, none wins: it folds each value into its target, atomically.
  std::optional<Opcode> combines = std::nullopt;
  std::optional<int64_t> skipped = std::nullopt;  // a value out of range that is no fault
};

// Makes the lookups in order, computes all values, then stores each to its target, whose type it
// has. A target wider than one element is alone, and its value is a constant, an unguarded Load of
// the same width, or a Cast of such a Load.
struct Assign {
  std::vector<Access> targets;
  std::vector<Value> values;
  std::vector<Lookup> lookups;
  // For a plain copy from global to shared memory: it is complete only after an AwaitCopies.
  bool is_async = false;
};

// Each thread gets `source` of the thread in `lane`, or else in its own xor `lane_mask`. Both are
// registers. All 32 threads of the warp must reach it.
struct Shuffle {
  Access target;
  Access source;
  int lane_mask;
  std::optional<Expr> lane = std::nullopt;
};

// Gives an index symbol the value of the register `source`, for the rest of the statement list. It
// must be the same in every thread of the block, and lie in [0, most].
struct UniformIndex {
  Expr symbol;
  Access source;
  Expr most;
};

// Combines register buffers, a tuple element by element, across the launch dimensions `across`, and
// leaves the result in every thread. Lowering expands it; nothing downstream sees one.
struct Collective {
  Combiner combiner;
  std::vector<BufferId> buffers;
  std::vector<ParallelType> across;
  bool approximate = false;
};

// Closes a group of the thread's asynchronous copies, and waits until no more than the latest
// `in_flight` groups are incomplete.
struct AwaitCopies {
  int64_t in_flight = 0;
  bool ends_prologue = false;  // a loop follows, and only its wait completes these copies
};

// An operand of Mma: groups of 8 rows, each of 16 elements along k. It is in shared memory, unless
// `is_fragment`. Then lane 4g + t has elements k = 8s + 2t + e of row g of each group in its own
// registers, at groups[group] + s * pitch + e, which is how it holds the totals of a product.
struct Matrix {
  Access origin;                // the same throughout a warp
  std::vector<int64_t> groups;  // in elements from the origin
  bool is_along_k;              // else the rows of a group are neighbours in memory
  int64_t pitch;                // from one row to the next, or else from one k to the next
  bool is_fragment = false;

  int64_t offsetOf(size_t group, int64_t row, int64_t k) const {
    return groups[group] + (is_along_k ? row * pitch + k : k * pitch + row);
  }
};

// A warp adds the product of `a` and the transpose of `b` to its registers `total`. Lane 4g + t has
// row g of group 2i + h of `a` times row 2t + e of group j of `b` in element 4(i * J + j) + 2h + e,
// where `b` has J groups.
//
// With `by_warpgroup`, four warps do so together and asynchronously, between two MmaSync. Then `a`
// has two groups, and its origin is that of the first warp: warp w starts `warp_stride * w` on.
struct Mma {
  Access total;
  Matrix a;
  Matrix b;
  bool by_warpgroup = false;
  int64_t warp_stride = 0;
  Expr lane = launchIndex(ParallelType::TIDx);  // the thread's place in its warp
};

// Opens a group of Mma by warpgroup; or, with `in_flight`, closes it and waits until no more than
// that many are incomplete. It stands for their accesses, which last until then.
struct MmaSync {
  std::optional<int64_t> in_flight;
  Access total;
  std::vector<Access> operands;
};

// One thread has the copy engine bring a box from `at` in tensor map number `map` to `target`, and
// arrives at the mbarrier `signal`, which then waits for those bytes too.
struct BulkCopy {
  Access target;
  size_t map;
  BufferId source;
  std::array<Expr, 3> at;
  std::optional<Access> signal;
  bool has_proxy_fence = false;  // ahead of it; see pass/proxy_fences.h
  // In the first iterations of the one loop around it, this symbol is the iteration's number, and
  // the copy fills a slot that nothing has used.
  std::optional<Expr> turn = std::nullopt;
};

// With `arrivals`, one thread sets up each mbarrier in the buffer to expect so many, and all make a
// proxy fence. With `invalidates`, one thread ends them, as it must before another set-up.
// With `arrives`, each thread arrives, or with `by_warp` one for each warp. Otherwise all wait for
// the phase of this `parity` to end, and then follow its copies and all that its warps did before
// they arrived.
//
// A parity names a phase only until the next one ends, and a wait that comes later never does. So
// each thread that waits must do so before the next phase's arrivals. Bulk copies speak only for
// the thread that issues them, which therefore waits for their slot alone: `by_issuer`.
struct Mbarrier {
  Access at;
  int64_t arrivals = 0;
  Expr parity;
  bool invalidates = false;
  bool arrives = false;
  bool by_warp = false;
  bool by_issuer = false;
  bool has_proxy_fence = false;  // ahead of an arrival; see pass/proxy_fences.h
  RoleSet roles = kMainRole;

  bool waits() const { return !changes() && !arrives; }
  bool changes() const { return arrivals > 0 || invalidates; }
};

// A block's shared memory exists only once it has started. Every thread arrives, and later waits
// until all of its cluster have. It orders no accesses.
struct ClusterStart {
  bool waits = false;
};

// The thread waits until the kernel before this one has ended. Until then it may write no global
// memory, and read only settled inputs.
struct AwaitPredecessor {};

enum class SyncScope : uint8_t { Block, Cluster, Grid };
enum class SyncCause : uint8_t {
  DataFlow,   // threads exchange values through one buffer
  Promotion,  // it lets buffers share memory, at the user's or the planner's wish
  Overlap,    // buffers that share memory would race without it
};

// A barrier. All threads of its scope and its roles must reach it.
struct Sync {
  SyncScope scope = SyncScope::Block;
  SyncCause cause = SyncCause::DataFlow;
  std::string reason;  // names buffers by `name`, so it holds no user's text
  bool has_arrived = false;
  bool has_proxy_fence = false;  // ahead of it; see pass/proxy_fences.h
  RoleSet roles = kMainRole;     // one, or all
};

// A block barrier that is also the first half of the next barrier across blocks, which has
// `has_arrived`. Other blocks need not wait for what this one does between the two, and that cannot
// see what they have written.
struct Arrive {
  SyncScope scope;
};

struct Stmt {
  std::variant<For, If, Allocate, Assign, Shuffle, Collective, AwaitCopies, ClusterStart, Mma,
               MmaSync, BulkCopy, Mbarrier, Sync, Arrive, UniformIndex, AwaitPredecessor>
      node;
  // The place in program order that lifetimes refer to. A loop's end has one of its own. Passes
  // after memory planning keep both, so copies of a statement share them.
  int position = -1;
  int end_position = -1;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&node);
  }
  template <class T>
  T* as() {
    return std::get_if<T>(&node);
  }
};

Stmt assign(Access target, Value value);
// `stmt` itself if the guard is empty.
Stmt guarded(Guard guard, Stmt stmt);
// The loops have empty bodies, and the innermost comes first.
Body nestedIn(const std::vector<For>& loops, Body body);

// Where it stores its targets. It is empty unless the assignment scatters.
Guard storeGuardOf(const Assign& assignment);

// How it folds its values into its targets, if it does not overwrite them.
std::optional<Opcode> combinerOf(const Assign& assignment);
// Each distinct node, operands first. Lookups lead, since the values use their symbols.
std::vector<const ValueNode*> nodesOf(const Assign& assignment);

// One read or write that a statement makes, where `guard` holds.
struct Effect {
  Access access;
  bool writes;
  Guard guard;
};
// The statement's own, reads first; those of statements nested in it are not included.
std::vector<Effect> effectsOf(const Stmt& stmt);
// The statement's own index expressions, conditions' slacks included.
std::vector<Expr> exprsOf(const Stmt& stmt);

// The same assignment with each index expression passed through `rewrite`.
Assign rewriteExprs(Assign assignment, const std::function<Expr(const Expr&)>& rewrite);

// The same for each access.
Assign rewriteAccesses(Assign assignment, const std::function<Access(Access)>& rewrite);

// In program order, a loop or branch before its contents.
void forEachStmt(const Body& body, const std::function<void(const Stmt&)>& visit);
// Each statement list, innermost first, `body` last.
void forEachBody(Body& body, const std::function<void(Body&)>& visit);
// Whether the statement, or one within it, has an effect that `matches`.
bool hasEffect(const Stmt& stmt, const std::function<bool(const Effect&)>& matches);

// In every guard, assignment, shuffle and bulk copy. No other statement may use the symbols.
void substitute(Body& body, const Substitution& replacements);

// Those of every assignment, shuffle and product, and the target of every bulk copy.
void rewriteAccesses(Body& body, const std::function<Access(Access)>& rewrite);

// Whether the statement, or one within it, must be reached by every thread of a warp or a block.
bool needsAllThreads(const Stmt& stmt);

// Whether the statement, or one within it, is a barrier of a cluster or of the grid.
bool waitsForOtherBlocks(const Stmt& stmt);

// Sets every position.
void number(Body& body);

}  // namespace fusewright::kir
