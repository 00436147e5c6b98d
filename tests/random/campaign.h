// Checks many random programs, and counts what they exercised, so that refusing cannot pass.
#pragma once

#include <map>

#include "random/check.h"

namespace fusewright::fuzz {

struct Campaign {
  Mode mode = Mode::Hand;
  uint64_t first_seed = 0;
  int64_t legal_programs = 1000;
  int jobs = 1;
  CheckOptions check;
};

struct Tally {
  struct Group {
    int64_t count = 0;
    std::string example;
  };

  int64_t generated = 0;
  int64_t legal = 0;  // those that passed or failed
  int64_t aliased = 0;
  int64_t reused_shared = 0;
  int64_t promoted = 0;
  std::map<std::string, int64_t> features;
  // By kind. A failure's example is a shrunk test.
  std::map<std::string, Group> refusals;
  std::map<std::string, Group> failures;
};

// Takes consecutive seeds until enough programs were legal, or nearly all are being refused. The
// tally does not depend on the number of jobs.
Tally run(const Campaign& campaign);

// The counts, and each kind of failure with its test.
std::string toString(const Tally& tally);

// The seed that the calling thread is working on, for a report of a crash.
uint64_t currentSeed();

}  // namespace fusewright::fuzz
