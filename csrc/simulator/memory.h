// Simulated memory: the bytes, and beside them who has touched each.
#pragma once

#include <exception>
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

// Where a buffer lies within its memory.
struct Placement {
  size_t memory = 0;  // among the launch's if the buffer is global, else among its block's
  int64_t offset = 0;
  int64_t elements = 0;
  int64_t thread_bytes = 0;  // in registers, the size of one thread's array
};

// What all the blocks of one launch share.
struct Launch {
  Launch(const kir::Kernel& kernel, const Arguments& arguments);

  // The x, y and z of a thread within its block, or of a block within the grid.
  std::array<int64_t, 3> coordinates(int64_t linear,
                                     const std::array<ParallelType, 3>& types) const;
  // "thread (3, 0, 0) of block (1, 0, 0)"
  std::string describeThread(int64_t thread_in_grid) const;
  std::string describe(const kir::Stmt& stmt) const;

  const kir::Kernel& kernel;
  Bindings bindings;
  kir::LaunchConfig config;
  Program program;
  Clock clock;
  // A read of global bytes that no one had written. It is a race if another block writes them
  // later, so the report waits for the launch to end.
  std::exception_ptr unwritten_read;

  std::vector<Tensor> outputs;
  std::vector<Placement> placements;  // by buffer
  std::vector<Memory> global;         // inputs, then outputs, then temporaries
  std::vector<Memory> on_chip;        // as each block starts: the arena, then register arrays
};

// Checks and records one step's access by each thread of a block that `mask` selects, and sets
// `addresses` to where each one goes: null for the other threads.
void access(Launch& launch, Memory& memory, const Transfer& transfer, int64_t block, Row index,
            Row mask, int64_t mbarrier, std::vector<std::byte*>& addresses);

// Every element of each output must have been written, and nothing between them.
void checkOutputsWritten(const Launch& launch);

}  // namespace fusewright::sim
