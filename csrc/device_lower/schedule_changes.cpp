#include <algorithm>
#include <set>

#include "base/error.h"
#include "device_lower/analysis/bank_conflicts.h"
#include "device_lower/hand_schedule.h"
#include "device_lower/plan_advice.h"
#include "kernel_ir/launch.h"

namespace fusewright {
namespace {

using Change = ScheduleChange::Kind;

// Each trial lowers the whole kernel.
constexpr size_t kMostTensorsTried = 6;
constexpr size_t kMostLayoutsTried = 3;

std::string callOf(const ScheduleChange& change) {
  constexpr std::array kNames = {"promoteReuse",  "trimStorage", "inlineAt",   "circularBuffer",
                                 "setMemoryType", "fold",        "padStorage", "swizzleStorage"};
  std::string to_registers = "setMemoryType(MemoryType::Local)";
  if (change.kind == Change::ToRegisters) return to_registers;
  return str(change.kind == Change::Fold ? to_registers + " and " : "",
             kNames.at(static_cast<size_t>(change.kind)), "(", join(change.arguments), ")");
}

const TensorView* tensorNamed(const MemoryPlan& plan, const std::string& name) {
  const std::vector<TensorView*> all = plan.kernel->schedule->fusion.allTvs();
  const auto found = std::ranges::find(all, name, &TensorView::name);
  return found == all.end() ? nullptr : *found;
}

int worstConflict(const kir::Kernel& kernel, const std::vector<Site>& sites,
                  const Bindings& sizes) {
  int ways = 1;
  for (const Site& site : sites) ways = std::max(ways, bankConflictWays(kernel, site, sizes));
  return ways;
}

std::vector<Site> sitesOf(const kir::Kernel& kernel, const std::string& name) {
  std::vector<Site> sites = Outline(kernel).sites;
  std::erase_if(sites, [&](const Site& site) {
    const kir::Buffer& buffer = kernel.buffers[site.access.buffer];
    return buffer.name != name || buffer.memory != MemoryType::Shared;
  });
  return sites;
}

// Fills in what the change gives. Empty if lowering refuses it, or the registers would not do.
std::optional<kir::Kernel> tryOut(const MemoryPlan& plan, ScheduleChange& change) {
  HandSchedule trial = *plan.kernel->schedule;
  try {
    change.applyTo(trial.fusion);
    kir::Kernel kernel = lowerOnTrial(trial);
    const Bindings sizes = withSampledSizes(kernel, plan.bindings);
    for (const auto& [condition, answer, purpose] : kernel.assumptions) {
      const std::optional<int64_t> slack = tryEvaluate(condition.slack, plan.bindings);
      if (answer && slack && !condition.holdsAt(*slack)) return std::nullopt;
    }
    const int64_t registers = kir::estimateRegisters(kernel);
    const std::optional<int64_t> bytes = tryEvaluate(kernel.shared_bytes, plan.bindings);
    if (!bytes || registers > std::max(plan.estimated_registers,
                                       registersAllowed(kernel.target, plan.threads)))
      return std::nullopt;
    change.shared_bytes = *bytes;
    change.barriers = std::ssize(Outline(kernel).barriers);
    const auto nameOf = [&](size_t id) { return trial.fusion.tensor(id)->name(); };
    for (const size_t id : change.tensors) {
      change.bank_conflict_ways = std::max(
          change.bank_conflict_ways, worstConflict(kernel, sitesOf(kernel, nameOf(id)), sizes));
    }
    change.text =
        plan.withLabels(str(callOf(change), " on ", join(change.tensors, " and ", nameOf)));
    return kernel;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Of one kind, those that would save most come first.
std::vector<ScheduleChange> waysToShrink(const TensorView* tensor) {
  std::vector<ScheduleChange> changes;
  const auto add = [&](Change kind, std::vector<int64_t> arguments = {}) {
    changes.push_back({kind, {tensor->id()}, std::move(arguments)});
  };
  if (!tensor->shouldPromoteReuse()) add(Change::PromoteReuse);
  if (!tensor->isTrimmed()) add(Change::TrimStorage);
  for (int64_t position = tensor->nDims(); position > tensor->getComputeAtPosition(); --position)
    add(Change::InlineAt, {position});
  if (tensor->stages() > 2) add(Change::CircularBuffer, {2});
  add(Change::ToRegisters);
  add(Change::Fold);
  return changes;
}

// Paddings and swizzles by their worst conflict and then their bytes, from the addresses alone.
std::vector<ScheduleChange> layoutsFor(kir::Kernel kernel, const TensorView* tensor,
                                       const Bindings& sizes) {
  const std::vector<Site> sites = sitesOf(kernel, tensor->name());
  const int64_t element = sizeOf(tensor->dtype());
  int64_t width = 1;
  std::set<int64_t> runs;
  for (int64_t bytes = 32; bytes <= 4096; bytes *= 2) runs.insert(bytes / element);
  for (const Site& site : sites) {
    width = std::max<int64_t>(width, site.access.width);
    for (const Expr& symbol : symbolsOf(site.access.index)) {
      if (!symbol.varies()) continue;
      runs.insert(std::abs(
          tryEvaluate(divideTerms(site.access.index, symbol).quotient, sizes).value_or(0)));
    }
  }
  std::vector<std::tuple<int, double, ScheduleChange>> ranked;
  for (const int64_t run : runs) {
    for (int64_t gap = width; gap * element <= 64 && gap < run && run % width == 0; gap *= 2) {
      std::vector<Site> padded = sites;
      for (Site& site : padded)
        site.access.index = site.access.index + floorDiv(site.access.index, run) * gap;
      ranked.emplace_back(worstConflict(kernel, padded, sizes),
                          static_cast<double>(gap) / static_cast<double>(run),
                          ScheduleChange{Change::PadStorage, {tensor->id()}, {run, gap}});
    }
  }
  for (const int row_bytes : {128, 64}) {
    if (tensor->padding().gap > 0) break;
    kernel.buffers[kernel.findBuffer(tensor->name())].swizzle = row_bytes;
    ranked.emplace_back(worstConflict(kernel, sites, sizes), 0,
                        ScheduleChange{Change::SwizzleStorage, {tensor->id()}, {row_bytes}});
  }
  std::ranges::stable_sort(ranked, {},
                           [](const auto& each) { return std::pair(get<0>(each), get<1>(each)); });
  std::vector<ScheduleChange> best;
  for (size_t i = 0; i < std::min(ranked.size(), kMostLayoutsTried); ++i)
    best.push_back(get<2>(ranked[i]));
  return best;
}

bool hasSchedule(const MemoryPlan& plan) {
  return plan.kernel != nullptr && plan.kernel->schedule != nullptr;
}

}  // namespace

void ScheduleChange::applyTo(Fusion& fusion) const {
  for (const size_t id : tensors) {
    FW_CHECK(id < fusion.tensorCount(), "this change is for another fusion");
    TensorView* tensor = fusion.tensor(id);
    switch (kind) {
      case Kind::PromoteReuse: tensor->promoteReuse(); break;
      case Kind::TrimStorage: tensor->trimStorage(); break;
      case Kind::InlineAt: tensor->inlineAt(arguments.at(0)); break;
      case Kind::CircularBuffer: tensor->circularBuffer(arguments.at(0)); break;
      case Kind::ToRegisters: tensor->setMemoryType(MemoryType::Local); break;
      case Kind::Fold: tensor->setMemoryType(MemoryType::Local)->fold(); break;
      case Kind::PadStorage: tensor->padStorage(arguments.at(0), arguments.at(1)); break;
      case Kind::SwizzleStorage: tensor->swizzleStorage(static_cast<int>(arguments.at(0))); break;
    }
  }
}

std::vector<ScheduleChange> changesForPeak(const MemoryPlan& plan) {
  if (!hasSchedule(plan)) return {};
  std::vector<std::string> names = plan.peak;
  std::ranges::stable_sort(names, std::greater(),
                           [&](const auto& name) { return plan.buffer(name).bytes; });
  names.resize(std::min(names.size(), kMostTensorsTried));
  std::vector<ScheduleChange> candidates;
  for (const std::string& name : names) {
    if (const TensorView* tensor = tensorNamed(plan, name))
      std::ranges::move(waysToShrink(tensor), std::back_inserter(candidates));
  }
  // Some changes pay, or are legal, only for several tensors at once.
  ScheduleChange promote_all{Change::PromoteReuse};
  ScheduleChange shorten_all{Change::CircularBuffer, {}, {2}};
  for (const TensorView* tensor : plan.kernel->schedule->fusion.allTvs()) {
    if (tensor->getMemoryType() != MemoryType::Shared) continue;
    if (!tensor->shouldPromoteReuse()) promote_all.tensors.push_back(tensor->id());
    if (tensor->stages() > 2) shorten_all.tensors.push_back(tensor->id());
  }
  for (const ScheduleChange& change : {promote_all, shorten_all}) {
    if (change.tensors.size() > 1) candidates.push_back(change);
  }

  const auto costOf = [](const ScheduleChange& each) {
    return std::pair(each.shared_bytes, each.barriers);
  };
  std::vector<ScheduleChange> best;
  for (ScheduleChange& change : candidates) {
    if (!tryOut(plan, change) || change.shared_bytes >= plan.shared_bytes) continue;
    const int64_t limit = plan.kernel->target.shared_bytes_per_block;
    change.text += str(" gives ", change.shared_bytes, " shared bytes and ", change.barriers,
                       change.barriers == 1 ? " barrier" : " barriers",
                       plan.shared_bytes <= limit     ? ""
                       : change.shared_bytes <= limit ? ", which fits"
                                                      : ", which is still too much");
    const auto rival = std::ranges::find(best, change.kind, &ScheduleChange::kind);
    if (rival == best.end()) {
      best.push_back(change);
    } else if (costOf(change) < costOf(*rival)) {
      *rival = change;
    }
  }
  std::ranges::sort(best, {},
                    [&](const ScheduleChange& each) { return std::pair(costOf(each), each.kind); });
  return best;
}

std::vector<ScheduleChange> changesForConflicts(const MemoryPlan& plan) {
  std::vector<ScheduleChange> changes;
  for (const MemoryPlan::Buffer& buffer : plan.buffers) {
    int ways = 1;
    for (const MemoryPlan::SharedAccess& access : plan.shared_accesses) {
      if (access.buffer == buffer.name) ways = std::max(ways, access.bank_conflict_ways);
    }
    const TensorView* tensor =
        ways > 1 && hasSchedule(plan) ? tensorNamed(plan, buffer.name) : nullptr;
    if (tensor == nullptr) continue;
    // A new padding takes the place of the old.
    ScheduleChange unpadded{Change::PadStorage, {tensor->id()}, {1, 0}};
    const std::optional<kir::Kernel> plain =
        tensor->padding().gap > 0 ? tryOut(plan, unpadded) : *plan.kernel;
    if (!plain) continue;
    std::optional<ScheduleChange> best;
    for (ScheduleChange& change :
         layoutsFor(*plain, tensor, withSampledSizes(*plain, plan.bindings))) {
      if (ways == 1 || !tryOut(plan, change) || change.bank_conflict_ways >= ways) continue;
      ways = change.bank_conflict_ways;
      change.text +=
          str(ways == 1 ? " removes its conflicts" : str(" leaves a ", ways, "-way conflict"),
              ", with ", change.shared_bytes, " shared bytes");
      best = std::move(change);
    }
    if (best) changes.push_back(std::move(*best));
  }
  return changes;
}

}  // namespace fusewright
