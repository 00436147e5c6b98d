#include "simulator/simulator.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "simulator/access.h"
#include "simulator/mbarriers.h"

namespace fusewright {
namespace sim {
namespace {

// The threads of one block, or of one of its roles, which run each step together.
class Block {
 public:
  explicit Block(Launch& launch, size_t role = 0)
      : launch_(launch),
        role_(launch.program.roles[role]),
        threads_(role_.threads),
        cells_(launch.program.cell_count),
        on_chip_(launch.on_chip),
        addresses_(threads_) {
    for (const auto& [slot, value] : launch.program.constants) *cells(slot) = value;
    for (size_t thread = 0; thread < threads_; ++thread) {
      setLaunchIndices(kThreadTypes, static_cast<int64_t>(thread), thread);
    }
    runUntil(launch.program.roles[0].begin);
  }

  // Becomes block number `id` of the grid, at the kernel's start.
  // A role uses the shared memory of `main_role`.
  void start(int64_t id, std::span<Block> cluster, Block* main_role = nullptr) {
    cluster_ = cluster;
    arena_ = (main_role != nullptr ? main_role : this)->on_chip_.data();
    first_thread_ = id * launch_.config.threads() + static_cast<int64_t>(role_.first_thread);
    knows_cluster_runs_ = has_arrived_ = is_group_open_ = is_between_halves_ = false;
    is_early_.assign(launch_.kernel.starts_early ? threads_ : 0, true);
    unfinished_total_.reset();
    next_step_ = role_.begin;
    setLaunchIndices(kBlockTypes, id, 0);
    for (Memory& memory : on_chip_) memory.clear();
  }

  // Runs up to the next barrier that other blocks share, or to the kernel's end.
  void resume() {
    launch_.clock.switchBlock();
    if (is_between_halves_) launch_.clock.deferBarrier(first_thread_, threads_);
    waiting_at_ = nullptr;
    runUntil(role_.end);
  }

  // Runs a role until it must wait for another. False if it got no further.
  bool advance() {
    if (waitsForAllRoles()) return false;
    switchClock(/*to_issuer=*/false);
    const uint64_t before = steps_taken_;
    waiting_at_ = nullptr;
    runUntil(role_.end);
    return steps_taken_ > before;
  }
  bool waitsForAllRoles() const {
    return waiting_at_ != nullptr && waiting_at_->as<kir::Sync>() != nullptr;
  }
  void passBarrierOfAllRoles() { waiting_at_ = nullptr; }

  bool waitsForCluster() const {
    return waiting_at_ != nullptr && waiting_for_ == kir::SyncScope::Cluster;
  }
  const kir::Stmt* waitingAt() const { return waiting_at_; }
  std::string describeThread(size_t thread) const {
    return launch_.describeThread(first_thread_ + static_cast<int64_t>(thread));
  }

 private:
  void switchClock(bool to_issuer) {
    launch_.clock.switchRole(&role_ - launch_.program.roles.data(), to_issuer);
  }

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
      ++steps_taken_;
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
    if (!step.block) return transfer(step, row(step.mask), *this);
    std::vector<std::vector<Cell>> masks(cluster_.size(), std::vector<Cell>(threads_));
    for (size_t thread = 0; thread < threads_; ++thread) {
      if (row(step.mask)[thread] == 0) continue;
      const auto block = static_cast<size_t>(row(*step.block)[thread]);
      const auto fail = [&](SimulatorError::Kind kind, const char* why) {
        throw SimulatorError(
            kind,
            str("in ", launch_.describe(*launch_.program.sites[step.site].stmt), ", ",
                describeThread(thread), " writes to block ", block, " of its cluster, ", why));
      };
      if (block >= cluster_.size())
        fail(SimulatorError::Kind::OutOfBounds, "which has no such block");
      if (!knows_cluster_runs_)
        fail(SimulatorError::Kind::EarlyAccess, "which may not have started");
      if (cluster_[block].hasFinished())
        fail(SimulatorError::Kind::Race, "which has left the kernel");
      masks[block][thread] = 1;
    }
    for (size_t block = 0; block < cluster_.size(); ++block)
      transfer(step, {masks[block].data()}, cluster_[block]);
  }

  bool hasFinished() const { return waiting_at_ == nullptr && next_step_ == role_.end; }

  void transfer(const Transfer& step, Row mask, Block& owner) {
    const Site& site = launch_.program.sites[step.site];
    const kir::Buffer& buffer = launch_.kernel.buffers[site.buffer];
    if (site.buffer == unfinished_total_ && site.stmt->as<kir::Mma>() == nullptr) {
      throw SimulatorError(SimulatorError::Kind::EarlyAccess,
                           str(launch_.describe(*site.stmt), " uses ", buffer.name,
                               " before its products have been awaited"));
    }
    if (buffer.memory == MemoryType::Global && (site.writes || !buffer.is_settled))
      checkHasWaited(site, mask);
    const size_t number = launch_.placements[site.buffer].memory;
    Memory& memory = buffer.memory == MemoryType::Global   ? launch_.global[number]
                     : buffer.memory == MemoryType::Shared ? *owner.arena_
                                                           : on_chip_[number];
    switchClock(/*to_issuer=*/step.wait == Transfer::Wait::Mbarrier);
    access(launch_, memory, step, first_thread_, row(step.index), mask, *cells(step.signal),
           addresses_);
    switchClock(/*to_issuer=*/false);
    if (site.combines) {
      const RowFunction fold = opcodeFunction(*site.combines, computeType(buffer.dtype));
      for (size_t thread = 0; thread < threads_; ++thread) {
        Cell element = 0;
        const Cell value = row(step.value)[thread];
        loadRow(&element, 1, buffer.dtype, &addresses_[thread]);
        fold(&element, 1, {&element}, {&value}, {});
        storeRow({&element}, 1, buffer.dtype, &addresses_[thread]);
      }
    } else if (site.writes) {
      storeRow(row(step.value), threads_, buffer.dtype, addresses_.data());
    } else {
      loadRow(cells(step.value), threads_, buffer.dtype, addresses_.data());
    }
  }

  void checkHasWaited(const Site& site, Row mask) const {
    for (size_t thread = 0; thread < is_early_.size(); ++thread) {
      if (mask[thread] == 0 || !is_early_[thread]) continue;
      throw SimulatorError(SimulatorError::Kind::EarlyAccess,
                           str("in ", launch_.describe(*site.stmt), ", ", describeThread(thread),
                               " uses ", describe(launch_.kernel.buffers[site.buffer]),
                               " before it has waited for the kernel before this one"));
    }
  }

  void run(const PredecessorWait& step) {
    for (size_t thread = 0; thread < is_early_.size(); ++thread) {
      if (row(step.mask)[thread] == 0) continue;
      is_early_[thread] = false;
      launch_.has_awaited_predecessor = true;
    }
  }

  void run(const CheckIndex& step) {
    for (size_t thread = 0; thread < threads_; ++thread) {
      const int64_t index = row(step.index)[thread];
      const int64_t extent = row(step.extent)[thread];
      const bool in_range = index >= 0 && index < extent;
      FW_CHECK(in_range || row(step.mask)[thread] == 0 || index == step.skipped,
               launch_.kernel.faults.at(step.fault));
      cells(step.out)[thread] = in_range ? index : extent;
    }
  }

  void run(const TakeUniform& step) {
    const Row values = row(step.source);
    const auto fail = [&](SimulatorError::Kind kind, size_t thread, const std::string& why) {
      throw SimulatorError(kind, str("in ", launch_.describe(*step.stmt), ", ",
                                     describeThread(thread), " has ", values[thread], ", ", why));
    };
    for (size_t thread = 0; thread < threads_; ++thread) {
      if (values[thread] != values[0])
        fail(SimulatorError::Kind::Divergence, thread, str("but the first has ", values[0]));
    }
    if (values[0] < 0 || values[0] > *cells(step.most))
      fail(SimulatorError::Kind::OutOfBounds, 0, str("not within 0 to ", *cells(step.most)));
    *cells(step.out) = values[0];
  }

  void run(const Exchange& step) {
    for (size_t warp = 0; warp < threads_; warp += kWarpSize) {
      checkConverged(*step.stmt, step.mask, warp, warp + kWarpSize);
      if (row(step.mask)[warp] == 0) continue;
      for (size_t thread = warp; thread < warp + kWarpSize; ++thread) {
        const size_t peer = step.lane ? warp + row(*step.lane)[thread] : thread ^ step.lane_mask;
        cells(step.out)[thread] = row(step.source)[peer];
      }
    }
  }

  void run(const Barrier& step) {
    checkConverged(*step.stmt, step.mask, 0, threads_);
    launch_.clock.passBlockBarrier();
    if (step.joins_roles) waiting_at_ = step.stmt;
    if (step.scope == kir::SyncScope::Block) return;
    if (is_between_halves_ != (step.half == Barrier::Half::Wait)) {
      throw SimulatorError(SimulatorError::Kind::Deadlock,
                           str(describeThread(0), " reaches ", launch_.describe(*step.stmt),
                               ", but arrivals and waits must take turns"));
    }
    is_between_halves_ = step.half == Barrier::Half::Arrival;
    if (step.half == Barrier::Half::Wait) return launch_.clock.completeBarrier();
    waiting_at_ = step.stmt;
    waiting_for_ = step.scope;
    if (has_arrived_)
      throw SimulatorError(SimulatorError::Kind::Deadlock,
                           str(describeThread(0), " reaches ", launch_.describe(*step.stmt),
                               " before it has waited for the cluster's start"));
    knows_cluster_runs_ = true;
  }

  void run(const kir::AwaitCopies& step) { arena_->awaitCopies(step.in_flight, launch_.clock); }

  void run(const IssueProduct& step) {
    if (!is_group_open_)
      throw SimulatorError(SimulatorError::Kind::EarlyAccess,
                           launch_.describe(*step.stmt) + " is not in an open group of products");
    unfinished_total_ = step.total;
  }

  void run(const kir::MmaSync* step) {
    is_group_open_ = !step->in_flight;
    if (!step->in_flight) return;
    arena_->awaitProducts(*step->in_flight, launch_.clock);
    if (*step->in_flight == 0) unfinished_total_.reset();
  }

  void run(ProxyFence /*step*/) { arena_->in_flight.passProxyFence(); }

  void run(const MbarrierStep& step) {
    switchClock(step.by_issuer);
    const bool is_done =
        tryOnMbarrier(launch_, *arena_, step, *cells(step.at), *cells(step.number));
    switchClock(/*to_issuer=*/false);
    if (is_done) return;
    waiting_at_ = step.stmt;
    --next_step_;
    --steps_taken_;
  }

  void run(const kir::ClusterStart& step) {
    if (has_arrived_ != step.waits)
      throw SimulatorError(SimulatorError::Kind::Deadlock,
                           "a block must tell its cluster of its start, and then wait, once each");
    has_arrived_ = !step.waits;
    knows_cluster_runs_ |= step.waits;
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
  const Program::Role& role_;
  const size_t threads_;
  std::vector<Cell> cells_;
  std::vector<Memory> on_chip_;
  std::vector<std::byte*> addresses_;
  Memory* arena_ = nullptr;
  int64_t first_thread_ = 0;  // within the grid
  uint64_t steps_taken_ = 0;
  size_t next_step_ = 0;
  const kir::Stmt* waiting_at_ = nullptr;  // for other blocks, or for other roles
  kir::SyncScope waiting_for_ = kir::SyncScope::Block;
  bool is_between_halves_ = false;  // it has arrived at such a barrier, and has yet to wait
  std::span<Block> cluster_;
  bool has_arrived_ = false;  // at the cluster's start, and has yet to wait
  bool knows_cluster_runs_ = false;
  bool is_group_open_ = false;  // of products
  std::vector<bool> is_early_;  // by thread: it has yet to wait for the kernel before
  std::optional<kir::BufferId> unfinished_total_;
};

// Whether they wait at a barrier. If one does, all must.
bool allWait(const Launch& launch, std::span<const Block> blocks) {
  const auto waiting = std::ranges::find_if(blocks, &Block::waitingAt);
  if (waiting == blocks.end()) return false;
  const auto finished = std::ranges::find_if_not(blocks, &Block::waitingAt);
  if (finished == blocks.end()) return true;
  throw SimulatorError(SimulatorError::Kind::Deadlock,
                       str("a deadlock: ", waiting->describeThread(0), " waits at ",
                           launch.describe(*waiting->waitingAt()), ", but ",
                           finished->describeThread(0), " has left the kernel"));
}

// Without clusters, each block is one.
void startCluster(const Launch& launch, int64_t number, std::span<Block> cluster) {
  int64_t stride = 1;
  for (const ParallelType type : kBlockTypes) {
    if (!launch.kernel.cluster || type == launch.kernel.cluster) break;
    stride *= launch.config.dims[type];
  }
  const int64_t first = number % stride + number / stride * stride * std::ssize(cluster);
  for (int64_t i = 0; i < std::ssize(cluster); ++i) cluster[i].start(first + i * stride, cluster);
}

// Up to the next grid barrier, or to the kernel's end.
void resumeCluster(Launch& launch, std::span<Block> cluster) {
  launch.clock.switchCluster();
  while (true) {
    for (Block& block : cluster) block.resume();
    if (!allWait(launch, cluster) || !cluster[0].waitsForCluster()) return;
    launch.clock.passClusterBarrier();
  }
}

void runOneByOne(Launch& launch) {
  std::vector<Block> cluster(launch.kernel.blocksPerCluster(), Block(launch));
  for (int64_t number = 0; number < launch.config.blocks() / std::ssize(cluster); ++number) {
    startCluster(launch, number, cluster);
    resumeCluster(launch, cluster);
  }
}

// Each role runs until it must wait. Their order changes from block to block, so that now a writer
// and now a reader gets as far ahead as the mbarriers allow.
void runRoles(Launch& launch) {
  std::vector<Block> roles;
  roles.reserve(launch.program.roles.size());
  for (size_t role = 0; role < launch.program.roles.size(); ++role)
    roles.emplace_back(launch, role);
  std::vector<size_t> order(roles.size());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t id = 0; id < launch.config.blocks(); ++id) {
    launch.clock.switchCluster();
    launch.clock.switchBlock();
    launch.clock.startRoles(id * launch.config.threads(), launch.role_of);
    for (Block& role : roles) role.start(id, {}, roles.data());
    std::ranges::prev_permutation(order);
    while (std::ranges::count_if(order, [&](size_t role) { return roles[role].advance(); }) > 0) {
      if (!std::ranges::all_of(roles, &Block::waitsForAllRoles)) continue;
      launch.clock.passBarrierOfAllRoles();
      for (Block& role : roles) role.passBarrierOfAllRoles();
    }
    std::vector<std::string> waits;
    for (const Block& role : roles) {
      if (role.waitingAt() != nullptr)
        waits.push_back(role.describeThread(0) + " waits at " + launch.describe(*role.waitingAt()));
    }
    if (!waits.empty())
      throw SimulatorError(SimulatorError::Kind::Deadlock, "a deadlock: " + join(waits, "; "));
  }
}

void runTogether(Launch& launch) {
  std::vector<Block> blocks(launch.config.blocks(), Block(launch));
  const int64_t size = launch.kernel.blocksPerCluster();
  const auto cluster = [&](int64_t number) {
    return std::span(blocks).subspan(number * size, size);
  };
  const int64_t clusters = std::ssize(blocks) / size;
  for (int64_t number = 0; number < clusters; ++number)
    startCluster(launch, number, cluster(number));
  while (true) {
    for (int64_t number = 0; number < clusters; ++number) resumeCluster(launch, cluster(number));
    if (!allWait(launch, blocks)) return;
    launch.clock.passGridBarrier();
  }
}

}  // namespace
}  // namespace sim

std::vector<Tensor> simulate(const kir::Kernel& kernel, const Arguments& arguments) {
  if (kernel.fallback != nullptr &&
      !holds(kernel.shortcut, bindArguments(kernel.signature, arguments)))
    return simulate(*kernel.fallback, arguments);
  sim::Launch launch(kernel, arguments);
  try {
    (!kernel.roles.empty()    ? sim::runRoles
     : kernel.isCooperative() ? sim::runTogether
                              : sim::runOneByOne)(launch);
  } catch (const Error& error) {
    const auto* report = dynamic_cast<const SimulatorError*>(&error);
    const bool is_race = report != nullptr && report->kind() == SimulatorError::Kind::Race;
    if (is_race || !launch.unwritten_read) throw;
  }
  if (launch.unwritten_read) std::rethrow_exception(launch.unwritten_read);
  if (kernel.starts_early && !launch.has_awaited_predecessor)
    throw SimulatorError(SimulatorError::Kind::EarlyAccess,
                         "no thread waits for the kernel before, so the next might overtake that");
  sim::checkOutputsWritten(launch);
  return std::move(launch.outputs);
}

}  // namespace fusewright
