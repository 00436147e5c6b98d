#include "device_lower/pass/pipelines.h"

#include <algorithm>

#include "base/error.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

// The wait for a group of products, if the statement ends with it.
kir::MmaSync* finalWaitOf(kir::Stmt& stmt) {
  if (auto* loop = stmt.as<kir::For>())
    return loop->isTrivial() && !loop->body.empty() ? finalWaitOf(loop->body.back()) : nullptr;
  auto* sync = stmt.as<kir::MmaSync>();
  return sync != nullptr && sync->in_flight ? sync : nullptr;
}

}  // namespace

bool writesTo(const kir::Stmt& stmt, kir::BufferId buffer) {
  return kir::hasEffect(stmt, [&](const kir::Effect& effect) {
    return effect.writes && effect.access.buffer == buffer;
  });
}

void redirect(kir::Body& body, kir::BufferId from, kir::BufferId to, const Expr& distance) {
  kir::rewriteAccesses(body, [&](kir::Access access) {
    if (access.buffer != from) return access;
    access.buffer = to;
    access.index = access.index + distance;
    return access;
  });
}

Expr makeRoomForSlots(kir::Buffer& buffer) {
  Expr slot_size = roundUp(
      buffer.elements, std::max<int64_t>(kMaxVectorBytes, buffer.alignment) / sizeOf(buffer.dtype));
  buffer.elements = slot_size * buffer.stages;
  return slot_size;
}

kir::BufferId addMbarriers(kir::Kernel& kernel, std::string name, int64_t count) {
  return kernel.addBuffer({.name = std::move(name),
                           .dtype = DataType::Int64,
                           .memory = MemoryType::Shared,
                           .elements = count,
                           .note = "mbarriers",
                           .holds_mbarriers = true,
                           .is_scratch = true});
}

int64_t bulkCopiesIn(const kir::Body& body) {
  int64_t count = 0;
  for (const kir::Stmt& stmt : body) {
    if (const auto* loop = stmt.as<kir::For>(); loop != nullptr && bulkCopiesIn(loop->body) > 0) {
      if (isThread(loop->type) || !(loop->isTrivial() || loop->extent.asConstant()))
        throw ScheduleError(
            "a bulk copy's own loops must have constant extents, and not be bound to threads");
      count += bulkCopiesIn(loop->body) * (loop->isTrivial() ? 1 : loop->extent.offset());
    }
    count += stmt.as<kir::BulkCopy>() != nullptr ? 1 : 0;
  }
  return count;
}

void signalAt(kir::Body& copies, const kir::Access& signal) {
  kir::forEach<kir::BulkCopy>(copies, [&](kir::BulkCopy& copy) { copy.signal = signal; });
}

bool isUsedOutsideProducts(kir::BufferId buffer, const kir::Body& body) {
  bool is_used = false;
  kir::forEachStmt(body, [&](const kir::Stmt& stmt) {
    const auto* product = stmt.as<kir::Mma>();
    if ((product != nullptr && product->by_warpgroup) || stmt.as<kir::MmaSync>() != nullptr) return;
    for (const kir::Effect& effect : kir::effectsOf(stmt))
      is_used |= effect.access.buffer == buffer;
  });
  return is_used;
}

bool letProductsOverlap(const kir::Body& body, kir::Stmt& stmt,
                        const std::vector<kir::BufferId>& slotted, kir::Body& after_loop) {
  kir::MmaSync* wait = finalWaitOf(stmt);
  const auto isSlotted = [&](const kir::Access& operand) {
    return std::ranges::count(slotted, operand.buffer) > 0;
  };
  // Whatever else the loop does then happens while they run, so it must leave their totals alone.
  if (wait == nullptr || !std::ranges::all_of(wait->operands, isSlotted) ||
      isUsedOutsideProducts(wait->total.buffer, body))
    return false;
  after_loop.push_back({*wait});
  wait->in_flight = 1;
  return true;
}

}  // namespace fusewright
