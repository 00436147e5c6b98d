#include "simulator/access.h"

#include <algorithm>
#include <utility>

#include "simulator/simulator.h"

namespace fusewright::sim {
namespace {

using Kind = SimulatorError::Kind;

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

  void run(int64_t first_thread, Row index, Row mask, std::vector<std::byte*>& addresses) {
    const size_t threads = addresses.size();
    for (size_t thread = 0; thread < threads; ++thread) {
      addresses[thread] = nullptr;
      if (mask[thread] == 0) continue;
      thread_ = first_thread + thread;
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
        if (rival != nullptr && !isRepeatedIndex(*rival)) failRace(*rival, byte + within);
      }
      if (buffer_.memory == MemoryType::Shared && launch_.program.uses_async_proxy)
        checkProxies(granule, byte + within);
      SiteId& writer = memory_.writers[granule];
      if (site_.writes) {
        writer = transfer_.site;
      } else if (writer == kNoSite ? !buffer_.input
                                   : launch_.program.sites[writer].buffer != site_.buffer) {
        reportRead(granule, byte + within);
      }
    }
  }

  // Of two writes by one scatter, either may win.
  bool isRepeatedIndex(const Event& rival) const {
    const Site& other = launch_.program.sites[rival.site];
    return site_.scatters && other.scatters && other.buffer == site_.buffer;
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

  void checkProxies(size_t granule, int64_t byte) {
    using enum InFlight::Unfenced;
    memory_.in_flight.unfenced.resize(memory_.writers.size());
    InFlight::Unfenced& unfenced = memory_.in_flight.unfenced[granule];
    if (!transfer_.takesAsyncProxy()) {
      unfenced = std::max(unfenced, site_.writes ? Write : Read);
    } else if (unfenced == Write || (unfenced == Read && site_.writes)) {
      fail(Kind::Race, "a race: a thread has ", unfenced == Write ? "stored" : "loaded", " byte ",
           byte, ", with no proxy fence since");
    }
  }

  std::string describeOther(SiteId id, uint32_t thread) const {
    const Site& other = launch_.program.sites[id];
    return str(other.writes ? "written" : "read", " as ",
               describe(launch_.kernel.buffers[other.buffer]), " by ",
               launch_.describeThread(thread), " in ", launch_.describe(*other.stmt));
  }

  [[noreturn, gnu::cold]] void failRace(const Event& rival, int64_t byte) const {
    const int64_t threads = launch_.config.threads();
    const char* missing = buffer_.memory == MemoryType::Shared ? "cluster barrier" : "grid barrier";
    if (rival.thread / threads == thread_ / threads) {
      missing = launch_.role_of[rival.thread % threads] == launch_.role_of[thread_ % threads]
                    ? "barrier"
                    : "arrival and wait";
    }
    fail(Kind::Race, "a race: byte ", byte, " was ", describeOther(rival.site, rival.thread),
         ", with no ", missing, " between them");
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
                  index_, "]", buffer_.label.empty() ? "" : str(" of '", buffer_.label, "'"), range,
                  ", ", parts...));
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

void access(Launch& launch, Memory& memory, const Transfer& transfer, int64_t first_thread,
            Row index, Row mask, int64_t mbarrier, std::vector<std::byte*>& addresses) {
  AccessChecker(launch, memory, transfer, mbarrier).run(first_thread, index, mask, addresses);
}

}  // namespace fusewright::sim
