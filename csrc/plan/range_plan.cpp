#include "plan/range_plan.h"

#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "kernel_ir/launch.h"

namespace fusewright {
namespace {

bool isSymbolic(const SymbolicValue& value) {
  const auto has_symbol = [](const Expr& expr) { return !expr.asConstant(); };
  return has_symbol(value.number.value_or(0)) || std::ranges::any_of(value.sizes, has_symbol) ||
         std::ranges::any_of(value.strides, has_symbol);
}

}  // namespace

ExecutionPlan::View SymbolicValue::viewAt(const Bindings& bindings) const {
  ExecutionPlan::View view{evaluate(sizes, bindings), evaluate(strides, bindings)};
  if (!is_flat) return view;
  const Tensor laid_out(nullptr, DataType::UInt8, std::move(view.sizes), std::move(view.strides));
  return {{laid_out.spanBytes()}, {1}};
}

Argument SymbolicValue::standIn(const Bindings& bindings, size_t position) const {
  if (number) return evaluate(*number, bindings);
  const int64_t address = (static_cast<int64_t>(position + 1) << 48) + misalignment;
  auto [own_sizes, own_strides] = viewAt(bindings);
  return Tensor(std::bit_cast<void*>(address), dtype, std::move(own_sizes), std::move(own_strides));
}

RangePlan::ValueId RangePlan::add(SymbolicValue value) {
  const size_t hash = absl::HashOf(value.sizes, value.strides, value.number);
  for (auto [same, end] = by_hash_.equal_range(hash); same != end; ++same) {
    if (values_[same->second] == value) return same->second;
  }
  values_.push_back(std::move(value));
  return by_hash_.emplace(hash, values_.size() - 1)->second;
}

// Gives the bytes of each slot.
std::vector<int64_t> RangePlan::fillIn(ExecutionPlan& plan, const Bindings& bindings) const {
  Arguments values;
  values.reserve(values_.size());
  for (const SymbolicValue& value : values_) values.push_back(value.standIn(bindings, 0));
  const auto view = [&](ExecutionPlan::Slot& slot, ValueId id) {
    if (!values[id].isTensor()) return;
    if (!slot.view) slot.view.emplace();
    slot.view->sizes = values[id].tensor().sizes();
    slot.view->strides = values[id].tensor().strides();
  };
  for (size_t i = 0; i < steps.size(); ++i) {
    ExecutionPlan::Step& step = plan.steps[i];
    for (size_t k = 0; k < step.inputs.size(); ++k) {
      if (auto* slot = std::get_if<ExecutionPlan::Slot>(&step.inputs[k])) {
        view(*slot, steps[i].inputs[k]);
      } else {
        step.inputs[k] = toInt64(values[steps[i].inputs[k]].number());
      }
    }
    for (ExecutionPlan::Whole& whole : step.begins) {
      const Tensor& layout = values[slots[whole.slot].value_or(0)].tensor();
      whole.layout = {nullptr, layout.dtype(), layout.sizes(), layout.strides()};
    }
    for (size_t k = 0; k < step.parts.size(); ++k) {
      if (auto& part = step.parts[k]) part->offset = evaluate(steps[i].offsets[k], bindings);
    }
    if (!step.external) continue;
    for (const ValueId id : steps[i].results) {
      const Tensor& result = values[id].tensor();
      step.external->results.emplace_back(nullptr, result.dtype(), result.sizes(),
                                          result.strides());
    }
    if (const std::optional<LibraryCall>& call = steps[i].call)
      step.external->call = evaluate(*call, bindings);
  }
  for (size_t i = 0; i < outputs.size(); ++i) view(plan.outputs[i], outputs[i]);
  std::vector<int64_t> bytes;
  bytes.reserve(slots.size());
  for (const std::optional<ValueId>& id : slots)
    bytes.push_back(id ? values[*id].tensor().spanBytes() : 0);
  return bytes;
}

ExecutionPlan RangePlan::complete(ExecutionPlan plan, const Bindings& bindings,
                                  const PackArena& pack) {
  const std::vector<int64_t> bytes = fillIn(plan, bindings);
  for (size_t slot = 0; slot < bytes.size(); ++slot) contents[slot].bytes = bytes[slot];
  planLifetimes(plan, contents, pack);
  keep(plan);
  first_bindings_ = bindings;
  return plan;
}

void RangePlan::restore(std::vector<SymbolicValue> values, ExecutionPlan plan,
                        const PackArena& pack) {
  values_ = std::move(values);
  planLifetimes(plan, contents, pack);
  keep(plan);
}

void RangePlan::keep(const ExecutionPlan& plan) {
  arena_order_ = ArenaOrder(plan);
  first_ = plan;
  absl::flat_hash_set<std::pair<const kir::Kernel*, std::vector<ValueId>>> launches;
  for (size_t i = 0; i < steps.size(); ++i) {
    ExecutionPlan::Step& step = first_.steps[i];
    const bool may_change =
        std::ranges::any_of(steps[i].inputs, [&](ValueId id) { return isSymbolic(values_[id]); });
    if (step.kernel && may_change && launches.emplace(step.kernel.get(), steps[i].inputs).second)
      distinct_launches_.push_back(i);
    if (!step.external) continue;
    step.external->results.clear();
    step.external->call.reset();
  }
}

bool RangePlan::kernelsSuit(const Bindings& bindings, bool checks_limits) const {
  return std::ranges::all_of(distinct_launches_, [&](size_t step) {
    const kir::Kernel& kernel = *first_.steps[step].kernel;
    Arguments arguments;
    for (const ValueId id : steps[step].inputs)
      arguments.push_back(values_[id].standIn(bindings, arguments.size()));
    const Bindings own = bindArguments(kernel.signature, arguments);
    if (!sameAnswers(kernel.assumptions, own)) return false;
    if (!checks_limits && !kernel.isCooperative()) return true;
    // Only one block on each SM is sure to be resident.
    const int64_t blocks = kir::launchConfig(kernel, own, kernel.target).blocks();
    return blocks <= kernel.target.sm_count || !kernel.isCooperative();
  });
}

Bindings RangePlan::withDefinitions(Bindings arguments) const {
  for (const auto& [symbol, meaning] : definitions) {
    const int64_t value = evaluate(meaning, arguments);
    arguments[symbol] = value;
  }
  return arguments;
}

bool RangePlan::mayHoldAt(const Bindings& arguments) const {
  try {
    return sameAnswers(first_.guards, arguments) && kernelsSuit(withDefinitions(arguments), false);
  } catch (const Error&) {
    return false;
  }
}

std::optional<ExecutionPlan> RangePlan::at(const Bindings& arguments) const {
  if (!sameAnswers(first_.guards, arguments)) return std::nullopt;
  const Bindings bindings = withDefinitions(arguments);
  try {
    if (!kernelsSuit(bindings, true)) return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // a limit of the launch, or of 32-bit indices
  }
  ExecutionPlan plan = first_;
  arena_order_.place(plan, fillIn(plan, bindings));
  if (bindings != first_bindings_)
    plan.explanation.insert(0, "These are the steps and the figures of nearby sizes.\n");
  return plan;
}

}  // namespace fusewright
