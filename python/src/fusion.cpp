// Fusion, and the `with` block that stands for FusionGuard.
#include <nanobind/stl/unordered_map.h>

#include <algorithm>

#include "module.h"

namespace fusewright::python {
namespace {

// Generators may leave their blocks in any order, which nested FusionGuards could not follow.
class OpenBlocks {
 public:
  void enter(Fusion* fusion) {
    nb::find(fusion).release();  // held until the block is left
    fusions_.push_back(fusion);
    guardInnermost();
  }

  void leave(Fusion* fusion) {
    const auto found = std::find(fusions_.rbegin(), fusions_.rend(), fusion);
    FW_CHECK(found != fusions_.rend(), "this thread has not entered the fusion");
    fusions_.erase(std::next(found).base());
    guardInnermost();
    nb::find(fusion).dec_ref();
  }

 private:
  void guardInnermost() {
    guard_.reset();
    if (!fusions_.empty()) guard_.emplace(fusions_.back());
  }

  std::vector<Fusion*> fusions_;
  std::optional<FusionGuard> guard_;
};

thread_local OpenBlocks open_blocks;

TensorView* defineInput(Fusion& fusion, const Exprs& sizes, AnyDataType dtype,
                        const std::optional<Exprs>& strides) {
  FW_CHECK(sizes.size() <= kMaxRank, "a tensor may have at most ", kMaxRank, " axes");
  if (!strides) return fusion.defineInput(sizes, dtype, false);
  FW_CHECK(strides->size() == sizes.size(), "sizes ", sizes, " and strides ", *strides,
           " differ in rank");
  const auto is_negative = [](const Expr& expr) { return expr.asConstant().value_or(0) < 0; };
  FW_CHECK(std::ranges::none_of(sizes, is_negative) && std::ranges::none_of(*strides, is_negative),
           "sizes ", sizes, " and strides ", *strides, " must not be negative");
  return fusion.defineInput(sizes, dtype, *strides);
}

Tensors outputsOf(const Fusion& fusion) {
  Tensors tensors;
  for (const Fusion::Output& output : fusion.outputs()) tensors.push_back(output.tensor);
  return tensors;
}

}  // namespace

void bindFusion(nb::module_& m) {
  nb::class_<Fusion>(m, "Fusion", "A graph. Within `with`, new inputs and constants join it.",
                     nb::is_final(), nb::is_weak_referenceable())
      .def(nb::init<>())
      .def_prop_ro("_tensor_count", &Fusion::tensorCount)
      .def(
          "copy", [](const Fusion& self) { return new Fusion(self); },
          nb::rv_policy::take_ownership)
      .def(
          "__enter__",
          [](Fusion* self) {
            open_blocks.enter(self);
            return self;
          },
          nb::rv_policy::none)
      .def(
          "__exit__", [](Fusion* self, const nb::args& /*exception*/) { open_blocks.leave(self); },
          nb::sig("def __exit__(self, *exception: object) -> None"))
      .def("define_input", &defineInput, "sizes"_a, "dtype"_a = DataType::Float,
           "strides"_a = nb::none(), "A tensor for add_input. Without strides, it takes any.")
      .def("add_input", nb::overload_cast<TensorView*>(&Fusion::addInput), "value"_a)
      .def("add_input", nb::overload_cast<const Scalar&>(&Fusion::addInput), "value"_a)
      .def(
          "add_output",
          [](Fusion& self, TensorView* tensor, const std::optional<Exprs>& strides) {
            strides ? self.addOutput(tensor, *strides) : self.addOutput(tensor);
          },
          "tensor"_a, "strides"_a = nb::none())
      .def("alias_output_to_input", &Fusion::aliasOutputToInput, "tensor"_a, "input"_a)
      .def("cut_after", &Fusion::cutAfter, "tensor"_a)
      .def("set_cluster", &Fusion::setCluster, "type"_a)
      .def("set_compute_at_mode", &Fusion::setComputeAtMode, "mode"_a)
      .def(
          "set_launch_params",
          [](Fusion& self, const std::unordered_map<ParallelType, int64_t>& extents) {
            LaunchParams launch;
            for (const auto& [type, extent] : extents) launch.bind(extent, type);
            self.setLaunchParams(launch);
          },
          "extents"_a)
      .def("set_strides", &Fusion::setStrides, "tensor"_a, "strides"_a)
      .def("require_equal", &Fusion::requireEqual, "a"_a, "b"_a,
           "what"_a = "two sizes must be equal")
      .def("require_at_most", &Fusion::requireAtMost, "a"_a, "b"_a,
           "what"_a = "one size must not exceed another")
      .def("resolve", &Fusion::resolve, "expr"_a)
      .def_prop_ro("inputs", [](const Fusion& self) { return self.inputs(); })
      .def_prop_ro("outputs", &outputsOf)
      .def("all_tvs", &Fusion::allTvs)
      .def("schedule_to_string", &scheduleToString)
      .def("__str__", [](const Fusion& self) { return toString(self); });

  m.def("infer_memory_types", &inferMemoryTypes, "fusion"_a);
}

}  // namespace fusewright::python
