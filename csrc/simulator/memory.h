// Simulated memory: the bytes, and beside them who has touched each.
#pragma once

#include <vector>

#include "simulator/happens_before.h"
#include "simulator/in_flight.h"

namespace fusewright::sim {

// A global tensor, a block's shared arena, or one register array of all of a block's threads.
// Records are kept for each granule, which is as wide as the narrowest element stored here.
struct Memory {
  enum class Use : uint8_t { ReadOnly, Private, Concurrent };

  Memory() = default;
  // Without `external` bytes, it has its own.
  Memory(Use use, int64_t size, int granule, void* external = nullptr);

  std::byte* bytes() { return external != nullptr ? external : storage.data(); }
  // These close a group, and complete all but the latest `groups_left` as of now.
  void awaitCopies(int64_t groups_left, const Clock& clock);
  void awaitProducts(int64_t groups_left, const Clock& clock);
  // Every thread has waited for these writes, so they precede all that follows.
  void completeForAll(const InFlight::Granules& granules);
  // Makes every byte unwritten.
  void clear();

  Use use = Use::ReadOnly;
  int64_t size = 0;
  int granule_shift = 0;
  std::byte* external = nullptr;
  std::vector<std::byte> storage;
  std::vector<SiteId> writers;     // unless ReadOnly
  std::vector<History> histories;  // if Concurrent
  InFlight in_flight;
};

}  // namespace fusewright::sim
