// The executors, and what else takes tensors that have memory.
#include "call.h"
#include "module.h"
#include "plans.h"

namespace fusewright::python {
namespace {

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// For work without the GIL, during which another thread may change the original.
std::unique_ptr<const Fusion> snapshotOf(const Fusion& fusion) {
  return std::make_unique<Fusion>(fusion);
}

// The positions of the inputs that a fusion overwrites.
class UpdatedInputs {
 public:
  explicit UpdatedInputs(const Fusion& fusion) : positions_(fusion.signature().changedInputs()) {}

  // Those that are read through a copy, each with that copy, which an update would not get past.
  std::vector<std::array<nb::object, 2>> copied(nb::handle objects,
                                                const Arguments& arguments) const {
    std::vector<std::array<nb::object, 2>> pairs;
    for (const size_t i : positions_) {
      if (i >= arguments.size() || !arguments[i].isTensor()) continue;
      const nb::object object = objects[i];
      if (arguments[i].tensor().owner().get() == object.ptr()) continue;
      FW_CHECK(object.attr("is_neg")().is(Py_False), "argument ", i,
               " is updated in place, but is a negated view; call resolve_neg() first");
      pairs.push_back({object, objectOf(arguments[i].tensor())});
    }
    return pairs;
  }

  // Lets autograd notice if it had saved their old values.
  void markChanged(const nb::args& objects) const {
    for (const size_t i : positions_) {
      nb::module_::import_("torch.autograd.graph").attr("increment_version")(objects[i]);
    }
  }

 private:
  std::vector<size_t> positions_;
};

template <class Executor>
struct Bound {
  Executor executor;
  UpdatedInputs updated;

  nb::list call(const nb::args& arguments, const Call::Options& options) {
    Call call(arguments, options);
    updated.copied(arguments, call.arguments());  // none, unless it throws
    nb::list outputs = call.run(executor);
    updated.markChanged(arguments);
    return outputs;
  }
};

using Automatic = Bound<FusionExecutorCache>;

nb::list runBoxed(Automatic& self, nb::list arguments, nb::handle externals, bool simulate,
                  nb::handle progress, nb::handle device, nb::handle before_step) {
  Call call(arguments, {externals, simulate, progress, device, Copies::WhereNeeded, before_step});
  const auto copied = self.updated.copied(arguments, call.arguments());
  arguments.clear();
  nb::list outputs = call.run(self.executor);
  for (const auto& [original, copy] : copied) original.attr("detach")().attr("copy_")(copy);
  return outputs;
}

// That of the first tensor's GPU, or else of the current one.
Target targetFor(const nb::args& objects) {
  for (const nb::handle object : objects) {
    if (nb::getattr(object, "is_cuda", Py_False).is(Py_True) && gpuAvailable())
      return deviceTarget(ordinalOf(object.attr("device")));
  }
  return currentTarget();
}

BoundPlan planFor(Automatic& self, const nb::args& objects, const std::optional<AnyTarget>& named) {
  const Arguments arguments = standInsFor(objects);
  const Target target = named ? targetOf(*named) : targetFor(objects);
  const nb::gil_scoped_release release;
  return {self.executor.planFor(arguments, target), arguments};
}

#define FW_EXTERNALS                                                \
  "externals: collections.abc.Callable[[int, list[torch.Tensor]], " \
  "collections.abc.Sequence[torch.Tensor]] | None = None, "
#define FW_CALL_OPTIONS                                                                            \
  "simulate: bool = False, progress: collections.abc.Callable[[int, int], object] | None = None, " \
  "device: torch.device | str | None = None"
#define FW_TENSORS ") -> list[torch.Tensor]"

void bindAutomatic(nb::module_& m) {
  nb::class_<Automatic>(m, "FusionExecutorCache", "Schedules and runs a copy of a fusion.")
      .def(
          "__init__",
          [](Automatic* self, const Fusion& fusion, const std::optional<LowerOptions>& options) {
            new (self) Automatic{FusionExecutorCache(fusion, options.value_or(LowerOptions{})),
                                 UpdatedInputs(fusion)};
          },
          "fusion"_a, "options"_a = nb::none())
      .def(
          "__call__",
          [](Automatic& self, const nb::args& arguments, nb::handle externals, bool simulate,
             nb::handle progress, nb::handle device) {
            return self.call(arguments, {externals, simulate, progress, device});
          },
          "arguments"_a, "externals"_a = nb::none(), "simulate"_a = false,
          "progress"_a = nb::none(), "device"_a = nb::none(),
          nb::sig(
              "def __call__(self, *arguments: torch.Tensor | float, " FW_EXTERNALS FW_CALL_OPTIONS
                  FW_TENSORS),
          "Gives a tensor for each output. Autograd does not record the call.")
      .def("run_boxed", &runBoxed, "arguments"_a, "externals"_a = nb::none(), "simulate"_a = false,
           "progress"_a = nb::none(), "device"_a = nb::none(), "before_step"_a = nb::none(),
           nb::sig(
               "def run_boxed(self, arguments: list[typing.Any], " FW_EXTERNALS FW_CALL_OPTIONS
               ", before_step: collections.abc.Callable[[int], object] | None = None" FW_TENSORS),
           "Empties the list, and lets go of each tensor after its last reader. It leaves the "
           "version counters of updated inputs to the caller. Zero tensors and misaligned ones, "
           "which a plain call refuses, are copied.")
      .def("plan", &planFor, "arguments"_a, "target"_a = nb::none(),
           nb::sig("def plan(self, *arguments: torch.Tensor | float, "
                   "target: Target | str | None = None) -> ExecutionPlan"),
           "What a call would do. It takes meta tensors too, and needs no GPU.")
      .def(
          "compiled_kernel_count",
          [](const Automatic& self) { return self.executor.compiledKernelCount(); }, WithoutGil());
}

// A run holds on to what it uses, so another thread may compile anew meanwhile.
class ByHand {
 public:
  void compile(const Fusion& original, const nb::args& arguments,
               const std::optional<LowerOptions>& chosen, bool simulate) {
    const std::unique_ptr<const Fusion> fusion = snapshotOf(original);
    const LowerOptions options = chosen.value_or(LowerOptions{});
    auto fresh = std::make_shared<Bound<KernelExecutor>>(KernelExecutor(), UpdatedInputs(*fusion));
    const Call call(arguments, {.simulate = simulate});
    if (const nb::gil_scoped_release release; call.arguments().empty()) {
      fresh->executor.compile(*fusion, options);
    } else {
      fresh->executor.compile(*fusion, call.arguments(), options, call.options());
    }
    compiled_ = std::move(fresh);
  }

  std::shared_ptr<Bound<KernelExecutor>> get() const {
    FW_CHECK(compiled_ != nullptr, "this KernelExecutor has no kernel yet; call compile first");
    return compiled_;
  }

 private:
  std::shared_ptr<Bound<KernelExecutor>> compiled_;
};

void bindByHand(nb::module_& m) {
  nb::class_<ByHand>(m, "KernelExecutor", "Runs a fusion as it is scheduled, as one kernel.")
      .def(nb::init<>())
      .def("compile", &ByHand::compile, "fusion"_a, "arguments"_a, "options"_a = nb::none(),
           "simulate"_a = false,
           nb::sig("def compile(self, fusion: Fusion, *arguments: torch.Tensor | float, "
                   "options: LowerOptions | None = None, simulate: bool = False) -> None"))
      .def(
          "__call__",
          [](const ByHand& self, const nb::args& arguments, bool simulate, nb::handle progress,
             nb::handle device) {
            return self.get()->call(arguments, {nb::none(), simulate, progress, device});
          },
          "arguments"_a, "simulate"_a = false, "progress"_a = nb::none(), "device"_a = nb::none(),
          nb::sig(
              "def __call__(self, *arguments: torch.Tensor | float, " FW_CALL_OPTIONS FW_TENSORS))
      .def_prop_ro(
          "kernel",
          [](const ByHand& self) {
            return BoundKernel{std::make_shared<const kir::Kernel>(self.get()->executor.kernel())};
          },
          nb::rv_policy::move, "The variant that was compiled or run last.")
      .def("variant_count", [](const ByHand& self) { return self.get()->executor.variantCount(); });
}

void validate(const Fusion& original, const nb::args& objects, nb::handle outputs,
              const std::optional<LowerOptions>& options) {
  const std::unique_ptr<const Fusion> fusion = snapshotOf(original);
  const Call call(objects, {});
  std::optional<std::vector<Tensor>> given;
  if (!outputs.is_none()) {
    given.emplace();
    for (const nb::handle output : outputs)
      given->push_back(tensorFrom(output, "output", given->size()));
  }
  const nb::gil_scoped_release release;
  if (given) {
    testValidate(*fusion, *given, call.arguments());
    return;
  }
  // It runs on the default stream, which does not wait for PyTorch's.
  if (call.options().stream != nullptr) synchronize();
  testValidate(*fusion, call.arguments(), options.value_or(LowerOptions{}));
}

}  // namespace

void bindExecutors(nb::module_& m) {
  bindAutomatic(m);
  bindByHand(m);
  m.def("test_validate", &validate, "fusion"_a, "arguments"_a, "outputs"_a = nb::none(),
        "options"_a = nb::none(),
        nb::sig("def test_validate(fusion: Fusion, *arguments: torch.Tensor | float, "
                "outputs: collections.abc.Sequence[torch.Tensor] | None = None, "
                "options: LowerOptions | None = None) -> None"),
        "Holds `outputs`, or else a run of the hand schedule, against the reference evaluator.");
  m.def("gpu_available", &gpuAvailable, WithoutGil());
  m.def("current_target", &deviceTarget, "device"_a = nb::none(), WithoutGil(),
        "The limits of the GPU of this index, by default the current one.");
  m.def("synchronize", &synchronize, "device"_a = nb::none(), WithoutGil(),
        "Waits for a GPU, and raises the error of any bad index that a kernel has met.");
  m.def("_raise_deferred_fault", &throwDeferredFault);
  m.def("_add_nvrtc_folder", &addNvrtcFolder, "folder"_a);
}

}  // namespace fusewright::python
