#include "saved/describe.h"

#include <algorithm>

#include "base/text.h"

namespace fusewright::saved {
namespace {

std::string describeGuard(const Assumption& guard) {
  return str(guard.answer ? "" : "not ", guard.condition);
}

std::string describeSignature(const ProgramRecord& program) {
  const Signature& signature = program.signature;
  const std::vector<size_t> changed = signature.changedInputs();
  std::string text;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const Signature::Input& input = signature.inputs[i];
    text +=
        str(i + program.weights.size() < signature.inputs.size() ? "input " : "weight ", input.name,
            ": ", input.dtype, input.is_tensor ? str(input.sizes, ", strides ", input.strides) : "",
            std::ranges::count(changed, i) > 0 ? ", updated in place\n" : "\n");
  }
  for (const size_t output : program.returned)
    text += str("output: ", signature.outputs[output].dtype, signature.outputs[output].sizes, "\n");
  for (const auto& [left, right, is_equality, what] : signature.requirements)
    text += str("requires ", left, is_equality ? " == " : " <= ", right, "\n");
  return text +
         (program.needs.empty() ? "" : str("needs a handler for ", join(program.needs), "\n"));
}

}  // namespace

std::string describe(const ProgramRecord& program) {
  std::string text = describeSignature(program);
  for (const TargetRecord& target : program.targets) {
    text += str("\n== For ", target.name, " (sm_", target.architecture, ", ", target.sm_count,
                " SMs), by ", program.compiler, "\n");
    for (size_t i = 0; i < target.plans.size(); ++i) {
      const PlanRecord& plan = target.plans[i];
      const auto codeOf = [](const StepRecord& step) {
        return step.kernel ? str(*step.kernel) : "-";
      };
      text += str("\n-- Plan ", i, ", with figures for the sizes that it was made for\nguards: ",
                  plan.guards.empty() ? "none" : join(plan.guards, ", ", describeGuard),
                  "\ncode of each step: ", join(plan.steps, " ", codeOf), "\n", plan.explanation,
                  plan.memory_plan);
    }
    for (size_t i = 0; i < target.kernels.size(); ++i) {
      const KernelRecord& kernel = target.kernels[i];
      text += str("\n-- Code ", i, ", ", kernel.entry, "\n", kernel.memory_plan);
    }
  }
  return text;
}

std::string whyNoPlanFits(const ProgramRecord& program, const TargetRecord& target,
                          const Bindings& bindings) {
  std::vector<std::string> varying;
  for (const Signature::Input& input : program.signature.inputs) {
    const auto isSymbolic = [](const Expr& each) { return !each.asConstant(); };
    const int64_t misalignment = input.symbol ? evaluate(*input.symbol, bindings) : 0;
    if (!input.is_tensor && input.symbol) {
      varying.push_back(str(input.name, " is ", misalignment));
    } else if (misalignment != 0) {
      varying.push_back(str(input.name, " is not aligned to 16 bytes"));
    } else if (std::ranges::any_of(input.sizes, isSymbolic) ||
               std::ranges::any_of(input.strides, isSymbolic)) {
      varying.push_back(str(input.name, " has sizes ", evaluate(input.sizes, bindings),
                            " and strides ", evaluate(input.strides, bindings)));
    }
  }
  return str("the arguments are outside the guards of all ", target.plans.size(),
             " saved plans: ", join(varying, "; "), ". Save the program for such arguments");
}

}  // namespace fusewright::saved
