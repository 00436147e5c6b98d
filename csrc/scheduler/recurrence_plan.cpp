#include "scheduler/recurrence_plan.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "scheduler/emitted_recurrence.h"

namespace fusewright {
namespace {

std::vector<const TensorView*> resultsOf(const RecurrenceParts& parts) {
  std::vector<const TensorView*> results;
  for (const RecurrenceParts::Stack& stack : parts.stacks) results.push_back(stack.stacked);
  for (const RecurrenceParts::State& state : parts.states) results.push_back(state.last);
  return results;
}

std::string explainResident(const StepFusion& step, const StepWork& work,
                            const PersistentSchedule& schedule, int64_t shared_bytes) {
  std::string text = str(schedule, ", over ", step.loop.length, " steps of ", work.elements.extents,
                         ", ", shared_bytes, " shared bytes\n");
  for (const StepWork::Reduction& reduction : work.reductions) {
    for (Segment::NodeId id = 0; id < reduction.terms.nodes.size(); ++id) {
      const auto load = reduction.loads.find(id);
      if (load == reduction.loads.end() || load->second.source != StepWork::Source::Invariant)
        continue;
      const TensorView* weight =
          step.parts.reads[load->second.input - step.parts.states.size()].source;
      text += str("  keeps in shared memory ",
                  load->second.by_row ? str("1/", schedule.blocks, " of ") : "", describe(weight),
                  "\n");
    }
  }
  for (size_t i = 0; i < step.parts.states.size(); ++i) {
    const char* where = !work.is_exchanged[i]  ? "in registers"
                        : schedule.blocks == 1 ? "in shared memory"
                        : schedule.is_cluster  ? "in global memory, with one cluster barrier a step"
                                               : "in global memory, with one grid barrier a step";
    text += str("  carries ", describe(step.parts.states[i].state), " ", where, "\n");
  }
  return text;
}

// Or why it cannot be.
std::variant<PlannedRecurrence, std::string> planResident(const Situation& outer,
                                                          const RecurrenceParts& parts,
                                                          KernelLibrary& library) {
  const StepFusion step(outer, parts);
  const Signature signature = step.fusion->signature();
  const Situation situation(*step.fusion, signature, bindArguments(signature, step.exampleAt(0)));
  const std::variant<StepWork, std::string> analysis = analyzeStep(step, situation);
  if (const auto* objection = std::get_if<std::string>(&analysis)) return *objection;
  const auto& work = std::get<StepWork>(analysis);
  const Target& target = library.target();
  std::string objection =
      str("its grid could not be resident: ", work.rows * work.batch,
          " elements a step are too many for one block on each of ", target.sm_count, " SMs");
  int64_t least_bytes = 0;
  for (const PersistentSchedule& schedule : persistentSchedules(work, target)) {
    const auto needs = [&](int64_t bytes, const char* what) {
      if (bytes <= target.shared_bytes_per_block) return false;
      if (least_bytes > 0 && least_bytes <= bytes) return true;
      least_bytes = bytes;
      objection = str(what, " do not fit in shared memory: each of ", schedule.blocks,
                      " resident blocks would need ", formatBytes(bytes), ", and a block has ",
                      formatBytes(target.shared_bytes_per_block));
      return true;
    };
    if (needs(weightBytes(work, schedule), "its weights")) continue;
    EmittedFusion emitted = emitRecurrence(step, situation, work, schedule);
    const auto [kernel, shared_bytes] = library.lowerEmitted(outer, emitted, toString(schedule));
    if (needs(shared_bytes, "its weights and the operands of a step")) continue;
    std::vector<const TensorView*> results = resultsOf(parts);
    std::erase(results, nullptr);
    return PlannedRecurrence{{kernel, toString(schedule)},
                             std::move(emitted.sources),
                             std::move(results),
                             explainResident(step, work, schedule, shared_bytes)};
  }
  return objection;
}

ExecutionPlan::Loop::Body planStart(const StepFusion& step, const PlanFusion& plan_fusion) {
  Arguments example = step.initialExample();
  Fusion copies;
  for (const Argument& argument : example) {
    const Shape& sizes = argument.tensor().sizes();
    TensorView* initial = copies.defineInput({sizes.begin(), sizes.end()},
                                             argument.tensor().dtype(), /*contiguous=*/false);
    copies.addInput(initial);
    copies.addOutput(initial);
  }
  return {plan_fusion(copies, example), std::move(example)};
}

// The steps after which every window is aligned as it was at first.
int64_t alignmentPeriod(const StepFusion& step) {
  const Arguments example = step.exampleAt(0);
  int64_t period = 1;
  for (size_t i = 0; i < step.loop.windows.size(); ++i) {
    const Argument& argument = example[step.parts.states.size() + i];
    if (!argument.isTensor()) continue;
    const int64_t bytes = step.loop.windows[i].stride * sizeOf(argument.tensor().dtype());
    period = std::max(period, kMaxVectorBytes / std::gcd(kMaxVectorBytes, bytes));
  }
  return period;
}

PlannedRecurrence planStepByStep(const StepFusion& step, const std::string& why,
                                 const PlanFusion& plan_fusion) {
  ExecutionPlan::Loop loop = step.loop;
  if (!loop.initial.empty()) loop.start = planStart(step, plan_fusion);
  for (int64_t i = 0; i < std::min(loop.length, alignmentPeriod(step)); ++i) {
    Arguments example = step.exampleAt(i);
    loop.bodies.push_back({plan_fusion(*step.fusion, example), std::move(example)});
  }
  std::string text = str("recurrence over ", loop.length, " steps, step by step: ", why, "\n");
  if (!loop.bodies.empty()) {
    for (const absl::string_view line :
         absl::StrSplit(loop.bodies[0].plan.explanation, '\n', absl::SkipEmpty()))
      text += "  " + std::string(line) + "\n";
  }
  return {{.scheduler = "step by step",
           .loop = std::make_shared<const ExecutionPlan::Loop>(std::move(loop))},
          step.sources,
          resultsOf(step.parts),
          std::move(text)};
}

}  // namespace

PlannedRecurrence planRecurrence(const Situation& situation, const RecurrenceParts& parts,
                                 KernelLibrary& library, const PlanFusion& plan_fusion) {
  std::variant<PlannedRecurrence, std::string> resident = planResident(situation, parts, library);
  if (auto* planned = std::get_if<PlannedRecurrence>(&resident)) return std::move(*planned);
  return planStepByStep(StepFusion(situation, parts), std::get<std::string>(resident), plan_fusion);
}

}  // namespace fusewright
