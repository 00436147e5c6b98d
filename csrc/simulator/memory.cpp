#include "simulator/memory.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "kernel_ir/printer.h"
#include "simulator/simulator.h"

namespace fusewright::sim {
namespace {

using Kind = SimulatorError::Kind;

size_t memoryOfOutput(const Signature& signature, size_t output) {
  return signature.outputs.at(output).updates.value_or(signature.inputs.size() + output);
}

Memory memoryOf(const Tensor& tensor, Memory::Use use) {
  FW_CHECK(tensor.onHost(), "the simulator takes host tensors, but ", tensor, " is on a GPU");
  return {use, tensor.spanBytes(), sizeOf(tensor.dtype()), tensor.data()};
}

void placeArguments(Launch& launch, const Arguments& arguments) {
  const Signature& signature = launch.kernel.signature;
  launch.global.resize(signature.inputs.size() + signature.outputs.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensor()) continue;
    launch.global[i] = memoryOf(arguments[i].tensor(), Memory::Use::ReadOnly);
  }
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const Signature::Output& output = signature.outputs[i];
    launch.outputs.push_back(output.updates
                                 ? arguments[*output.updates].tensor()
                                 : Tensor::emptyStrided(evaluate(output.sizes, launch.bindings),
                                                        evaluate(output.strides, launch.bindings),
                                                        output.dtype));
    launch.global[memoryOfOutput(signature, i)] =
        memoryOf(launch.outputs.back(), Memory::Use::Concurrent);
  }
}

Placement placeGlobal(Launch& launch, const kir::Buffer& buffer) {
  const int width = sizeOf(buffer.dtype);
  size_t memory = launch.global.size();
  if (buffer.output) {
    memory = memoryOfOutput(launch.kernel.signature, *buffer.output);
  } else if (buffer.input) {
    memory = *buffer.input;
  } else {
    launch.global.emplace_back(Memory::Use::Concurrent, evaluate(buffer.bytes(), launch.bindings),
                               width);
  }
  return {.memory = memory, .elements = launch.global.at(memory).size / width};
}

void placeBuffers(Launch& launch) {
  const kir::Kernel& kernel = launch.kernel;
  int shared_granule = sizeof(double);
  std::vector<int> register_granules(kernel.buffers.size(), sizeof(double));  // by host
  for (kir::BufferId id = 0; id < kernel.buffers.size(); ++id) {
    const kir::Buffer& buffer = kernel.buffers[id];
    int& granule =
        buffer.memory == MemoryType::Shared ? shared_granule : register_granules[kernel.hostOf(id)];
    granule = std::min(granule, sizeOf(buffer.dtype));
  }
  launch.on_chip.emplace_back(Memory::Use::Concurrent, launch.config.shared_bytes, shared_granule);

  launch.placements.resize(kernel.buffers.size());
  std::vector<bool> is_used(kernel.buffers.size());
  for (const Site& site : launch.program.sites) {
    if (site.stmt != nullptr) is_used[site.buffer] = true;
  }
  for (kir::BufferId id = 0; id < kernel.buffers.size(); ++id) {
    const kir::Buffer& buffer = kernel.buffers[id];
    Placement& placement = launch.placements[id];
    if (buffer.memory == MemoryType::Global) {
      placement = placeGlobal(launch, buffer);
      continue;
    }
    placement.elements = evaluate(buffer.elements, launch.bindings);
    if (buffer.memory == MemoryType::Shared) {
      FW_ASSERT(buffer.offset || !is_used[id], buffer.name, " has no offset");
      placement.offset = evaluate(buffer.offset.value_or(0), launch.bindings);
      continue;
    }
    Placement& host = launch.placements[kernel.hostOf(id)];
    if (host.memory == 0) {
      host.memory = launch.on_chip.size();
      host.thread_bytes = evaluate(kernel.buffers[kernel.hostOf(id)].bytes(), launch.bindings);
      launch.on_chip.emplace_back(Memory::Use::Private, host.thread_bytes * launch.config.threads(),
                                  register_granules[kernel.hostOf(id)]);
    }
    placement.memory = host.memory;
    placement.thread_bytes = host.thread_bytes;
  }
}

// One Transfer, with all that its threads have in common worked out.
class AccessChecker {
 public:
  AccessChecker(Launch& launch, Memory& memory, const Transfer& transfer, int64_t mbarrier)
      : launch_(launch),
        mbarrier_(mbarrier),
        memory_(memory),
        transfer_(transfer),
        site_(launch.program.sites[transfer.site]),
        buffer_(launch.kernel.buffers[site_.buffer]),
        placement_(launch.placements[site_.buffer]),
        in_registers_(buffer_.memory == MemoryType::Local),
        element_bytes_(sizeOf(buffer_.dtype)),
        access_bytes_(transfer.width * element_bytes_) {}

  void run(int64_t block, Row index, Row mask, std::vector<std::byte*>& addresses) {
    const size_t threads = addresses.size();
    for (size_t thread = 0; thread < threads; ++thread) {
      addresses[thread] = nullptr;
      if (mask[thread] == 0) continue;
      thread_ = block * threads + thread;
      index_ = index[thread];
      const int64_t byte = buffer_.swizzled(locate() + transfer_.element * element_bytes_);
      const int64_t address = byte + static_cast<int64_t>(thread) * placement_.thread_bytes;
      if (site_.writes && buffer_.input && !buffer_.output) {
        fail(Kind::OutOfBounds, "which is an input");
      }
      if (memory_.use != Memory::Use::ReadOnly) record(address, byte);
      addresses[thread] = memory_.bytes() + address;
    }
  }

 private:
  // The first byte of the whole access.
  int64_t locate() const {
    if (index_ < 0 || index_ > placement_.elements - transfer_.width) {
      fail(Kind::OutOfBounds, "outside its ", placement_.elements, " elements");
    }
    const int64_t byte = placement_.offset + index_ * element_bytes_;
    const int64_t limit = in_registers_ ? placement_.thread_bytes : memory_.size;
    if (byte < 0 || byte + access_bytes_ > limit) {
      fail(Kind::OutOfBounds, "at byte ", byte, ", outside the ", limit, " bytes of ",
           in_registers_ ? "its host" : "the shared arena");
    }
    if (in_registers_) return byte;
    if (transfer_.is_unaligned) {
      if (index_ < transfer_.width - 1 ||
          index_ > placement_.elements - 2 * int64_t{transfer_.width})
        fail(Kind::OutOfBounds, "whose aligned neighbours may lie outside its ",
             placement_.elements, " elements");
      return byte;
    }
    // Arenas and temporaries are aligned for any access.
    const uint64_t address = reinterpret_cast<uintptr_t>(memory_.external) + byte;
    if (access_bytes_ > kMaxVectorBytes || (access_bytes_ & (access_bytes_ - 1)) != 0) {
      fail(Kind::Misaligned, "but no instruction moves ", access_bytes_, " bytes");
    }
    if ((address & (access_bytes_ - 1)) != 0) {
      fail(Kind::Misaligned, "at byte ", byte, ", whose address is ", address % access_bytes_,
           " past a multiple of ", access_bytes_);
    }
    return byte;
  }

  // `byte` is `address` as the thread sees it.
  void record(int64_t address, int64_t byte) {
    const int shift = memory_.granule_shift;
    const Event event = launch_.clock.now(transfer_.site, thread_);
    for (int64_t within = 0; within < element_bytes_; within += int64_t{1} << shift) {
      const size_t granule = (address + within) >> shift;
      if (buffer_.memory == MemoryType::Shared) checkInFlight(granule, byte + within);
      if (memory_.use == Memory::Use::Concurrent) {
        History& history = memory_.histories[granule];
        const Event* rival = site_.writes ? history.addWrite(event, launch_.clock)
                                          : history.addRead(event, launch_.clock);
        if (rival != nullptr) failRace(*rival, byte + within);
      }
      SiteId& writer = memory_.writers[granule];
      if (site_.writes) {
        writer = transfer_.site;
      } else if (writer == kNoSite ? !buffer_.input
                                   : launch_.program.sites[writer].buffer != site_.buffer) {
        reportRead(granule, byte + within);
      }
    }
  }

  void checkInFlight(size_t granule, int64_t byte) {
    InFlight& state = memory_.in_flight;
    if (!state.is_written.empty() && state.is_written[granule])
      fail(Kind::EarlyAccess, "but a copy to byte ", byte, " has not been awaited");
    if (site_.writes && !state.read_until.empty() &&
        state.read_until[granule] > state.complete_product_groups)
      fail(Kind::EarlyAccess, "but a product that reads byte ", byte, " has not been awaited");
    if (transfer_.wait == Transfer::Wait::Products) {
      state.read_until.resize(memory_.writers.size());
      if (std::exchange(state.read_until[granule], state.product_groups + 1) <=
          state.product_groups)
        state.products.open.push_back(granule);
    } else if (transfer_.wait != Transfer::Wait::None) {
      state.is_written.resize(memory_.writers.size());
      state.is_written[granule] = true;
      (transfer_.wait == Transfer::Wait::Copies ? state.copies.open
                                                : state.mbarriers[mbarrier_].writes)
          .push_back(granule);
    }
  }

  std::string describeOther(SiteId id, uint32_t thread) const {
    const Site& other = launch_.program.sites[id];
    return str(other.writes ? "written" : "read", " as ", launch_.kernel.buffers[other.buffer].name,
               " by ", launch_.describeThread(thread), " in ", launch_.describe(*other.stmt));
  }

  [[noreturn, gnu::cold]] void failRace(const Event& rival, int64_t byte) const {
    const int64_t threads = launch_.config.threads();
    fail(Kind::Race, "a race: byte ", byte, " was ", describeOther(rival.site, rival.thread),
         ", with no ",
         rival.thread / threads == thread_ / threads ? ""
         : buffer_.memory == MemoryType::Shared      ? "cluster "
                                                     : "grid ",
         "barrier between them");
  }

  [[gnu::cold]] void reportRead(size_t granule, int64_t byte) const {
    const SiteId writer = memory_.writers[granule];
    if (writer == kNoSite) {
      const bool may_be_race = buffer_.crosses_blocks && buffer_.memory == MemoryType::Global;
      if (may_be_race && launch_.unwritten_read) return;
      const SimulatorError error =
          errorOf(Kind::UnwrittenRead, "but byte ", byte, " was never written");
      if (!may_be_race) throw SimulatorError(error);
      launch_.unwritten_read = std::make_exception_ptr(error);
      return;
    }
    fail(Kind::ClobberedRead, "but byte ", byte, " was last ",
         describeOther(writer, in_registers_ ? thread_ : memory_.histories[granule].write.thread));
  }

  template <class... Parts>
  [[noreturn, gnu::cold]] void fail(Kind kind, const Parts&... parts) const {
    throw errorOf(kind, parts...);
  }

  template <class... Parts>
  SimulatorError errorOf(Kind kind, const Parts&... parts) const {
    const std::string range = transfer_.width > 1 ? str(" and the next ", transfer_.width - 1) : "";
    return SimulatorError(
        kind, str("in ", launch_.describe(*site_.stmt), ", ", launch_.describeThread(thread_),
                  site_.writes ? " writes " : " reads ", buffer_.memory, " ", buffer_.name, "[",
                  index_, "]", range, ", ", parts...));
  }

  Launch& launch_;
  const int64_t mbarrier_;
  Memory& memory_;
  const Transfer transfer_;
  const Site site_;
  const kir::Buffer& buffer_;
  const Placement placement_;
  const bool in_registers_;
  const int64_t element_bytes_;
  const int64_t access_bytes_;

  uint32_t thread_ = 0;  // within the grid
  int64_t index_ = 0;
};

}  // namespace

Memory::Memory(Use use, int64_t size, int granule, void* external)
    : use(use),
      size(size),
      granule_shift(std::countr_zero(static_cast<unsigned>(granule))),
      external(static_cast<std::byte*>(external)),
      storage(external == nullptr ? size : 0),
      writers(use == Use::ReadOnly ? 0 : size / granule),
      histories(use == Use::Concurrent ? size / granule : 0) {}

void Memory::awaitCopies(int64_t groups_left, const Clock& clock) {
  for (const size_t granule : in_flight.copies.await(groups_left)) {
    in_flight.is_written[granule] = false;
    Event& write = histories[granule].write;
    write = clock.now(write.site, write.thread);
  }
}

void Memory::awaitProducts(int64_t groups_left, const Clock& clock) {
  for (const size_t granule : in_flight.products.await(groups_left)) {
    for (Event* read : {&histories[granule].first_read, &histories[granule].last_read}) {
      if (read->site != kNoSite) *read = clock.now(read->site, read->thread);
    }
  }
  in_flight.complete_product_groups = ++in_flight.product_groups - in_flight.products.closed.size();
}

void Memory::completeForAll(const InFlight::Granules& granules) {
  for (const size_t granule : granules) {
    in_flight.is_written[granule] = false;
    histories[granule].write.phase = 0;
  }
}

void Memory::clear() {
  in_flight = {};
  std::ranges::fill(writers, kNoSite);
  std::ranges::fill(histories, History{});
}

Launch::Launch(const kir::Kernel& kernel, const Arguments& arguments)
    : kernel(kernel),
      bindings(bindArguments(kernel.signature, arguments)),
      config(kir::launchConfig(kernel, bindings, kernel.target)),
      program(compile(kernel, arguments, bindings, config)) {
  FW_CHECK(config.blocks() <= std::numeric_limits<uint32_t>::max() / config.threads(),
           "the launch has too many threads to simulate: ", config);
  placeArguments(*this, arguments);
  placeBuffers(*this);
}

std::array<int64_t, 3> Launch::coordinates(int64_t linear,
                                           const std::array<ParallelType, 3>& types) const {
  const int64_t width = config.dims[types[0]];
  const int64_t height = config.dims[types[1]];
  return {linear % width, linear / width % height, linear / width / height};
}

std::string Launch::describeThread(int64_t thread_in_grid) const {
  return str("thread (", join(coordinates(thread_in_grid % config.threads(), kThreadTypes)),
             ") of block (", join(coordinates(thread_in_grid / config.threads(), kBlockTypes)),
             ")");
}

std::string Launch::describe(const kir::Stmt& stmt) const {
  return str(stmt.position >= 0 ? str("statement ", stmt.position, " ") : "", "`",
             toString(stmt, kernel), "`");
}

void access(Launch& launch, Memory& memory, const Transfer& transfer, int64_t block, Row index,
            Row mask, int64_t mbarrier, std::vector<std::byte*>& addresses) {
  AccessChecker(launch, memory, transfer, mbarrier).run(block, index, mask, addresses);
}

void checkOutputsWritten(const Launch& launch) {
  const Signature& signature = launch.kernel.signature;
  for (size_t i = 0; i < launch.outputs.size(); ++i) {
    const Tensor& tensor = launch.outputs[i];
    const std::string& name = signature.outputs[i].name;
    std::vector<SiteId> writers = launch.global[memoryOfOutput(signature, i)].writers;
    Shape position(tensor.rank());
    int64_t offset = 0;
    for (int64_t left = tensor.numel(); left > 0; --left) {
      if (std::exchange(writers[offset], kNoSite) == kNoSite) {
        throw SimulatorError(Kind::UnwrittenOutput,
                             str("element ", position, " of the output ", name, ", at byte ",
                                 offset * sizeOf(tensor.dtype()), ", is never written"));
      }
      for (size_t axis = position.size(); axis-- > 0;) {
        offset += tensor.strides()[axis];
        if (++position[axis] < tensor.sizes()[axis]) break;
        offset -= std::exchange(position[axis], 0) * tensor.strides()[axis];
      }
    }
    const auto stray = std::ranges::find_if(writers, [](SiteId site) { return site != kNoSite; });
    if (stray == writers.end()) continue;
    throw SimulatorError(Kind::OutOfBounds,
                         str(launch.describe(*launch.program.sites[*stray].stmt), " writes byte ",
                             (stray - writers.begin()) * sizeOf(tensor.dtype()), " of the output ",
                             name, ", which lies between its elements"));
  }
}

}  // namespace fusewright::sim
