#include "saved/records.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"

namespace fusewright::saved {

KernelRecord recordOf(const kir::Kernel& kernel, const CudaSource& source, bool may_overflow) {
  FW_ASSERT(kernel.signature.launch_extents.empty() && kernel.fallback == nullptr);
  KernelRecord record{.name = kernel.name,
                      .entry = source.entry,
                      .signature = kernel.signature,
                      .assumptions = kernel.assumptions,
                      .tensor_maps = kernel.tensor_maps,
                      .parameters = source.parameters,
                      .shared_bytes = kernel.shared_bytes,
                      .is_cooperative = kernel.isCooperative(),
                      .starts_early = kernel.starts_early,
                      .faults = kernel.faults};
  std::vector<size_t> renumbered;
  for (const kir::Buffer& buffer : kernel.buffers) {
    renumbered.push_back(record.buffers.size());
    if (buffer.memory == MemoryType::Global) record.buffers.push_back(buffer);
  }
  for (kir::TensorMap& map : record.tensor_maps) map.buffer = renumbered[map.buffer];
  for (CudaParameter& parameter : record.parameters) {
    if (parameter.kind == CudaParameter::Kind::Buffer) parameter.id = renumbered[parameter.id];
  }
  std::ranges::transform(kLaunchTypes, record.launch.begin(),
                         [&](ParallelType type) { return kernel.launched(type); });
  if (may_overflow && kernel.index_type == DataType::Int32) {
    std::unordered_set<Expr> seen;
    std::erase_if(record.int32_indices.emplace(kir::indexUsesOf(kernel)).exprs,
                  [&](const Expr& each) { return !seen.insert(each).second; });
  }
  return record;
}

kir::Kernel kernelOf(const KernelRecord& record, const Target& target) {
  kir::Kernel kernel{.name = record.name,
                     .signature = record.signature,
                     .buffers = record.buffers,
                     .tensor_maps = record.tensor_maps,
                     .launch = {record.launch},
                     .shared_bytes = record.shared_bytes,
                     .assumptions = record.assumptions,
                     .faults = record.faults,
                     .target = target,
                     .starts_early = record.starts_early};
  for (kir::Buffer& buffer : kernel.buffers) buffer.memory = MemoryType::Global;
  if (record.is_cooperative) kernel.body.push_back({kir::Sync{kir::SyncScope::Grid}});
  if (!record.int32_indices) return kernel;
  kernel.index_type = DataType::Int32;
  for (const auto& [symbol, extent] : record.int32_indices->extents)
    kernel.body.push_back({kir::For{symbol, extent}});
  for (const Expr& expr : record.int32_indices->exprs) kernel.body.push_back({kir::If{{{expr}}}});
  return kernel;
}

PlanRecord recordOf(const RangePlan& range, const std::function<size_t(size_t step)>& kernel_of) {
  const ExecutionPlan& plan = range.first();
  PlanRecord record{.guards = plan.guards,
                    .definitions = {range.definitions.begin(), range.definitions.end()},
                    .values = range.values(),
                    .explanation = plan.explanation};
  std::ranges::sort(record.definitions, Expr::before, &std::pair<Expr, Expr>::first);
  for (size_t slot = 0; slot < plan.slot_count; ++slot) {
    const SlotContents& contents = range.contents[slot];
    record.slots.push_back(
        {contents.name, range.slots[slot], contents.is_overwritten, plan.offsets[slot]});
  }
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const ExecutionPlan::Step& step = plan.steps[i];
    StepRecord& made =
        record.steps.emplace_back(StepRecord{.name = step.scheduler,
                                             .overlaps_previous = step.overlaps_previous,
                                             .outputs = step.outputs,
                                             .values = range.steps[i]});
    if (step.external) {
      made.name = step.external->name;
      made.id = step.external->id;
      made.overwrites = step.external->overwrites;
    } else {
      made.kernel = kernel_of(i);
    }
    for (const ExecutionPlan::Source& source : step.inputs) {
      const auto* slot = std::get_if<ExecutionPlan::Slot>(&source);
      made.inputs.push_back(slot != nullptr ? std::optional(slot->index) : std::nullopt);
    }
    for (const ExecutionPlan::Whole& whole : step.begins) made.begins.push_back(whole.slot);
    for (const std::optional<ExecutionPlan::Part>& part : step.parts)
      made.wholes.push_back(part ? std::optional(part->whole) : std::nullopt);
  }
  for (size_t i = 0; i < plan.outputs.size(); ++i)
    record.outputs.emplace_back(plan.outputs[i].index, range.outputs[i]);
  return record;
}

RangePlan planOf(const PlanRecord& record,
                 const std::vector<std::shared_ptr<const kir::Kernel>>& kernels) {
  RangePlan range;
  range.definitions = {record.definitions.begin(), record.definitions.end()};
  ExecutionPlan plan{.slot_count = record.slots.size(),
                     .explanation = record.explanation,
                     .guards = record.guards};
  for (const SlotRecord& slot : record.slots) {
    range.slots.push_back(slot.value);
    range.contents.push_back(
        {.name = slot.name,
         .dtype = slot.value ? record.values[*slot.value].dtype : DataType::Bool,
         .is_overwritten = slot.is_overwritten});
  }
  for (const StepRecord& given : record.steps) {
    range.steps.push_back(given.values);
    ExecutionPlan::Step& step = plan.steps.emplace_back(
        ExecutionPlan::Step{.scheduler = given.kernel ? given.name : "external",
                            .outputs = given.outputs,
                            .overlaps_previous = given.overlaps_previous});
    if (given.kernel) {
      step.kernel = kernels[*given.kernel];
    } else {
      step.external = {.id = given.id, .name = given.name, .overwrites = given.overwrites};
    }
    for (const std::optional<size_t>& slot : given.inputs) {
      ExecutionPlan::Source& source = step.inputs.emplace_back(int64_t{0});
      if (slot) source.emplace<ExecutionPlan::Slot>().index = *slot;
    }
    for (const size_t slot : given.begins)
      step.begins.push_back({slot, {nullptr, range.contents[slot].dtype, {}, {}}});
    for (const std::optional<size_t>& whole : given.wholes)
      step.parts.push_back(whole ? std::optional(ExecutionPlan::Part{*whole}) : std::nullopt);
  }
  for (const auto& [slot, value] : record.outputs) {
    plan.outputs.push_back({slot});
    range.outputs.push_back(value);
  }
  range.restore(record.values, std::move(plan),
                [&](auto steps, auto buffers, const auto& /*bytes*/, const auto& slots) {
                  for (size_t i = 0; i < slots.size(); ++i)
                    buffers[i].offset = record.slots[slots[i]].offset;
                  return ArenaPlan{std::move(steps), std::move(buffers)};
                });
  return range;
}

}  // namespace fusewright::saved
