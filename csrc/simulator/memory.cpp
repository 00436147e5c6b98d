#include "simulator/memory.h"

#include <algorithm>
#include <bit>
namespace fusewright::sim {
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

}  // namespace fusewright::sim
