// A kernel: a plain value that holds no pointer into the caller's fusion.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/signature.h"
#include "kernel_ir/statement.h"
#include "machine/target.h"
#include "symbolic/assumptions.h"

namespace fusewright {

struct HandSchedule;

enum class SharedAllocator : uint8_t {
  Packed,  // chooses offsets and barriers together
  Stack,   // reuses only across barriers, as nvFuser does
};

// A closed range of statement positions.
struct Interval {
  int first = 0;
  int last = -1;

  bool overlaps(const Interval& other) const { return first <= other.last && other.first <= last; }
  bool operator==(const Interval&) const = default;
};

struct Lifetime {
  Interval inner;  // first write to last read
  Interval outer;  // widened over the loops that carry the buffer's contents
};

}  // namespace fusewright

namespace fusewright::kir {

struct Buffer {
  std::string name;  // a unique identifier that the compiler made, such as "T3"
  DataType dtype = DataType::Float;
  MemoryType memory = MemoryType::Local;
  Expr elements;      // constant in registers; a global tensor's span
  std::string label;  // the user's name for the tensor: any text, to be escaped wherever shown
  std::string note;   // why it lives in this memory, where the library chose

  // A global buffer is an input, an output, or with neither a temporary that the launch allocates.
  // Each of its elements is written by one thread only, unless a scatter's index repeats.
  std::optional<size_t> input;
  std::optional<size_t> output;
  bool crosses_blocks = false;  // read by a block other than the one that wrote it
  int64_t stages = 0;           // as TensorView::stages
  int swizzle = 0;              // as TensorView::swizzle; indices do not show it
  bool holds_mbarriers = false;
  bool alternates = false;  // a carried state: each step reads one half, and writes the other

  bool is_scratch = false;  // made by lowering, so the user cannot name it
  bool promote_reuse = false;
  int alignment = 1;              // bytes, enough for the widest access of it and its guests
  std::optional<BufferId> alias;  // the host whose storage it uses
  std::optional<Expr> offset;     // bytes into the shared arena; a guest has its host's
  Lifetime lifetime;

  int64_t prefetch_distance = -1;  // as TensorView::prefetchDistance; -1 for `stages - 1`
  // An iteration that a guard excludes has no element of its own here, so it must write nothing.
  bool is_tight = false;
  RoleSet roles = kMainRole;  // that write it; several each have their own registers
  bool is_settled = false;    // an input that may be read before AwaitPredecessor

  Expr bytes() const { return elements * sizeOf(dtype); }
  int64_t iterationsAhead() const { return prefetch_distance < 0 ? stages - 1 : prefetch_distance; }
  // Where a byte of a shared buffer really lies.
  int64_t swizzled(int64_t byte) const {
    return swizzle == 0 ? byte : byte ^ (byte >> 3 & (swizzle - kMaxVectorBytes));
  }
};

// Its name, and its label if it has one: how messages refer to it.
std::string describe(const Buffer& buffer);

// How the copy engine sees an input: element (x, y, z) is at x + y * row_stride + z * 16 bytes, and
// reads as zero unless x < width and y < height.
struct TensorMap {
  BufferId buffer;
  Expr width;
  Expr height;
  Expr row_stride;
  int64_t box_width;
  int64_t box_height;
  int swizzle;
};

// Warps that run their own statements. They count as the first threads of the launch's shape.
struct Role {
  int64_t warps = 0;
  int64_t first_warp = 0;
  int64_t span = 0;       // with the idle warps that make whole groups for setmaxnreg
  int64_t registers = 0;  // a thread; 0 if all keep those that they start with
};

struct Kernel {
  std::string name = "kernel";
  Signature signature;
  std::vector<Buffer> buffers;
  Body body;
  std::vector<TensorMap> tensor_maps;

  // Each at least 1 wherever the assumptions hold.
  PerLaunchType<Expr> launch = {{1, 1, 1, 1, 1, 1}};
  // The blocks along it, a constant number, form a cluster.
  std::optional<ParallelType> cluster;
  // The blocks along BIDy start in reverse, so that the longest do not run alone at the end.
  bool last_blocks_first = false;
  int64_t blocks_per_sm = 0;  // that its registers must leave room for; 0 leaves that to NVRTC
  Expr shared_bytes;
  std::vector<Assumption> assumptions;
  // Int32 is right only for arguments that pass `indicesFitInt32`.
  DataType index_type = DataType::Int64;
  // The message for each fault that a Lookup can report.
  std::vector<std::string> faults;

  // What it was planned for, and the planner's account of its decisions, a line each.
  Target target;
  SharedAllocator shared_allocator = SharedAllocator::Packed;
  std::vector<std::string> decisions;
  // A copy of what `lower` was given, on which the plan's advice is tried. Automatic kernels have
  // none.
  std::shared_ptr<const HandSchedule> schedule;
  // The sizes for which a barrier was left out, and the kernel that has it, for all others.
  Guard shortcut;
  std::shared_ptr<const Kernel> fallback;
  // Empty if all warps run all statements. Otherwise a block is one row of all their threads.
  std::vector<Role> roles;
  // It may start before the kernel ahead of it has ended, and at once lets the next do the same.
  bool starts_early = false;

  BufferId addBuffer(Buffer buffer) {
    buffers.push_back(std::move(buffer));
    return buffers.size() - 1;
  }
  BufferId hostOf(BufferId buffer) const { return buffers[buffer].alias.value_or(buffer); }
  // An input that nothing writes during the launch.
  bool isReadOnly(BufferId id) const;
  // Throws if there is none of that name.
  BufferId findBuffer(std::string_view buffer_name) const;
  Expr threadsPerBlock() const;
  Expr threadsOfShape() const;  // TIDx * TIDy * TIDz, which is the same unless there are roles
  // The extent that the GPU is given.
  Expr launched(ParallelType type) const;
  RoleSet allRoles() const { return roles.empty() ? kMainRole : onlyRole(roles.size()) - 1; }
  // Of each thread, where roles move registers.
  int64_t registersAtStart(const Target& gpu) const;
  // What executors and the simulator run for these arguments: this kernel, or its fallback.
  const Kernel& versionFor(const Bindings& bindings) const {
    return fallback == nullptr || holds(shortcut, bindings) ? *this : *fallback;
  }
  int64_t blocksPerCluster() const { return cluster ? launch[*cluster].offset() : 1; }
  bool hasBarrier(SyncScope scope) const;
  // Whether all its blocks must be resident at once.
  bool isCooperative() const { return hasBarrier(SyncScope::Grid); }
};

// The launch-time symbols that the statements and offsets use, in a fixed order.
std::vector<Expr> symbolsOf(const Kernel& kernel);

}  // namespace fusewright::kir
