#include "simulator/simulator.h"

#include <algorithm>

#include "simulator/memory.h"

namespace fusewright {
namespace sim {
namespace {

// The threads of one block, which run each step together.
class Block {
 public:
  explicit Block(Launch& launch)
      : launch_(launch),
        threads_(launch.config.threads()),
        cells_(launch.program.cell_count),
        on_chip_(launch.on_chip),
        addresses_(threads_) {
    for (const auto& [slot, value] : launch.program.constants) *cells(slot) = value;
    for (size_t thread = 0; thread < threads_; ++thread) {
      setLaunchIndices(kThreadTypes, static_cast<int64_t>(thread), thread);
    }
    runUntil(launch.program.first_block_step);
  }

  // Becomes block number `id`, at the kernel's start.
  void start(int64_t id) {
    id_ = id;
    next_step_ = launch_.program.first_block_step;
    setLaunchIndices(kBlockTypes, id, 0);
    for (Memory& memory : on_chip_) memory.clear();
  }

  // Runs up to the next grid barrier, or to the kernel's end.
  void resume() {
    launch_.clock.switchBlock();
    waiting_at_ = nullptr;
    runUntil(launch_.program.steps.size());
  }

  const kir::Stmt* waitingAt() const { return waiting_at_; }
  std::string describeThread(size_t thread) const {
    return launch_.describeThread(static_cast<int64_t>(id_ * threads_ + thread));
  }

 private:
  Cell* cells(Slot slot) { return &cells_[slot.offset]; }
  Row row(Slot slot) const { return {&cells_[slot.offset], slot.stride}; }

  void setLaunchIndices(const std::array<ParallelType, 3>& types, int64_t linear, size_t thread) {
    const std::array<int64_t, 3> coordinates = launch_.coordinates(linear, types);
    for (size_t axis = 0; axis < types.size(); ++axis) {
      cells(launch_.program.launch_indices[types[axis]])[thread] = coordinates[axis];
    }
  }

  void runUntil(size_t end) {
    while (next_step_ < end && waiting_at_ == nullptr) {
      std::visit([&](const auto& step) { run(step); }, launch_.program.steps[next_step_++]);
    }
  }

  // The first thread in [begin, end) for which the mask is `wanted`, or else `end`.
  size_t findThread(Slot mask, bool wanted, size_t begin, size_t end) const {
    const Row flags = row(mask);
    if (mask.stride == 0) return (flags[0] != 0) == wanted ? begin : end;
    while (begin < end && (flags[begin] != 0) != wanted) ++begin;
    return begin;
  }

  // All threads in [begin, end) must reach `stmt` if one does. They need not all exist.
  void checkConverged(const kir::Stmt& stmt, Slot mask, size_t begin, size_t end) const {
    const size_t existing_end = std::min(end, threads_);
    const size_t present = findThread(mask, true, begin, existing_end);
    const size_t absent = findThread(mask, false, begin, existing_end);
    if (present == existing_end || absent == end) return;
    throw SimulatorError(
        SimulatorError::Kind::Divergence,
        str(describeThread(present), " reaches ", launch_.describe(stmt), ", but ",
            absent < threads_ ? describeThread(absent) + " does not"
                              : str("its warp has only ", threads_ - begin, " threads")));
  }

  void run(const Compute& step) {
    step.function(cells(step.out), step.out.stride == 0 ? 1 : threads_, row(step.a), row(step.b),
                  row(step.c));
  }

  void run(const Transfer& step) {
    const Site& site = launch_.program.sites[step.site];
    const kir::Buffer& buffer = launch_.kernel.buffers[site.buffer];
    std::vector<Memory>& memories = buffer.memory == MemoryType::Global ? launch_.global : on_chip_;
    access(launch_, memories[launch_.placements[site.buffer].memory], step, id_, row(step.index),
           row(step.mask), addresses_);
    if (site.writes) {
      storeRow(row(step.value), threads_, buffer.dtype, addresses_.data());
    } else {
      loadRow(cells(step.value), threads_, buffer.dtype, addresses_.data());
    }
  }

  void run(const CheckIndex& step) {
    for (size_t thread = 0; thread < threads_; ++thread) {
      const int64_t index = row(step.index)[thread];
      const int64_t extent = row(step.extent)[thread];
      const bool in_range = index >= 0 && index < extent;
      FW_CHECK(in_range || row(step.mask)[thread] == 0, launch_.kernel.faults.at(step.fault));
      cells(step.out)[thread] = in_range ? index : extent;
    }
  }

  void run(const Exchange& step) {
    for (size_t warp = 0; warp < threads_; warp += kWarpSize) {
      checkConverged(*step.stmt, step.mask, warp, warp + kWarpSize);
      if (row(step.mask)[warp] == 0) continue;
      for (size_t thread = warp; thread < warp + kWarpSize; ++thread) {
        cells(step.out)[thread] = row(step.source)[thread ^ step.lane_mask];
      }
    }
  }

  void run(const Barrier& step) {
    checkConverged(*step.stmt, step.mask, 0, threads_);
    launch_.clock.passBlockBarrier();
    if (step.scope == kir::SyncScope::Grid) waiting_at_ = step.stmt;
  }

  // A host's Allocate declares the array anew, so its guests' contents go too.
  void run(const Forget& step) {
    Memory& memory = on_chip_[launch_.placements[step.buffer].memory];
    if (!launch_.kernel.buffers[step.buffer].alias) return memory.clear();
    for (SiteId& writer : memory.writers) {
      if (launch_.program.sites[writer].buffer == step.buffer) writer = kNoSite;
    }
  }

  void run(const Branch& step) {
    if (findThread(step.mask, true, 0, threads_) == threads_) next_step_ += step.length;
  }

  void run(const LoopStart& step) {
    *cells(step.index) = 0;
    if (*cells(step.extent) <= 0) next_step_ += step.length + 1;
  }

  void run(const LoopEnd& step) {
    if (++*cells(step.index) < *cells(step.extent)) next_step_ -= step.length + 1;
  }

  Launch& launch_;
  const size_t threads_;
  std::vector<Cell> cells_;
  std::vector<Memory> on_chip_;
  std::vector<std::byte*> addresses_;
  int64_t id_ = 0;
  size_t next_step_ = 0;
  const kir::Stmt* waiting_at_ = nullptr;  // a grid barrier
};

void runOneByOne(Launch& launch) {
  Block block(launch);
  for (int64_t id = 0; id < launch.config.blocks(); ++id) {
    block.start(id);
    block.resume();
  }
}

void runTogether(Launch& launch) {
  std::vector<Block> blocks(launch.config.blocks(), Block(launch));
  for (int64_t id = 0; id < std::ssize(blocks); ++id) blocks[id].start(id);
  while (true) {
    for (Block& block : blocks) block.resume();
    const auto waiting = std::ranges::find_if(blocks, &Block::waitingAt);
    if (waiting == blocks.end()) return;
    const auto finished = std::ranges::find_if_not(blocks, &Block::waitingAt);
    if (finished != blocks.end()) {
      throw SimulatorError(SimulatorError::Kind::Deadlock,
                           str("a deadlock: ", waiting->describeThread(0), " waits at ",
                               launch.describe(*waiting->waitingAt()), ", but ",
                               finished->describeThread(0), " has left the kernel"));
    }
    launch.clock.passGridBarrier();
  }
}

}  // namespace
}  // namespace sim

std::vector<Tensor> simulate(const kir::Kernel& kernel, const Arguments& arguments) {
  sim::Launch launch(kernel, arguments);
  if (kernel.isCooperative()) {
    sim::runTogether(launch);
  } else {
    sim::runOneByOne(launch);
  }
  sim::checkOutputsWritten(launch);
  return std::move(launch.outputs);
}

}  // namespace fusewright
