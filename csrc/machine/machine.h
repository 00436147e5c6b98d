// What an architecture's SMs hold, which instructions they have, and how fast they are.
#pragma once

#include <array>

#include "machine/target.h"

namespace fusewright {

// A tensor-core instruction multiplies m x k by k x n halves or bfloat16s, and sums in float.
struct MmaShape {
  int64_t m;
  int64_t n;  // the widest, where there is a choice
  int64_t k;
  int64_t warps;  // that issue it together
};
inline constexpr MmaShape kWarpMma = {16, 8, 16, 1};     // mma.sync
inline constexpr MmaShape kGroupMma = {64, 256, 16, 4};  // wgmma

// The tiles of a product that suit each instruction, with the slots of their circular buffers.
struct ProductTile {
  int64_t m, n, k, slots;
};
inline constexpr std::array<ProductTile, 7> kGroupMmaTiles = {{{128, 128, 64, 3},
                                                               {128, 192, 64, 4},
                                                               {128, 256, 64, 4},
                                                               {64, 256, 32, 4},
                                                               {64, 128, 64, 4},
                                                               {128, 64, 64, 4},
                                                               {64, 64, 64, 4}}};
inline constexpr std::array<ProductTile, 4> kWarpMmaTiles = {
    {{128, 128, 32, 4}, {64, 256, 32, 3}, {64, 128, 32, 4}, {64, 64, 32, 4}}};

// The tiles of a chain's scores, best first. Blocks that share an SM hide each other's start and
// pointwise work, but only so many columns of scores and totals fit in their registers.
struct ScoreTile {
  int64_t rows, columns;
  bool on_hopper;
  int64_t blocks_per_sm;
  int64_t most_columns;
};
inline constexpr std::array<ScoreTile, 5> kChainTiles = {{{128, 128, true, 1, 256},
                                                          {64, 64, true, 2, 256},
                                                          {128, 64, true, 1, 384},
                                                          {64, 64, true, 1, 384},
                                                          {64, 64, false, 1, 384}}};

// The columns of a persistent block's tile of 128 rows, and the warps of its epilogue. The widest
// wgmma needs 154 registers from the kernel's start, which leaves room for 12 warps in all.
struct PersistentTile {
  int64_t n, epilogue_warps;
};
inline constexpr std::array<PersistentTile, 7> kPersistentTiles = {
    {{256, 3}, {256, 2}, {256, 0}, {192, 4}, {192, 0}, {128, 8}, {128, 4}}};

// Each role takes one of a block's 16 named barriers. setmaxnreg gives a thread its registers.
inline constexpr int64_t kMostRoles = 8;
inline constexpr int64_t kFewestRoleRegisters = 24;
inline constexpr int64_t kMostRoleRegisters = 256;
inline constexpr int64_t kRegisterStep = 8;

// The longest side of a box that the copy engine (TMA) moves, in elements.
inline constexpr int64_t kLongestBulkSide = 256;
// With more scratch than this, a reduction's results take turns through it, and pay in barriers.
inline constexpr int64_t kMostScratchBytes = int64_t{48} * 1024;
// Consecutive words of shared memory lie in consecutive banks.
inline constexpr int64_t kBanks = 32;
inline constexpr int64_t kBankBytes = 4;
// The least that a load takes from global memory.
inline constexpr int64_t kSectorBytes = 32;

// Times are in microseconds, and rates are for one SM in one microsecond. The defaults were fitted
// on an H100.
struct Rates {
  double launch = 1.8;
  double memory_latency = 0.7;
  double instructions = 190'000;        // counted for each thread
  double threads_for_full_issue = 384;  // an SM with fewer issues fewer instructions
  double hidden_instructions = 16;      // that a memory-bound kernel has time for, on each element
  double peak_bytes = 70'000;
  double cached_cost = 0.4;  // of a byte that the L2 cache has, against one from memory

  // Of a kernel that streams through memory, fitted to 12,000 candidates for random shapes.
  double streaming_instructions = 240'000;  // counted with their index arithmetic
  double instruction_latency = 0.0021;      // within one thread
  double round_trip = 0.29;
  double block_start = 0.048;
  double grid_barrier = 3.2;
  double cluster_wait = 2.9;       // of a block, for the others of its cluster
  double cluster_barrier = 1.5;    // the part of that which no other block hides
  double cluster_occupancy = 0.9;  // the share of the SMs that whole clusters can fill
  double idle_wave = 0.06;         // what the empty part of the last wave costs, against a full one
  // Of the shorter of memory time and compute time, what a block that is alone on its SM adds.
  double unhidden_alone = 0.3;
  double cache_capacity = 105'000;  // the SM's share of what the L2 cache holds between two passes
  // In bytes of memory traffic: a short piece that a block reads or writes, and a byte that is
  // written to a part of a sector.
  double read_burst = 10;
  double written_burst = 16;
  double partial_write = 1.65;
  // In bytes between an SM and the L2 cache.
  double cached_read = 0.1;
  double cached_write = 3.8;

  // Of a tiled matrix product, fitted on an H200. Tensor cores' rates count multiply-adds.
  double warp_mma = 0.5e6;  // a cautious guess, for a GPU with no figure of its own
  double group_mma = 0;
  double tile_bytes = 88'000;      // from the L2 cache
  double stored_bytes = 22'000;    // by an epilogue, while the tensor cores wait
  double staged_bytes = 45'000;    // from their registers to shared memory, likewise
  double warp_instructions = 700;  // of one warp of an epilogue, each for all its lanes
  double library_share = 0.95;     // of the tensor cores' rate, that cuBLAS reaches
  double fill_and_drain = 0.8;     // of the kernel's pipelines
  double row_reduction = 0.12;     // by one warp, in an epilogue
  double chain_step = 0.45;        // the least that a chain takes for a tile of columns
  double merged_part = 0.02;       // in the kernel that merges the parts of a chain

  // Of one step of a persistent recurrence, in cycles.
  double cycles = 1750;
  double cluster_barrier_cycles = 1200;
  double grid_barrier_cycles = 2400;
  double terms_in_cycle = 48;    // of a sum, without tensor cores
  double factors_in_cycle = 40;  // loaded for tensor cores
  double elements_in_cycle = 2;  // of the state
};

// How large it pays to make a block, and how many bytes to keep on chip. The defaults were fitted
// on an H100.
struct Budgets {
  // In threads. A large block is resident whatever its registers, which a grid barrier relies on.
  int64_t small_block = 128;
  int64_t block = 256;
  int64_t large_block = 512;
  // Past this many in a thread, unrolling only lengthens the compile.
  int64_t unrolled_instructions = 2048;
  // The most of a row that a block keeps in registers: if the row could instead be copied to shared
  // memory as aligned vectors; if shared memory would serve it less well; and if not at all.
  int64_t small_row = int64_t{40} * 1024;
  int64_t middling_row = int64_t{72} * 1024;
  int64_t large_row = int64_t{128} * 1024;
  // The CUDA compiler holds a row as floats, beside its addresses and temporaries.
  int64_t row_in_thread = 128;
  // Of a row in shared memory: in a block that keeps it alone, and in each block of a cluster.
  int64_t shared_row = int64_t{72} * 1024;
  int64_t cluster_slice = int64_t{36} * 1024;
  // Of a persistent block's 512 bytes of registers a thread: for the columns' sums, and for those
  // with the row and its weights.
  int64_t sums_in_thread = 256;
  int64_t held_in_thread = 400;
  int64_t early_in_thread = 128;  // that it loads before it waits for the kernel before
  int64_t copies_in_flight = int64_t{64} * 1024;  // for a persistent block to hide their latency
};

struct Machine {
  int architecture;
  // A Target starts from these, and a device's own take their place.
  int64_t shared_kb_per_sm;
  int64_t threads_per_sm;
  int64_t blocks_per_sm;

  bool has_clusters = false;
  bool has_bulk_copies = false;
  bool has_dependent_launch = false;
  bool has_group_mma = false;  // which is specific to sm_90a, and not portable
  // The oldest architecture whose PTX has the portable instructions among those.
  int portable_architecture = kOldestArchitecture;

  bool is_measured = false;  // else its rates and budgets are another GPU's, or estimates
  Rates rates = {};
  Budgets budgets = {};
};

// An unknown architecture gets the limits and the portable instructions of the one before it.
Machine machineOf(int architecture);
inline Machine machineOf(const Target& target) { return machineOf(target.architecture); }

// How many bytes of memory traffic take as long as one instruction in one thread.
double bytesPerInstruction(const Target& target);

}  // namespace fusewright
