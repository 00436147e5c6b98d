// Runs a fusion with a candidate that the cost function would not choose.
#pragma once

#include <fusewright.h>

#include <set>

namespace fusewright::test {

// Of the candidates for all of its kernels.
std::set<std::string> namesOffered(const Fusion& fusion, const Arguments& arguments,
                                   const Target& target);

struct ForcedRun {
  std::vector<Tensor> outputs;
  std::string explanation;
};
// In the simulator. Each kernel that has candidates of this name takes the one that `seed` picks.
ForcedRun runAs(const std::string& name, const Fusion& fusion, const Arguments& arguments,
                const Target& target, uint64_t seed = 0);

}  // namespace fusewright::test
