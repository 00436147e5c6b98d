// Removes each barrier of random hand-scheduled kernels in turn, and counts how often the simulator
// then objects. Usage: barriers [SEEDS]
#include <fusewright.h>

#include <cstdio>

#include "random/builder.h"
#include "random/draft.h"

using namespace fusewright;
using namespace fusewright::fuzz;

namespace {

bool isNeeded(kir::Kernel kernel, int position, const Arguments& arguments) {
  kir::forEachBody(kernel.body, [&](kir::Body& body) {
    std::erase_if(body, [&](const kir::Stmt& stmt) {
      return stmt.as<kir::Sync>() != nullptr && stmt.position == position;
    });
  });
  try {
    simulate(kernel, arguments);
  } catch (const SimulatorError&) {
    return true;
  }
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  const uint64_t seeds = argc > 1 ? std::stoull(argv[1]) : 1000;
  int needed = 0;
  int all = 0;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    const Program program = generate(Mode::Hand, seed);
    Builder builder;
    kir::Kernel kernel;
    try {
      builder.apply(program.graph);
      builder.apply(program.schedule);
      LowerOptions options;
      if (program.specialized)
        options.example = bindArguments(builder.fusion().signature(), builder.arguments());
      kernel = lower(builder.fusion(), options);
      simulate(kernel, builder.arguments());
    } catch (const SimulatorError& error) {
      std::printf("seed %s: %s\n", str(seed).c_str(), error.what());
      return 1;
    } catch (const Error&) {
      continue;
    }
    for (const MemoryPlan::Barrier& barrier :
         memoryPlanAt(kernel, bindArguments(kernel.signature, builder.arguments())).barrier_list) {
      ++all;
      needed += isNeeded(kernel, barrier.position, builder.arguments()) ? 1 : 0;
    }
  }
  std::printf("%d of %d barriers are needed: %.1f%%\n", needed, all, 100.0 * needed / all);
}
