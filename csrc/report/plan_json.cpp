#include "report/plan_json.h"

#include <algorithm>

#include "base/text.h"
#include "device_lower/plan_advice.h"
#include "report/escape.h"
#include "report/names.h"

namespace fusewright {
namespace {

using report::jsonString;
using report::nameOf;
using Fields = std::vector<std::pair<std::string_view, std::string>>;

std::string members(const Fields& fields, std::string_view separator) {
  return join(fields, separator,
              [](const auto& field) { return str(jsonString(field.first), ": ", field.second); });
}
std::string object(const Fields& fields) { return "{" + members(fields, ", ") + "}"; }
std::string document(const Fields& fields) { return "{\n  " + members(fields, ",\n  ") + "\n}\n"; }

std::string json(bool flag) { return flag ? "true" : "false"; }
std::string json(const std::string& text) { return jsonString(text); }

std::string json(const Interval& interval) {
  return interval.last < interval.first ? "null"
                                        : str("[", interval.first, ", ", interval.last, "]");
}

std::string json(const MemoryPlan::Buffer& buffer) {
  return object({{"name", json(buffer.name)},
                 {"label", json(buffer.label)},
                 {"dtype", json(str(buffer.dtype))},
                 {"memory", json(str(buffer.memory))},
                 {"bytes", str(buffer.bytes)},
                 {"offset", buffer.offset ? str(*buffer.offset) : "null"},
                 {"inner", json(buffer.lifetime.inner)},
                 {"outer", json(buffer.lifetime.outer)},
                 {"alias", buffer.alias.empty() ? "null" : json(buffer.alias)},
                 {"promoted", json(buffer.promoted)},
                 {"note", json(buffer.note)}});
}

std::string json(const MemoryPlan::Barrier& barrier) {
  return object({{"position", str(barrier.position)},
                 {"scope", jsonString(nameOf(barrier.scope))},
                 {"cause", jsonString(nameOf(barrier.cause))},
                 {"reason", json(barrier.reason)}});
}

std::string json(const MemoryPlan::SharedAccess& access) {
  return object({{"position", str(access.position)},
                 {"buffer", json(access.buffer)},
                 {"writes", json(access.writes)},
                 {"bank_conflict_ways", str(access.bank_conflict_ways)}});
}

std::string json(const WhyNot& answer) {
  return object({{"first", json(answer.first)},
                 {"second", json(answer.second)},
                 {"position", answer.position < 0 ? "null" : str(answer.position)},
                 {"reason", json(answer.reason)}});
}

std::string json(const ScheduleChange& change) {
  return object({{"text", json(change.text)},
                 {"shared_bytes", str(change.shared_bytes)},
                 {"barriers", str(change.barriers)},
                 {"bank_conflict_ways", str(change.bank_conflict_ways)}});
}

std::string json(const MemoryPlan::Role& role) {
  const auto signal = [](const MemoryPlan::Signal& each) {
    return object({{"position", str(each.position)},
                   {"mbarrier", json(each.mbarrier)},
                   {"waits", json(each.waits)}});
  };
  return object({{"warps", str(role.warps)},
                 {"registers", str(role.registers)},
                 {"signals", str("[", join(role.signals, ", ", signal), "]")}});
}

template <class T>
std::string json(const std::vector<T>& items) {
  if (items.empty()) return "[]";
  return "[\n    " + join(items, ",\n    ", [](const T& item) { return json(item); }) + "\n  ]";
}

}  // namespace

std::string toJson(const MemoryPlan& plan) {
  constexpr size_t kMostBuffers = 24;
  std::vector<WhyNot> why_not = whyNotAmong(plan, MemoryType::Shared, kMostBuffers);
  std::ranges::move(whyNotAmong(plan, MemoryType::Local, kMostBuffers),
                    std::back_inserter(why_not));
  const Fields fields = {{"kernel_name", json(plan.kernel_name)},
                         {"allocator", jsonString(nameOf(plan.allocator))},
                         {"target", json(plan.target)},
                         {"shared_bytes", str(plan.shared_bytes)},
                         {"lower_bound_bytes", str(plan.lower_bound_bytes)},
                         {"barriers", str(plan.barriers)},
                         {"threads", str(plan.threads)},
                         {"estimated_registers", str(plan.estimated_registers)},
                         {"occupancy", object({{"blocks_per_sm", str(plan.occupancy.blocks_per_sm)},
                                               {"limited_by", json(plan.occupancy.limited_by)}})},
                         {"positions", str(plan.positions)},
                         {"buffers", json(plan.buffers)},
                         {"barrier_list", json(plan.barrier_list)},
                         {"roles", json(plan.roles)},
                         {"shared_accesses", json(plan.shared_accesses)},
                         {"advice", json(plan.advice)},
                         {"peak", json(plan.peak)},
                         {"changes_for_peak", json(changesForPeak(plan))},
                         {"changes_for_conflicts", json(changesForConflicts(plan))},
                         {"idle_promotions", json(idlePromotions(plan))},
                         {"why_not", json(why_not)}};
  return document(fields);
}

std::string toJson(const ArenaPlan& plan) {
  return document({{"bytes", str(plan.bytes)},
                   {"lower_bound_bytes", str(plan.lower_bound_bytes)},
                   {"peak_bytes", str(plan.peak_bytes)},
                   {"steps", json(plan.steps)},
                   {"buffers", json(plan.buffers)}});
}

}  // namespace fusewright
