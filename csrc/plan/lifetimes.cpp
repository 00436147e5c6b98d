#include "plan/lifetimes.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"

namespace fusewright {
namespace {

std::vector<size_t> slotsReadBy(const ExecutionPlan::Step& step) {
  std::vector<size_t> slots;
  for (const ExecutionPlan::Source& source : step.inputs) {
    if (const auto* slot = std::get_if<ExecutionPlan::Slot>(&source)) slots.push_back(slot->index);
  }
  return slots;
}

bool isInPlace(const ExecutionPlan::Step& step, size_t output) {
  if (step.kernel) return step.kernel->signature.outputs[output].updates.has_value();
  return step.external && step.external->overwrites && output == 0;
}

// The slots that a step needs new memory for, each with its place among the outputs, if it has one.
std::vector<std::pair<size_t, std::optional<size_t>>> slotsMadeBy(const ExecutionPlan::Step& step) {
  std::vector<std::pair<size_t, std::optional<size_t>>> slots;
  for (const ExecutionPlan::Whole& whole : step.begins)
    slots.emplace_back(whole.slot, std::nullopt);
  for (size_t k = 0; k < step.outputs.size(); ++k) {
    if (!isInPlace(step, k) && step.partOf(k) == nullptr) slots.emplace_back(step.outputs[k], k);
  }
  return slots;
}

// Empty if the plan provides the memory.
std::string whoAllocates(const ExecutionPlan::Step& step, size_t output) {
  if (step.loop) return "a loop makes it";
  if (!step.external || output < step.external->firstReturned()) return "";
  return step.external->name + " allocates it";
}

std::string lineOf(const ExecutionPlan::Step& step, const std::vector<SlotContents>& contents) {
  const auto name = [&](size_t slot) { return contents[slot].name; };
  return str(join(step.outputs, ", ", name), step.outputs.empty() ? "" : " = ",
             step.external ? step.external->name
             : step.loop   ? "loop"
                           : "kernel",
             "(", join(slotsReadBy(step), ", ", name), ")",
             step.kernel ? "  // " + step.scheduler : "");
}

void countLiveBytes(ArenaPlan& arena) {
  std::vector<std::array<int64_t, 2>> changes(arena.steps.size() + 1);  // outside it, and inside
  for (const MemoryPlan::Buffer& buffer : arena.buffers) {
    const int64_t bytes = roundUp(buffer.bytes, ArenaPlan::kAlignment);
    changes[buffer.lifetime.inner.first].at(buffer.offset ? 1 : 0) += bytes;
    changes[buffer.lifetime.inner.last + 1].at(buffer.offset ? 1 : 0) -= bytes;
  }
  arena.lower_bound_bytes = arena.peak_bytes = 0;
  std::array<int64_t, 2> live = {};
  for (const auto& [outside, inside] : changes) {
    arena.peak_bytes = std::max(arena.peak_bytes, arena.bytes + (live[0] += outside));
    arena.lower_bound_bytes = std::max(arena.lower_bound_bytes, live[1] += inside);
  }
}

}  // namespace

void planLifetimes(ExecutionPlan& plan, const std::vector<SlotContents>& contents,
                   const PackArena& pack) {
  const int count = static_cast<int>(plan.steps.size());
  std::vector<int> last_use(plan.slot_count, -1);
  std::vector<std::string> why_apart(plan.slot_count);
  std::vector<bool> is_argument(plan.slot_count, true);
  for (int i = 0; i < count; ++i) {
    const ExecutionPlan::Step& step = plan.steps[i];
    for (const size_t slot : step.outputs) {
      last_use[slot] = i;
      is_argument[slot] = false;
    }
    for (const std::optional<ExecutionPlan::Part>& part : step.parts) {
      if (!part) continue;
      last_use[part->whole] = i;
      is_argument[part->whole] = false;
    }
    for (const size_t slot : slotsReadBy(step)) {
      last_use[slot] = i;
      if (step.external && !step.external->call)
        why_apart[slot] = step.external->name + " may keep it";
    }
  }
  for (const ExecutionPlan::Slot& output : plan.outputs) {
    last_use[output.index] = count;
    why_apart[output.index] = "an output";
  }
  std::vector<int64_t> argument_bytes(count);
  for (size_t slot = 0; slot < plan.slot_count; ++slot) {
    const int last = contents[slot].is_overwritten ? count : last_use[slot];
    if (last >= 0 && last < count) plan.steps[last].released.push_back(slot);
    if (is_argument[slot] && last >= 0 && count > 0)
      argument_bytes[std::min(last, count - 1)] += contents[slot].bytes;
  }
  for (int i = count - 1; i > 0; --i) argument_bytes[i - 1] += argument_bytes[i];

  std::vector<std::string> lines;
  std::vector<MemoryPlan::Buffer> buffers;
  std::vector<size_t> slots;
  for (int i = 0; i < count; ++i) {
    const ExecutionPlan::Step& step = plan.steps[i];
    lines.push_back(lineOf(step, contents));
    for (const auto& [slot, output] : slotsMadeBy(step)) {
      slots.push_back(slot);
      const Interval live{i, std::min(last_use[slot], count - 1)};
      buffers.push_back({.name = contents[slot].name,
                         .dtype = contents[slot].dtype,
                         .memory = MemoryType::Global,
                         .bytes = contents[slot].bytes,
                         .lifetime = {live, live},
                         .note = why_apart[slot].empty() && output ? whoAllocates(step, *output)
                                                                   : why_apart[slot]});
    }
  }
  plan.arena = pack(std::move(lines), std::move(buffers), argument_bytes, slots);
  plan.offsets.resize(plan.slot_count);
  for (size_t i = 0; i < slots.size(); ++i) plan.offsets[slots[i]] = plan.arena.buffers[i].offset;
}

ArenaOrder::ArenaOrder(const ExecutionPlan& plan) {
  for (const ExecutionPlan::Step& step : plan.steps) {
    for (const auto& [slot, output] : slotsMadeBy(step))
      buffers_.push_back({buffers_.size(), slot});
  }
  std::ranges::stable_sort(buffers_, {},
                           [&](const Buffer& each) { return plan.offsets[each.slot]; });
  std::vector<std::optional<size_t>> highest(plan.steps.size());
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (!plan.offsets[buffers_[i].slot]) continue;
    const Interval& live = plan.arena.buffers[buffers_[i].index].lifetime.inner;
    std::vector<size_t>& below = buffers_[i].below;
    for (int step = live.first; step <= live.last; ++step) {
      const std::optional<size_t> other = std::exchange(highest[step], i);
      if (other && (below.empty() || below.back() != *other)) below.push_back(*other);
    }
  }
}

void ArenaOrder::place(ExecutionPlan& plan, const std::vector<int64_t>& bytes) const {
  ArenaPlan& arena = plan.arena;
  arena.bytes = 0;
  std::vector<int64_t> ends(buffers_.size());
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const auto& [index, slot, below] = buffers_[i];
    arena.buffers[index].bytes = bytes[slot];
    if (!plan.offsets[slot]) continue;
    int64_t offset = 0;
    for (const size_t other : below) offset = std::max(offset, ends[other]);
    arena.buffers[index].offset = plan.offsets[slot] = offset;
    ends[i] = offset + roundUp(std::max<int64_t>(bytes[slot], 1), ArenaPlan::kAlignment);
    arena.bytes = std::max(arena.bytes, ends[i]);
  }
  countLiveBytes(arena);
}

}  // namespace fusewright
