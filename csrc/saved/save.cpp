#include "saved/save.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"
#include "report/plan_text.h"
#include "runtime/nvrtc.h"
#include "runtime/parallel.h"
#include "runtime/step_bindings.h"
#include "saved/files.h"
#include "saved/products.h"
#include "saved/records.h"
#include "saved/size_grid.h"
#include "simulator/simulator.h"

namespace fusewright {
namespace {

Signature namedSignature(const Fusion& fusion, const SaveOptions& options) {
  Signature signature = fusion.signature();
  const size_t count = signature.inputs.size();
  FW_CHECK(options.names.size() == count || (options.names.empty() && options.weights == 0),
           "the fusion has ", count, " inputs, but there are ", options.names.size(), " names");
  FW_CHECK(options.weights <= count, "there are more weights than inputs");
  for (size_t i = 0; i < options.names.size(); ++i) signature.inputs[i].name = options.names[i];
  return signature;
}

}  // namespace

class ProgramSaver {
 public:
  ProgramSaver(const Fusion& fusion, const Arguments& example, const SaveOptions& options)
      : fusion_(fusion),
        options_(options),
        record_{.signature = namedSignature(fusion, options),
                .weights = {options.names.end() - static_cast<ptrdiff_t>(options.weights),
                            options.names.end()}},
        grid_(record_.signature, example, options.ranges) {}

  SavedProgram save(const std::string& path) {
    record_.returned.resize(record_.signature.outputs.size());
    std::iota(record_.returned.begin(), record_.returned.end(), 0);
    record_.returned = options_.returned.value_or(record_.returned);
    for (const Target& target :
         options_.targets.empty() ? std::vector{currentTarget()} : options_.targets)
      addTarget(target);
    compile();
    const std::string bytes = saved::encode(record_);
    saved::decode(bytes);  // a file that cannot be read must not replace one that can
    saved::writeAtomically(path, {bytes});
    return {path,
            [kernels = std::move(kernels_)](size_t target, size_t kernel, const Arguments& inputs) {
              return simulate(*kernels[target][kernel], inputs);
            }};
  }

 private:
  // A plan that has a recurrence holds for its own sizes alone.
  struct Planned {
    RangePlan range;
    std::vector<Assumption> exact = {};
  };

  void addTarget(const Target& target) {
    LowerOptions lower = options_.lower;
    lower.target = target;
    Planner planner(fusion_, lower);
    record_.shapes_plans.clear();
    for (size_t i = 0; i < fusion_.inputs().size(); ++i)
      record_.shapes_plans.push_back(planner.dependsOnValueOf(i));
    record_.targets.push_back(
        {target.name, target.architecture, target.sm_count, target.bytes_per_microsecond});
    kernels_.emplace_back();
    std::vector<Planned> plans;
    for (int64_t number = 0; number < grid_.count(); ++number) {
      const auto point = grid_.at(number);
      if (!point || std::any_of(plans.rbegin(), plans.rend(),
                                [&](const Planned& each) { return covers(each, point->second); }))
        continue;
      plans.push_back(addPlan(planner, point->first, point->second));
    }
    FW_CHECK(!plans.empty(), "the fusion accepts none of the sizes in the ranges");
  }

  // A plan that takes few bytes is far from any limit of a launch or of 32-bit indices.
  static bool covers(const Planned& planned, const Bindings& bindings) {
    constexpr int64_t kFewBytes = 1 << 26;
    const auto isLarge = [](const SlotContents& each) { return each.bytes > kFewBytes; };
    return sameAnswers(planned.exact, bindings) && planned.range.mayHoldAt(bindings) &&
           (std::ranges::none_of(planned.range.contents, isLarge) || planned.range.at(bindings));
  }

  Planned addPlan(Planner& planner, const Arguments& arguments, const Bindings& bindings) {
    constexpr size_t kMostPlans = 256;
    saved::TargetRecord& target = record_.targets.back();
    FW_CHECK(target.plans.size() < kMostPlans, "the ranges need more than ", kMostPlans,
             " plans; narrow them");
    Planned planned;
    const ExecutionPlan plan = planner.plan(bindings, planned.range);
    std::ranges::for_each(plan.steps, [&](const auto& step) { noteNeeds(step); });
    if (std::ranges::any_of(fusion_.operations(), &Operation::boundsRecurrence))
      planned.exact = exactly(bindings);
    const std::vector<Bindings> of_steps = bindSteps(plan, arguments);
    saved::PlanRecord& record =
        target.plans.emplace_back(saved::recordOf(planned.range, [&](size_t step) {
          return addKernel(plan.steps[step].kernel, of_steps[step]);
        }));
    record.guards.insert(record.guards.end(), planned.exact.begin(), planned.exact.end());
    record.memory_plan = toString(plan.arena);
    return planned;
  }

  std::vector<Assumption> exactly(const Bindings& bindings) const {
    std::vector<Assumption> guards;
    const auto fix = [&](const Expr& expr) {
      if (!expr.asConstant())
        guards.push_back({equalTo(expr, evaluate(expr, bindings)), true, "run a recurrence"});
    };
    for (size_t i = 0; i < record_.signature.inputs.size(); ++i) {
      const Signature::Input& input = record_.signature.inputs[i];
      std::ranges::for_each(input.sizes, fix);
      std::ranges::for_each(input.strides, fix);
      if (input.symbol && (input.is_tensor || record_.shapes_plans[i])) fix(*input.symbol);
    }
    return guards;
  }

  void noteNeeds(const ExecutionPlan::Step& step) {
    FW_CHECK(step.loop == nullptr, "a recurrence that runs step by step cannot be saved");
    if (!step.external) return;
    const ExecutionPlan::External& external = *step.external;
    if (external.call && !external.results.empty() &&
        saved::isCublasProduct(*external.call, external.results[0].dtype()))
      return;
    FW_CHECK(options_.allows_handlers, "the program calls ", external.name,
             ", which needs PyTorch or another handler; allow handlers to save it all the same");
    if (std::ranges::count(record_.needs, external.name) == 0)
      record_.needs.push_back(external.name);
  }

  bool hasSymbolicLayout() const {
    const auto isSymbolic = [](const Expr& each) { return !each.asConstant(); };
    return std::ranges::any_of(record_.signature.inputs, [&](const Signature::Input& input) {
      return !input.is_tensor || std::ranges::any_of(input.sizes, isSymbolic) ||
             std::ranges::any_of(input.strides, isSymbolic);
    });
  }

  size_t addKernel(const std::shared_ptr<const kir::Kernel>& kernel, const Bindings& bindings) {
    auto& known = kernels_.back();
    if (const auto same = std::ranges::find(known, kernel); same != known.end())
      return same - known.begin();
    known.push_back(kernel);
    saved::TargetRecord& target = record_.targets.back();
    const CudaSource source = emitCuda(*kernel);
    saved::KernelRecord& record =
        target.kernels.emplace_back(saved::recordOf(*kernel, source, hasSymbolicLayout()));
    record.binary =
        sources_.try_emplace({source.text, kernel->target.architecture}, sources_.size())
            .first->second;
    record.memory_plan = toString(memoryPlanAt(*kernel, bindings));
    return known.size() - 1;
  }

  void compile() {
    std::vector<const std::pair<std::string, int>*> jobs(sources_.size());
    for (const auto& [source, number] : sources_) jobs[number] = &source;
    std::vector<CudaBinary> binaries(jobs.size());
    runtime::runInParallel(
        jobs.size(),
        [&](size_t i) { binaries[i] = compileGenerated(jobs[i]->first, jobs[i]->second); },
        nullptr);
    for (const CudaBinary& each : binaries)
      record_.binaries.push_back(each.ptx.empty() ? each.cubin : each.ptx);
    for (saved::TargetRecord& target : record_.targets) {
      for (saved::KernelRecord& kernel : target.kernels)
        kernel.is_ptx = !binaries[kernel.binary].ptx.empty();
    }
    const int release = nvrtcRelease();
    record_.compiler = str("NVRTC ", release / 1000, ".", release % 1000 / 10);
  }

  const Fusion& fusion_;
  const SaveOptions& options_;
  saved::ProgramRecord record_;
  saved::SizeGrid grid_;
  std::vector<std::vector<std::shared_ptr<const kir::Kernel>>> kernels_;  // by target
  std::map<std::pair<std::string, int>, size_t> sources_;  // a text and its architecture
};

SavedProgram saveProgram(const Fusion& fusion, const Arguments& example, const std::string& path,
                         const SaveOptions& options) {
  return ProgramSaver(fusion, example, options).save(path);
}

}  // namespace fusewright
