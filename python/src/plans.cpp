#include "plans.h"

#include "module.h"
#include "torch_tensors.h"

namespace fusewright::python {
namespace {

Bindings bindingsOf(const BoundKernel& self) { return self.bindings ? *self.bindings : Bindings{}; }

MemoryPlan reportOf(const BoundKernel& self, const std::optional<std::vector<Shape>>& sizes = {}) {
  if (!sizes && self.bindings) return memoryPlanAt(*self.kernel, *self.bindings);
  return memoryPlan(*self.kernel, sizes.value_or(std::vector<Shape>{}));
}

std::tuple<int64_t, int64_t, int64_t> launchOf(const BoundKernel& self,
                                               const std::array<ParallelType, 3>& types) {
  const auto extent = [&](size_t i) {
    const std::optional<int64_t> value =
        tryEvaluate(self.kernel->launched(types[i]), bindingsOf(self));
    FW_CHECK(value, "the launch depends on the arguments' sizes; give `lower` some arguments");
    return *value;
  };
  return {extent(0), extent(1), extent(2)};
}

template <class T>
std::vector<T> stepsOf(const BoundPlan& plan) {
  std::vector<T> found;
  for (const auto& step : plan.steps) {
    if (const T* wanted = std::get_if<T>(&step)) found.push_back(*wanted);
  }
  return found;
}

BoundKernel lowerFor(const Fusion& fusion, const nb::args& arguments,
                     const std::optional<LowerOptions>& chosen) {
  LowerOptions options = chosen.value_or(LowerOptions{});
  if (arguments.size() > 0)
    options.example = bindArguments(fusion.signature(), standInsFor(arguments));
  return {.kernel = std::make_shared<const kir::Kernel>(lower(fusion, options)),
          .bindings = options.example};
}

void bindMemoryPlan(nb::module_& m) {
  using Buffer = MemoryPlan::Buffer;
  nb::class_<Buffer>(m, "Buffer", "Where one tensor of a kernel lives.")
      .def_ro("name", &Buffer::name)
      .def_ro("label", &Buffer::label)
      .def_ro("dtype", &Buffer::dtype)
      .def_ro("memory", &Buffer::memory)
      .def_ro("size_bytes", &Buffer::bytes)
      .def_ro("offset", &Buffer::offset)
      .def_ro("alias", &Buffer::alias)
      .def_ro("promoted", &Buffer::promoted)
      .def_ro("note", &Buffer::note);

  nb::class_<ScheduleChange>(m, "ScheduleChange", "A primitive, and what lowering gave with it.")
      .def_ro("shared_bytes", &ScheduleChange::shared_bytes)
      .def_ro("barriers", &ScheduleChange::barriers)
      .def_ro("bank_conflict_ways", &ScheduleChange::bank_conflict_ways)
      .def("apply_to", &ScheduleChange::applyTo, "fusion"_a)
      .def("__str__", [](const ScheduleChange& self) { return self.text; });

  nb::class_<MemoryPlan>(m, "MemoryPlan",
                         "A kernel's buffers and barriers. to_json has every detail.")
      .def_ro("shared_bytes", &MemoryPlan::shared_bytes)
      .def_ro("lower_bound_bytes", &MemoryPlan::lower_bound_bytes)
      .def_ro("barriers", &MemoryPlan::barriers)
      .def_ro("threads", &MemoryPlan::threads)
      .def_ro("estimated_registers", &MemoryPlan::estimated_registers)
      .def_ro("advice", &MemoryPlan::advice)
      .def_prop_ro("blocks_per_sm",
                   [](const MemoryPlan& self) { return self.occupancy.blocks_per_sm; })
      .def_prop_ro(
          "buffers", [](const MemoryPlan& self) { return self.buffers; }, nb::rv_policy::move)
      .def(
          "buffer",
          [](const MemoryPlan& self, const std::string& name) { return self.buffer(name); },
          "name"_a, "By name or label.")
      .def("to_json", [](const MemoryPlan& self) { return toJson(self); })
      .def("to_html", [](const MemoryPlan& self) { return toHtml(self, emitCuda(*self.kernel)); })
      .def_ro("peak", &MemoryPlan::peak)
      .def(
          "shares_bytes",
          [](const MemoryPlan& self, const std::string& a, const std::string& b) {
            return self.sharesBytes(a, b);
          },
          "a"_a, "b"_a)
      .def(
          "why_not",
          [](const MemoryPlan& self, const std::string& a, const std::string& b) {
            return whyNot(self, a, b).reason;
          },
          "a"_a, "b"_a, "Why two buffers share no bytes.")
      .def("idle_promotions", &idlePromotions)
      .def("changes_for_peak", &changesForPeak)
      .def("changes_for_conflicts", &changesForConflicts)
      .def("side_by_side", &sideBySide, "after"_a)
      .def("__str__", [](const MemoryPlan& self) { return toString(self); });

  nb::class_<ArenaPlan>(m, "ArenaPlan", "Where the values between a plan's steps lie.")
      .def_ro("size_bytes", &ArenaPlan::bytes)
      .def_ro("lower_bound_bytes", &ArenaPlan::lower_bound_bytes)
      .def_ro("peak_bytes", &ArenaPlan::peak_bytes)
      .def_ro("buffers", &ArenaPlan::buffers, nb::rv_policy::copy)
      .def("to_json", [](const ArenaPlan& self) { return toJson(self); })
      .def("to_html", [](const ArenaPlan& self) { return toHtml(self); })
      .def("__str__", [](const ArenaPlan& self) { return toString(self); });
}

}  // namespace

BoundPlan::BoundPlan(const ExecutionPlan& plan, const Arguments& arguments)
    : explanation(plan.explanation), arena(plan.arena) {
  std::vector<Bindings> bindings = bindSteps(plan, arguments);
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const ExecutionPlan::Step& step = plan.steps[i];
    accounts.emplace_back(step.external ? "" : step.scheduler, step.account.tensors,
                          step.account.bytes, step.account.microseconds);
    if (step.external) {
      steps.emplace_back(*step.external);
    } else if (step.loop) {
      const auto list = [&](const ExecutionPlan::Loop::Body& body) {
        std::ranges::move(BoundPlan(body.plan, body.example).steps, std::back_inserter(steps));
      };
      if (step.loop->start) list(*step.loop->start);
      if (!step.loop->bodies.empty()) list(step.loop->bodies[0]);
    } else {
      steps.emplace_back(BoundKernel{step.kernel, step.scheduler, std::move(bindings[i])});
    }
  }
}

void bindPlans(nb::module_& m) {
  bindMemoryPlan(m);

  nb::class_<BoundKernel>(m, "Kernel", "A lowered kernel. str() gives its kernel IR.")
      .def_ro("scheduler", &BoundKernel::scheduler)
      .def_prop_ro("source", [](const BoundKernel& self) { return emitCuda(*self.kernel).text; })
      .def_prop_ro(
          "memory_plan", [](const BoundKernel& self) { return reportOf(self); },
          nb::rv_policy::move)
      .def_prop_ro("shared_bytes",
                   [](const BoundKernel& self) { return reportOf(self).shared_bytes; })
      .def_prop_ro("barriers", [](const BoundKernel& self) { return reportOf(self).barriers; })
      .def_prop_ro("grid", [](const BoundKernel& self) { return launchOf(self, kBlockTypes); })
      .def_prop_ro("block", [](const BoundKernel& self) { return launchOf(self, kThreadTypes); })
      .def(
          "compile",
          [](const BoundKernel& self) {
            const nb::gil_scoped_release release;
            return compileCuda(emitCuda(*self.kernel).text, self.kernel->target.architecture);
          },
          "Compiles it with NVRTC, which needs no GPU.")
      .def("__str__", [](const BoundKernel& self) { return toString(*self.kernel); });

  nb::class_<CudaBinary>(m, "CudaBinary")
      .def_prop_ro(
          "cubin",
          [](const CudaBinary& self) { return nb::bytes(self.cubin.data(), self.cubin.size()); })
      .def_ro("ptx", &CudaBinary::ptx)
      .def_ro("registers", &CudaBinary::registers)
      .def_ro("stack_bytes", &CudaBinary::stack_bytes)
      .def_ro("spilled_bytes", &CudaBinary::spilled_bytes);

  nb::class_<ExecutionPlan::External>(m, "ExternalStep")
      .def_ro("id", &ExecutionPlan::External::id)
      .def_ro("name", &ExecutionPlan::External::name)
      .def_prop_ro(
          "is_callback", [](const ExecutionPlan::External& self) { return !self.call; },
          "Whether Python does it. If not, the plan calls ATen itself.");

  nb::class_<BoundPlan>(m, "ExecutionPlan", "What a call would do, in order.")
      .def_ro("steps", &BoundPlan::steps, nb::rv_policy::copy)
      .def_prop_ro("kernels", &stepsOf<BoundKernel>, nb::rv_policy::move)
      .def_prop_ro("externals", &stepsOf<ExecutionPlan::External>, nb::rv_policy::move)
      .def_ro("explanation", &BoundPlan::explanation)
      .def_ro("arena", &BoundPlan::arena)
      .def_ro("_accounts", &BoundPlan::accounts)
      .def("__str__", [](const BoundPlan& self) { return self.explanation; });

  m.def("lower", &lowerFor, "fusion"_a, "arguments"_a, "options"_a = nb::none(),
        nb::sig("def lower(fusion: Fusion, *arguments: torch.Tensor | float, "
                "options: LowerOptions | None = None) -> Kernel"),
        "Lowers a hand schedule, specialized for the arguments if there are any.");
  m.def("memory_plan", &reportOf, "kernel"_a, "sizes"_a = nb::none(),
        "For the sizes of each input, or else for those that the kernel was made for.");
}

}  // namespace fusewright::python
