#include "device_lower/pass/early_arrival.h"

#include <unordered_map>

#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

class ArrivalFinder {
 public:
  explicit ArrivalFinder(const kir::Kernel& kernel) : kernel_(kernel) {}

  void splitBarriers(kir::Body& body) {
    find(body);
    insert(body);
  }

 private:
  // Trivial loops open no scope, so their statements count as the body's own.
  void find(kir::Body& list) {
    for (kir::Stmt& stmt : list) {
      if (auto* loop = stmt.as<kir::For>(); loop != nullptr && loop->isTrivial()) {
        find(loop->body);
      } else if (involvesOtherBlocks(stmt)) {
        if (auto* sync = stmt.as<kir::Sync>(); sync != nullptr && first_work_ != nullptr) {
          sync->has_arrived = true;
          arrivals_.emplace(first_work_, sync->scope);
        }
        first_work_ = nullptr;
      } else if (first_work_ == nullptr &&
                 kir::hasEffect(stmt, [](const kir::Effect&) { return true; })) {
        first_work_ = &stmt;
      }
    }
  }

  void insert(kir::Body& list) {
    kir::Body result;
    for (kir::Stmt& stmt : list) {
      if (const auto arrival = arrivals_.extract(&stmt))
        result.push_back({kir::Arrive{arrival.mapped()}, stmt.position, stmt.position});
      if (auto* loop = stmt.as<kir::For>(); loop != nullptr && loop->isTrivial())
        insert(loop->body);
      result.push_back(std::move(stmt));
    }
    list = std::move(result);
  }

  bool involvesOtherBlocks(const kir::Stmt& stmt) const {
    return kir::waitsForOtherBlocks(stmt) || kir::hasEffect(stmt, [&](const kir::Effect& effect) {
             return kernel_.buffers[effect.access.buffer].crosses_blocks;
           });
  }

  const kir::Kernel& kernel_;
  const kir::Stmt* first_work_ = nullptr;  // since the last statement that involves other blocks
  std::unordered_map<const kir::Stmt*, kir::SyncScope> arrivals_;  // by the statement after each
};

}  // namespace

void arriveEarly(kir::Kernel& kernel, PassContext& /*context*/) {
  if (!kernel.cluster && !kernel.isCooperative()) return;
  kir::forEach<kir::For>(kernel.body, [&](kir::For& loop) {
    if (!loop.isTrivial()) ArrivalFinder(kernel).splitBarriers(loop.body);
  });
}

}  // namespace fusewright
