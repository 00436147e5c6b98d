#include "device_lower/pass/roles.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "kernel_ir/roles.h"
#include "machine/machine.h"

namespace fusewright {
namespace {

template <class... Parts>
void requireOfRoles(bool holds, const Parts&... message) {
  if (!holds) throw ScheduleError(str(message...));
}

bool followsReaders(const kir::Buffer& buffer) {
  return buffer.memory == MemoryType::Local || buffer.is_scratch;
}

void spreadToRegisters(kir::Kernel& kernel) {
  for (kir::Buffer& buffer : kernel.buffers) {
    if (followsReaders(buffer)) buffer.roles = 0;
  }
  std::vector<std::vector<kir::Effect>> statements;
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    // Every role needs a loop's bounds.
    if (const auto* uniform = stmt.as<kir::UniformIndex>())
      kernel.buffers[uniform->source.buffer].roles = kernel.allRoles();
    statements.push_back(kir::effectsOf(stmt));
  });
  for (bool has_spread = true; std::exchange(has_spread, false);) {
    for (const std::vector<kir::Effect>& effects : std::views::reverse(statements)) {
      kir::RoleSet roles = 0;
      for (const kir::Effect& effect : effects)
        roles |= effect.writes ? kernel.buffers[effect.access.buffer].roles : 0;
      for (const kir::Effect& effect : effects) {
        kir::Buffer& buffer = kernel.buffers[effect.access.buffer];
        if (!followsReaders(buffer) || (buffer.roles & roles) == roles) continue;
        buffer.roles |= roles;
        has_spread = true;
      }
    }
  }
}

// A role has the first threads of a block of the launch's shape, as many as its loops use.
void countWarps(kir::Kernel& kernel, const kir::Body& body, int64_t threads) {
  for (const kir::Stmt& stmt : body) {
    if (const auto* loop = stmt.as<kir::For>()) {
      int64_t used = isThread(loop->type)
                         ? loop->extent.asConstant().value_or(kernel.launch[loop->type].offset())
                         : 1;
      for (const ParallelType inner : kThreadTypes)
        used *= used > 1 && inner < loop->type ? kernel.launch[inner].offset() : 1;
      countWarps(kernel, loop->body, std::max(threads, used));
    } else if (const auto* branch = stmt.as<kir::If>()) {
      countWarps(kernel, branch->body, threads);
      countWarps(kernel, branch->otherwise, threads);
    } else if (stmt.as<kir::Allocate>() == nullptr && stmt.as<kir::UniformIndex>() == nullptr) {
      const int64_t own = stmt.as<kir::BulkCopy>() != nullptr ? 1 : ceilDiv(threads, kWarpSize);
      for (size_t number = 0; number < kernel.roles.size(); ++number) {
        int64_t& warps = kernel.roles[number].warps;
        if ((kir::rolesOf(kernel, stmt) & kir::onlyRole(number)) != 0) warps = std::max(warps, own);
      }
    }
  }
}

// setmaxnreg moves registers between groups of four warps, out of those that the block starts with.
void shareRegisters(kir::Kernel& kernel, const Target& target) {
  requireOfRoles(machineOf(target).has_group_mma, "only sm_90 moves registers between roles, and ",
                 target.name, " is sm_", target.architecture, "; leave out setRole's registers");
  const int64_t warps = kernel.threadsPerBlock().offset() / kWarpSize;
  requireOfRoles(warps > 2 * kGroupMma.warps, "a block of ", warps,
                 " warps has all the registers that a thread can use; leave out setRole's");
  const int64_t at_start = kernel.registersAtStart(target);
  int64_t left = at_start * warps;
  int64_t sharers = 0;
  for (const kir::Role& role : kernel.roles) {
    left -= role.registers * role.span;
    sharers += role.registers == 0 ? role.span : 0;
  }
  requireOfRoles(left >= sharers * kFewestRoleRegisters,
                 "the roles ask for too many registers: ", "their ", warps, " warps have ",
                 at_start, " a thread to share");
  for (kir::Role& role : kernel.roles) {
    if (role.registers == 0)
      role.registers = std::min(left / sharers / kRegisterStep * kRegisterStep, kMostRoleRegisters);
  }
}

void checkBuffer(const kir::Kernel& kernel, const kir::Buffer& buffer, kir::RoleSet users) {
  const std::string name = describe(buffer);
  requireOfRoles(!buffer.crosses_blocks, "blocks exchange ", name,
                 ", which a kernel with roles cannot; split the fusion, or leave out setRole");
  if (buffer.memory == MemoryType::Local || users == 0) return;
  const auto& outputs = kernel.signature.outputs;
  kir::RoleSet writers = buffer.roles;
  if (buffer.input) {
    const auto update = std::ranges::find(outputs, buffer.input, &Signature::Output::updates);
    if (update == outputs.end()) return;
    writers =
        std::ranges::find(kernel.buffers, update - outputs.begin(), &kir::Buffer::output)->roles;
  }
  requireOfRoles(std::has_single_bit(writers), name, " would be written by ",
                 kir::describeRoles(writers), "; pass the result on through shared memory");
  requireOfRoles(buffer.memory == MemoryType::Shared || users == writers, name, " is written by ",
                 kir::describeRoles(writers), " and used by ", kir::describeRoles(users),
                 "; roles exchange values through shared memory");
  const int64_t threads = kernel.roles[std::countr_zero(writers)].warps * kWarpSize;
  requireOfRoles(!buffer.is_scratch || buffer.memory != MemoryType::Shared ||
                     threads >= kernel.threadsOfShape().offset(),
                 name, " combines values across warps, but ", kir::describeRoles(writers),
                 " has fewer than another role; combine within a warp, or bind it alike");
}

void checkUses(const kir::Kernel& kernel) {
  std::vector<kir::RoleSet> users(kernel.buffers.size());
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    const kir::RoleSet roles = kir::rolesOf(kernel, stmt);
    for (const kir::Effect& effect : kir::effectsOf(stmt)) {
      const kir::Buffer& buffer = kernel.buffers[effect.access.buffer];
      users[effect.access.buffer] |= roles;
      requireOfRoles(!effect.writes || buffer.roles == roles, describe(buffer),
                     " is computed together with a tensor of another role; give both the same");
      requireOfRoles(
          !effect.writes || stmt.as<kir::MmaSync>() == nullptr || roles == kir::kMainRole,
          describe(buffer), " is a GroupMma of ", kir::describeRoles(roles),
          ", but only role 0 may have one; store it in a tensor of role 0");
    }
  });
  for (kir::BufferId id = 0; id < users.size(); ++id)
    checkBuffer(kernel, kernel.buffers[id], users[id]);
}

}  // namespace

void assignRoles(kir::Kernel& kernel, PassContext& context) {
  if (kernel.roles.empty()) return;
  const Expr shape = kernel.threadsOfShape();
  requireOfRoles(
      shape.asConstant() && floorMod(shape, kWarpSize) == 0 && !kernel.cluster,
      "roles need a constant number of whole warps and no cluster, but the schedule has ", shape,
      " threads", kernel.cluster ? " and a cluster" : "");
  spreadToRegisters(kernel);
  countWarps(kernel, kernel.body, 1);
  const bool moves_registers = std::ranges::any_of(kernel.roles, &kir::Role::registers);
  int64_t next_warp = 0;
  for (kir::Role& role : kernel.roles) {
    requireOfRoles(role.warps > 0, "role ", &role - kernel.roles.data(),
                   " computes nothing in shared or global memory; number the roles from 0 on");
    role.span = roundUp(role.warps, moves_registers ? kGroupMma.warps : 1);
    role.first_warp = std::exchange(next_warp, next_warp + role.span);
  }
  if (moves_registers) shareRegisters(kernel, context.options.target);
  checkUses(kernel);
}

}  // namespace fusewright
