// The GPUs that are known by name. A new one is a row here.
#pragma once

#include <array>

#include "machine/machine.h"

namespace fusewright {

// In order of architecture. Only sm_90 has been measured. The others' limits are published figures.
// clang-format off
inline constexpr auto kMachines = std::to_array<Machine>({
    {.architecture = 80, .shared_kb_per_sm = 164, .threads_per_sm = 2048, .blocks_per_sm = 32,
     .rates = {.warp_mma = 1.1e6}},
    {.architecture = 86, .shared_kb_per_sm = 100, .threads_per_sm = 1536, .blocks_per_sm = 16},
    {.architecture = 89, .shared_kb_per_sm = 100, .threads_per_sm = 1536, .blocks_per_sm = 24},
    {.architecture = 90, .shared_kb_per_sm = 228, .threads_per_sm = 2048, .blocks_per_sm = 32,
     .has_clusters = true, .has_bulk_copies = true, .has_dependent_launch = true,
     .has_group_mma = true,
     .portable_architecture = 90, .is_measured = true,
     .rates = {.warp_mma = 1.5e6, .group_mma = 3.33e6}},
    {.architecture = 100, .shared_kb_per_sm = 228, .threads_per_sm = 2048, .blocks_per_sm = 32,
     .has_clusters = true, .has_bulk_copies = true, .has_dependent_launch = true,
     .portable_architecture = 90},
    {.architecture = 103, .shared_kb_per_sm = 228, .threads_per_sm = 2048, .blocks_per_sm = 32,
     .has_clusters = true, .has_bulk_copies = true, .has_dependent_launch = true,
     .portable_architecture = 90},
    {.architecture = 120, .shared_kb_per_sm = 100, .threads_per_sm = 1536, .blocks_per_sm = 24,
     .has_clusters = true, .has_bulk_copies = true, .has_dependent_launch = true,
     .portable_architecture = 90},
    {.architecture = 121, .shared_kb_per_sm = 100, .threads_per_sm = 1536, .blocks_per_sm = 24,
     .has_clusters = true, .has_bulk_copies = true, .has_dependent_launch = true,
     .portable_architecture = 90},
});
// clang-format on

struct Card {
  const char* name;
  int architecture;
  int64_t sm_count;
  double terabytes_per_second;  // of a large copy: 83% to 90% of the published bandwidth
};

// In order of architecture. The first card of each stands for it.
inline constexpr auto kCards = std::to_array<Card>({
    {"a100", 80, 108, 1.7},
    {"a10", 86, 72, 0.5},
    {"l4", 89, 58, 0.25},
    {"h100", 90, 132, 3.0},
    {"h200", 90, 132, 4.2},
    {"b200", 100, 148, 6.8},
    {"b300", 103, 148, 6.8},
    {"rtx5090", 120, 170, 1.55},
    {"gb10", 121, 48, 0.24},
});

}  // namespace fusewright
