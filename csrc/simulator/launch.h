// One simulated launch: its program, and where each buffer lies.
#pragma once

#include <exception>
#include <vector>

#include "simulator/memory.h"

namespace fusewright::sim {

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
  std::vector<uint8_t> role_of;  // by thread of a block
  // A read of global bytes that no one had written. It is a race if another block writes them
  // later, so the report waits for the launch to end.
  std::exception_ptr unwritten_read;
  bool has_awaited_predecessor = false;

  std::vector<Tensor> outputs;
  std::vector<Placement> placements;  // by buffer
  std::vector<Memory> global;         // inputs, then outputs, then temporaries
  std::vector<Memory> on_chip;        // as each block starts: the arena, then register arrays
};

// Every element of each output must have been written, and nothing between them.
void checkOutputsWritten(const Launch& launch);

}  // namespace fusewright::sim
