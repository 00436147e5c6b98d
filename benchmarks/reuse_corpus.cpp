// Measures memory planning over random hand-scheduled programs: how tight the plans are, and how
// many of their barriers are needed. The argument is the number of legal programs.

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <set>

#include "device_lower/memory_plan.h"
#include "random/check.h"
#include "random/draft.h"
#include "simulator/simulator.h"

using namespace fusewright;
using namespace fusewright::fuzz;

namespace {

struct Ratios {
  std::vector<double> values;

  void add(int64_t bytes, int64_t baseline) {
    if (baseline > 0) values.push_back(static_cast<double>(bytes) / static_cast<double>(baseline));
  }
  void print(const char* title) const {
    if (values.empty()) return;
    const double total = std::accumulate(values.begin(), values.end(), 0.0);
    std::printf("%-46s mean %.3f, max %.3f (%zu programs)\n", title,
                total / static_cast<double>(values.size()), std::ranges::max(values),
                values.size());
  }
};

struct BarrierCount {
  int total = 0;
  int needed = 0;

  // Removes each barrier in turn, together with its copies, which share its position.
  void add(const kir::Kernel& kernel, const Builder& builder) {
    std::set<int> positions;
    kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
      if (stmt.as<kir::Sync>() != nullptr) positions.insert(stmt.position);
    });
    for (const int position : positions) {
      kir::Kernel broken = kernel;
      kir::forEachBody(broken.body, [&](kir::Body& body) {
        std::erase_if(body, [&](const kir::Stmt& stmt) {
          return stmt.as<kir::Sync>() != nullptr && stmt.position == position;
        });
      });
      ++total;
      try {
        simulate(broken, builder.arguments());
      } catch (const SimulatorError&) {
        ++needed;
      }
    }
  }
  void print(const char* title) const {
    std::printf("%-46s %.1f%% (%d of %d)\n", title, 100.0 * needed / std::max(total, 1), needed,
                total);
  }
};

// In the kernel, so that reduction scratch is promoted too.
void promoteAll(std::string_view /*pass*/, kir::Kernel& kernel) {
  for (kir::Buffer& buffer : kernel.buffers) {
    buffer.promote_reuse = buffer.memory == MemoryType::Shared;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const int programs = argc > 1 ? std::stoi(argv[1]) : 2000;
  if (argc > 2 || programs < 1) {
    std::fprintf(stderr, "usage: %s [PROGRAMS]\n", argv[0]);
    return 2;
  }
  Ratios over_stack;
  Ratios over_bound;
  BarrierCount packed_barriers;
  BarrierCount stack_barriers;
  int failed = 0;
  for (int seed = 0, legal = 0; legal < programs; ++seed) {
    const Program program = generate(Mode::Hand, seed);
    const Verdict::Outcome outcome = check(program).outcome;
    failed += outcome == Verdict::Outcome::Failed ? 1 : 0;
    legal += outcome == Verdict::Outcome::Failed || outcome == Verdict::Outcome::Passed ? 1 : 0;
    if (outcome != Verdict::Outcome::Passed) continue;

    Builder builder;
    builder.apply(program.graph);
    builder.apply(program.schedule);
    const Bindings bindings = bindArguments(builder.fusion().signature(), builder.arguments());
    const auto lowerWith = [&](LowerOptions options) {
      options.example = bindings;
      return lower(builder.fusion(), options);
    };
    const kir::Kernel packed = lowerWith({});
    const kir::Kernel stack = lowerWith({.shared_allocator = SharedAllocator::Stack});
    const MemoryPlan promoted = memoryPlanAt(lowerWith({.after_pass = promoteAll}), bindings);
    over_stack.add(evaluate(packed.shared_bytes, bindings), evaluate(stack.shared_bytes, bindings));
    over_bound.add(promoted.shared_bytes, promoted.lower_bound_bytes);
    packed_barriers.add(packed, builder);
    stack_barriers.add(stack, builder);
  }
  std::printf("%d legal programs, %d of them failed\n", programs, failed);
  over_stack.print("Packed bytes / Stack bytes");
  over_bound.print("Packed bytes / lower bound, all promoted");
  packed_barriers.print("Barriers whose removal is detected, Packed");
  stack_barriers.print("Barriers whose removal is detected, Stack");
  return failed == 0 ? 0 : 1;
}
