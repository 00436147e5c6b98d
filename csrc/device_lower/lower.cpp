#include "device_lower/lower.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_split.h>

#include <array>
#include <chrono>
#include <span>

#include "base/dump.h"
#include "base/error.h"
#include "base/text.h"
#include "device_lower/front/build_kernel.h"
#include "device_lower/hand_schedule.h"
#include "device_lower/pass/aliasing.h"
#include "device_lower/pass/annotate.h"
#include "device_lower/pass/barriers.h"
#include "device_lower/pass/bulk_copies.h"
#include "device_lower/pass/cluster_start.h"
#include "device_lower/pass/collectives.h"
#include "device_lower/pass/early_arrival.h"
#include "device_lower/pass/early_start.h"
#include "device_lower/pass/handoffs.h"
#include "device_lower/pass/index_type.h"
#include "device_lower/pass/needless_barriers.h"
#include "device_lower/pass/packed_allocator.h"
#include "device_lower/pass/peel_guards.h"
#include "device_lower/pass/persistent_loops.h"
#include "device_lower/pass/prefetch.h"
#include "device_lower/pass/promote_reuse.h"
#include "device_lower/pass/proxy_fences.h"
#include "device_lower/pass/rejoin_branches.h"
#include "device_lower/pass/roles.h"
#include "device_lower/pass/separate_lanes.h"
#include "device_lower/pass/stack_allocator.h"
#include "device_lower/pass/tensor_cores.h"
#include "device_lower/pass/tidy.h"
#include "device_lower/pass/unswitch.h"
#include "device_lower/pass/vector_choices.h"
#include "device_lower/pass/vectorize.h"
#include "device_lower/reproducer.h"
#include "ir/accommodation.h"
#include "kernel_ir/printer.h"
#include "kernel_ir/verify.h"

namespace fusewright {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(kir::Kernel&, PassContext&);
  std::optional<SharedAllocator> only_for = std::nullopt;
  bool may_take_shortcut = false;
};

constexpr std::array kPasses = {
    Pass{"persistent_loops", boundPersistentLoops},
    Pass{"tensor_cores", useTensorCores},
    Pass{"bulk_copies", makeBulkCopies},
    Pass{"vector_choices", stageVectorChoices},
    Pass{"separate_lanes", separateLanes},
    Pass{"vectorize", vectorize},
    Pass{"collectives", expandCollectives},
    Pass{"roles", assignRoles},
    Pass{"handoffs", insertHandoffs},
    Pass{"prefetch", prefetch},
    Pass{"early_loads", loadSettledInputsFirst},
    Pass{"data_flow_barriers", insertBarriers},
    Pass{"inner_aliases", aliasInner},
    Pass{"outer_aliases", aliasOuter},
    Pass{"liveness", annotateBuffers},
    Pass{"promoted_barriers", insertPromotedBarriers, SharedAllocator::Stack},
    Pass{"stack_offsets", allocateStack, SharedAllocator::Stack},
    Pass{"packed_offsets", allocatePacked, SharedAllocator::Packed},
    Pass{"overlap_barriers", insertBarriers},
    // Positions are final from here on.
    Pass{"needless_barriers", dropNeedlessBarriers, std::nullopt, /*may_take_shortcut=*/true},
    Pass{"final_liveness", annotateBuffers},
    Pass{"proxy_fences", addProxyFences},
    Pass{"cluster_start", awaitClusterStart},
    Pass{"rejoin_branches", rejoinBranches},
    Pass{"peel_guards", peelGuards},
    Pass{"unswitch", unswitch},
    Pass{"tidy", tidy},
    Pass{"early_arrival", arriveEarly},
    Pass{"predecessor_wait", awaitPredecessor},
    Pass{"index_type", chooseIndexType},
};

enum class Origin : uint8_t { Hand, Trial, Generated };

// Runs, times and dumps each step, and verifies the result.
class Driver {
 public:
  Driver(const LowerOptions& options, Origin origin)
      : context_{options, Assumptions(options.example), origin != Origin::Generated},
        may_dump_(origin != Origin::Trial) {}

  PassContext& context() { return context_; }

  kir::Kernel finish(kir::Kernel kernel) {
    kernel.target = context_.options.target;
    kernel.shared_allocator = context_.options.shared_allocator;
    given_ = std::move(kernel.assumptions);
    stepDone("loop_nests", kernel);
    return runFrom(kPasses.data(), std::move(kernel));
  }

 private:
  using Clock = std::chrono::steady_clock;

  kir::Kernel runFrom(const Pass* first, kir::Kernel kernel) {
    for (const Pass& pass : std::span(first, kPasses.end())) {
      if (pass.only_for && pass.only_for != kernel.shared_allocator) continue;
      if (pass.may_take_shortcut && context_.is_by_hand) {
        runWithFallback(pass, kernel);
      } else {
        pass.run(kernel, context_);
      }
      stepDone(pass.name, kernel);
    }
    kir::verify(kernel);
    if (may_dump_ && dumpEnabled(Dump::KernelIr)) dump(toString(kernel));
    return kernel;
  }

  // Other sizes get the kernel that the later passes make without this one.
  void runWithFallback(const Pass& pass, kir::Kernel& kernel) {
    LowerOptions unwatched = context_.options;
    unwatched.after_pass = nullptr;
    Driver plain(unwatched, Origin::Trial);
    plain.context_.assumptions = context_.assumptions;
    kir::Kernel before = kernel;
    pass.run(kernel, context_);
    if (kernel.shortcut.empty()) return;
    kernel.fallback =
        std::make_shared<const kir::Kernel>(plain.runFrom(&pass + 1, std::move(before)));
  }

  void stepDone(std::string_view name, kir::Kernel& kernel) {
    kernel.assumptions = given_;
    kernel.assumptions.insert(kernel.assumptions.end(), context_.assumptions.made().begin(),
                              context_.assumptions.made().end());
    if (dumps_passes_) {
      const auto took =
          std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - step_start_);
      dump(str("=== after ", name, " (", took.count(), " us)\n", kernel));
      step_start_ = Clock::now();
    }
    if (context_.options.after_pass) context_.options.after_pass(name, kernel);
  }

  PassContext context_;
  std::vector<Assumption> given_;
  bool may_dump_;
  bool dumps_passes_ = may_dump_ && dumpEnabled(Dump::Passes);
  Clock::time_point step_start_ = Clock::now();
};

// A refusal may name a tensor that a composite made, and that the user has never seen.
std::string schedulesNamedIn(const std::string& message, const Fusion& fusion) {
  const absl::flat_hash_set<std::string> words = absl::StrSplit(message, absl::ByAnyChar(" ,;:()"));
  std::string text;
  for (const TensorView* tensor : fusion.allTvs()) {
    if (!words.contains(tensor->name())) continue;
    text += "\n  " + toString(tensor);
    const TensorView* known = tensor;
    while (known->label().empty() && !known->isFusionOutput() && !fusion.usesOf(known).empty())
      known = fusion.usesOf(known)[0]->outputs[0];
    if (known != tensor) text += str(", on the way to ", describe(known));
  }
  return text;
}

kir::Kernel lowerAsItIs(const Fusion& fusion, const LowerOptions& options, Origin origin) {
  Driver driver(options, origin);
  return driver.finish(buildKernel(fusion, driver.context()));
}

// What is accepted as it stands is never changed.
kir::Kernel lowerOrAccommodate(const Fusion& fusion, const LowerOptions& options, Origin origin) {
  try {
    return lowerAsItIs(fusion, options, origin);
  } catch (const ScheduleError&) {
    if (origin == Origin::Generated) throw;
    Fusion changed = fusion;
    const bool has_twins = duplicateForEachWidth(changed);
    if (!layOutForVectorReaders(changed) && !has_twins) throw;
    return lowerAsItIs(changed, options, origin);
  }
}

kir::Kernel lowerAndExplain(const Fusion& fusion, const LowerOptions& options, Origin origin) {
  if (dumpEnabled(Dump::FusionIr)) dump(toString(fusion));
  if (dumpEnabled(Dump::Schedule)) dump(scheduleToString(fusion));
  try {
    return lowerOrAccommodate(fusion, options, origin);
  } catch (const ScheduleError& error) {
    throw ScheduleError(error.what() + schedulesNamedIn(error.what(), fusion));
  } catch (...) {
    rethrowWithReproducer({fusion, options});
  }
}

}  // namespace

kir::Kernel lower(const Fusion& fusion, const LowerOptions& options) {
  kir::Kernel kernel = lowerAndExplain(fusion, options, Origin::Hand);
  const auto schedule = std::make_shared<HandSchedule>(HandSchedule{fusion, options});
  schedule->options.after_pass = nullptr;
  kernel.schedule = schedule;
  if (kernel.fallback == nullptr) return kernel;
  kir::Kernel fallback = *kernel.fallback;
  fallback.schedule = schedule;
  kernel.fallback = std::make_shared<const kir::Kernel>(std::move(fallback));
  return kernel;
}

kir::Kernel lowerOnTrial(const HandSchedule& schedule) {
  return lowerOrAccommodate(schedule.fusion, schedule.options, Origin::Trial);
}

kir::Kernel lowerGenerated(const Fusion& fusion, const LowerOptions& options) {
  return lowerAndExplain(fusion, options, Origin::Generated);
}

kir::Kernel runPasses(kir::Kernel kernel, const LowerOptions& options) {
  return Driver(options, Origin::Generated).finish(std::move(kernel));
}

}  // namespace fusewright
