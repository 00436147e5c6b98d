#include "device_lower/analysis/bank_conflicts.h"

#include <algorithm>
#include <set>

#include "base/arithmetic.h"
#include "machine/machine.h"

namespace fusewright {

int bankConflictWays(const kir::Kernel& kernel, const Site& site, const Bindings& arguments) {
  const kir::Buffer& buffer = kernel.buffers[site.access.buffer];
  const int64_t bytes = int64_t{site.access.width} * sizeOf(buffer.dtype);
  const Expr address = buffer.offset.value_or(0) + site.access.index * sizeOf(buffer.dtype);
  Bindings bindings = arguments;
  const auto zeroIndices = [&](const Expr& expr) {
    for (const Expr& symbol : symbolsOf(expr)) {
      if (symbol.varies()) bindings[symbol] = 0;
    }
  };
  zeroIndices(address);
  for (const Condition& condition : site.guard) zeroIndices(condition.slack);
  for (const Guard& guard : site.unless) {
    for (const Condition& condition : guard) zeroIndices(condition.slack);
  }

  // Wide accesses are served half or a quarter of a warp at a time.
  const int64_t lanes_at_once = std::min(kWarpSize, kBanks * kBankBytes / bytes);
  const int64_t lanes = std::min(kWarpSize, evaluate(kernel.threadsPerBlock(), arguments));
  size_t ways = 1;
  for (int64_t first = 0; first < lanes; first += lanes_at_once) {
    std::array<std::set<int64_t>, kBanks> words;
    for (int64_t lane = first; lane < std::min(lanes, first + lanes_at_once); ++lane) {
      int64_t rest = lane;
      for (const ParallelType type : kThreadTypes) {
        const int64_t extent = evaluate(kernel.launch[type], arguments);
        bindings[kir::launchIndex(type)] = rest % extent;
        rest /= extent;
      }
      const auto isTaken = [&](const Guard& guard) { return holds(guard, bindings); };
      if (!isTaken(site.guard) || std::ranges::any_of(site.unless, isTaken)) continue;
      const int64_t start = buffer.swizzled(evaluate(address, bindings));
      for (int64_t word = floorDiv(start, kBankBytes); word * kBankBytes < start + bytes; ++word) {
        std::set<int64_t>& bank = words.at(floorMod(word, kBanks));
        bank.insert(word);
        ways = std::max(ways, bank.size());
      }
    }
  }
  return static_cast<int>(ways);
}

Bindings withSampledSizes(const kir::Kernel& kernel, Bindings arguments) {
  for (const Expr& symbol : kir::symbolsOf(kernel))
    arguments.emplace(symbol, kernel.target.threads_per_block);
  return arguments;
}

}  // namespace fusewright
