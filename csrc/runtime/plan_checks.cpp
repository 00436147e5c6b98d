#include "runtime/plan_checks.h"

#include <absl/container/btree_map.h>

#include "base/error.h"

namespace fusewright::runtime {
namespace {

void checkViewsIn(const BoundLibraryArgument::List& arguments,
                  const std::vector<const Tensor*>& tensors) {
  for (const auto& [value, is_optional] : arguments) {
    if (const auto* list = std::get_if<BoundLibraryArgument::List>(&value))
      checkViewsIn(*list, tensors);
    if (const auto* view = std::get_if<BoundLibraryArgument::View>(&value))
      tensors[view->tensor]->asStrided(view->sizes, view->strides, view->offset);
  }
}

}  // namespace

void checkArena(const ExecutionPlan& plan, const std::vector<const Tensor*>& layouts) {
  if (plan.offsets.empty()) return;
  absl::btree_map<int64_t, size_t> live;  // slots, by offset
  for (const ExecutionPlan::Step& step : plan.steps) {
    std::vector<size_t> made = step.outputs;
    for (const ExecutionPlan::Whole& whole : step.begins) made.push_back(whole.slot);
    for (const size_t slot : made) {
      const std::optional<int64_t>& offset = plan.offsets[slot];
      // A scatter writes a slot that is live already.
      if (!offset || (live.contains(*offset) && live.at(*offset) == slot)) continue;
      const auto above = live.lower_bound(*offset);
      const int64_t room = (above == live.end() ? plan.arena.bytes : above->first) - *offset;
      FW_ASSERT(layouts[slot]->spanBytes() <= room, "slot ", slot, " has no room in the arena");
      if (above != live.begin()) {
        const auto& [start, below] = *std::prev(above);
        FW_ASSERT(start + layouts[below]->spanBytes() <= *offset, "slots ", below, " and ", slot,
                  " overlap in the arena");
      }
      live[*offset] = slot;
    }
    for (const size_t slot : step.released) {
      if (const std::optional<int64_t>& offset = plan.offsets[slot]) live.erase(*offset);
    }
  }
}

void checkSettled(const ExecutionPlan& plan, size_t argument_count) {
  std::vector<bool> is_written(argument_count);
  is_written.resize(plan.slot_count, true);
  for (const ExecutionPlan::Step& step : plan.steps) {
    FW_ASSERT(!step.overlaps_previous || (&step != plan.steps.data() && (&step - 1)->kernel &&
                                          step.kernel && step.kernel->starts_early),
              "a step overlaps what it cannot wait for");
    if (!step.kernel) continue;
    for (const kir::Buffer& buffer : step.kernel->buffers) {
      if (!buffer.input) continue;
      const size_t slot = std::get<ExecutionPlan::Slot>(step.inputs[*buffer.input]).index;
      FW_ASSERT(!buffer.is_settled || !is_written[slot], "slot ", slot, " is read too early");
      if (buffer.output) is_written[slot] = true;
    }
  }
}

void checkViews(const ExecutionPlan::Step& step, const BoundLibraryCall& call,
                const std::vector<const Tensor*>& layouts) {
  std::vector<const Tensor*> tensors;
  tensors.reserve(step.inputs.size() + step.outputs.size());
  for (const ExecutionPlan::Source& source : step.inputs)
    tensors.push_back(layouts[std::get<ExecutionPlan::Slot>(source).index]);
  for (const size_t slot : step.outputs) tensors.push_back(layouts[slot]);
  checkViewsIn(call.arguments, tensors);
}

}  // namespace fusewright::runtime
