#include "kernel_ir/kernel.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "kernel_ir/traversal.h"
#include "machine/machine.h"

namespace fusewright::kir {

std::string describe(const Buffer& buffer) {
  return buffer.label.empty() ? buffer.name : str(buffer.name, " '", buffer.label, "'");
}

BufferId Kernel::findBuffer(std::string_view buffer_name) const {
  const auto found = std::ranges::find(buffers, buffer_name, &Buffer::name);
  FW_CHECK(found != buffers.end(), "the kernel has no buffer named '", buffer_name, "'");
  return found - buffers.begin();
}

bool Kernel::isReadOnly(BufferId id) const {
  const Buffer& buffer = buffers[id];
  return buffer.input && !buffer.output && !buffer.crosses_blocks &&
         std::ranges::count(signature.outputs, buffer.input, &Signature::Output::updates) == 0;
}

Expr Kernel::threadsPerBlock() const {
  const int64_t warps = roles.empty() ? 0 : roles.back().first_warp + roles.back().span;
  return warps > 0 ? warps * kWarpSize : threadsOfShape();
}

Expr Kernel::launched(ParallelType type) const {
  if (roles.empty() || isBlock(type)) return launch[type];
  return type == ParallelType::TIDx ? threadsPerBlock() : 1;
}

int64_t Kernel::registersAtStart(const Target& gpu) const {
  return registersAllowed(gpu, threadsPerBlock().offset()) / kRegisterStep * kRegisterStep;
}

Expr Kernel::threadsOfShape() const {
  return launch[ParallelType::TIDx] * launch[ParallelType::TIDy] * launch[ParallelType::TIDz];
}

bool Kernel::hasBarrier(SyncScope scope) const {
  return anyStmt(
      body, [&](const Stmt& stmt) { return is<Sync>(stmt) && stmt.as<Sync>()->scope == scope; });
}

std::vector<Expr> symbolsOf(const Kernel& kernel) {
  std::unordered_set<Expr> seen;
  std::vector<Expr> symbols;
  const std::function<void(const Expr&)> visit = [&](const Expr& expr) {
    if (!seen.insert(expr).second) return;
    if (expr.kind() == Expr::Kind::Symbol && !expr.varies()) symbols.push_back(expr);
    std::ranges::for_each(expr.operands(), visit);
  };
  forEachStmt(kernel.body, [&](const Stmt& stmt) { std::ranges::for_each(exprsOf(stmt), visit); });
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.offset) visit(*buffer.offset);
  }
  std::ranges::sort(symbols, Expr::before);
  return symbols;
}

}  // namespace fusewright::kir
