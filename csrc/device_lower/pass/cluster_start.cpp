#include "device_lower/pass/cluster_start.h"

#include <algorithm>

#include "base/error.h"

namespace fusewright {
namespace {

// The start takes the hardware's one barrier, so it must be over before any other use of that.
void insertWait(kir::Body& body) {
  const auto first = std::ranges::find_if(body, [](const kir::Stmt& stmt) {
    return kir::waitsForOtherBlocks(stmt) || kir::hasEffect(stmt, [](const kir::Effect& effect) {
             return effect.access.block.has_value();
           });
  });
  if (auto* loop = first->as<kir::For>(); loop != nullptr && loop->isTrivial())
    return insertWait(loop->body);
  body.insert(first, {kir::ClusterStart{.waits = true}});
}

}  // namespace

void awaitClusterStart(kir::Kernel& kernel, PassContext& /*context*/) {
  const bool writes_to_others = std::ranges::any_of(kernel.buffers, [](const kir::Buffer& buffer) {
    return buffer.memory == MemoryType::Shared && buffer.crosses_blocks;
  });
  if (!writes_to_others) {
    if (!kernel.hasBarrier(kir::SyncScope::Cluster)) kernel.cluster.reset();
    return;
  }
  if (kernel.isCooperative()) {
    throw ScheduleError(
        "a kernel cannot have both a cluster and a grid barrier; leave out setCluster, or split "
        "the fusion in two");
  }
  insertWait(kernel.body);
  kernel.body.insert(kernel.body.begin(), {kir::ClusterStart{}});
}

}  // namespace fusewright
