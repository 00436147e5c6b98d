// TensorView, its axes, and the schedule primitives.
#include <nanobind/stl/unordered_map.h>

#include "module.h"

namespace fusewright::python {
namespace {

// A later primitive may destroy the axis, so it is looked for before each use.
struct LoopAxis {
  nb::object tensor;
  IterDomain* axis;

  IterDomain& get() const {
    const auto* owner = nb::cast<TensorView*>(tensor);
    FW_CHECK(owner->domain().isLoopAxis(axis), "this is no longer a loop axis of ", describe(owner),
             "; call axis() again");
    return *axis;
  }
};

void bindAxis(nb::module_& m) {
  nb::class_<LoopAxis>(m, "IterDomain", "One loop of a tensor.")
      .def_prop_ro("extent", [](const LoopAxis& self) { return self.get().extent(); })
      .def_prop_ro("is_reduction", [](const LoopAxis& self) { return self.get().isReduction(); })
      .def_prop_ro("is_broadcast", [](const LoopAxis& self) { return self.get().isBroadcast(); })
      .def_prop_ro("parallel_type",
                   [](const LoopAxis& self) { return self.get().getParallelType(); })
      .def(
          "parallelize",
          [](const LoopAxis& self, ParallelType type) { self.get().parallelize(type); }, "type"_a)
      .def(
          "pad_to_multiple_of_warp",
          [](const LoopAxis& self, std::optional<int64_t> threads) {
            self.get().padToMultipleOfWarp(threads);
          },
          "threads"_a = nb::none())
      .def("__repr__", [](const LoopAxis& self) { return toString(self.get()); });
}

TensorView* setAllocationOrder(TensorView* self, const Shape& order, bool of_loops,
                               const std::optional<std::vector<std::optional<bool>>>& contiguity) {
  const Axes& all = of_loops ? self->getLoopDomain() : self->getLogicalDomain();
  Axes axes;
  for (const int64_t position : order)
    axes.push_back(all[wrapAxis(position, std::ssize(all), describe(self))]);
  return contiguity ? self->setAllocationDomain(axes, *contiguity)
                    : self->setAllocationDomain(axes);
}

void definePrimitives(nb::class_<TensorView>& type) {
  using Positions = std::vector<int64_t>;
  type.def_prop_ro("n_dims", &TensorView::nDims, "The number of loop axes.")
      .def(
          "axis",
          [](TensorView* self, int64_t at) { return LoopAxis{nb::cast(self), self->axis(at)}; },
          "position"_a)
      .def("split", &TensorView::split, "position"_a, "factor"_a, "inner_split"_a = true)
      .def(
          "merge",
          [](TensorView* self, int64_t outer, std::optional<int64_t> inner) {
            return inner ? self->merge(outer, *inner) : self->merge(outer);
          },
          "outer"_a, "inner"_a = nb::none())
      .def(
          "split_aligned",
          [](TensorView* self, int64_t position, int64_t factor, const AnyExpr& start) {
            return self->splitAligned(position, factor, start.value);
          },
          "position"_a, "factor"_a, "start"_a)
      .def("reorder", &TensorView::reorder, "old_to_new"_a)
      .def_prop_ro("memory_type", &TensorView::getMemoryType)
      .def("set_memory_type", &TensorView::setMemoryType, "memory"_a)
      .def("pad_storage", &TensorView::padStorage, "run"_a, "gap"_a)
      .def("trim_storage", &TensorView::trimStorage)
      .def("promote_reuse", &TensorView::promoteReuse, "promote"_a = true)
      .def_prop_ro("should_promote_reuse", &TensorView::shouldPromoteReuse)
      .def("swizzle_storage", &TensorView::swizzleStorage, "bytes"_a)
      .def("copy_async", &TensorView::copyAsync)
      .def("circular_buffer", &TensorView::circularBuffer, "stages"_a, "prefetch_distance"_a = -1)
      .def_prop_ro("stages", &TensorView::stages)
      .def("set_role", &TensorView::setRole, "role"_a, "registers"_a = 0)
      .def_prop_ro("role", &TensorView::role)
      .def("cache_after", &TensorView::cacheAfter)
      .def("cache_before", &TensorView::cacheBefore)
      .def("cache_fork", &TensorView::cacheFork)
      .def("set_allocation_domain", &setAllocationOrder, "order"_a, nb::kw_only(),
           "of_loops"_a = false, "contiguity"_a = nb::none(),
           "Takes positions among the logical axes, or among the loop axes, outermost first.")
      .def("rfactor", nb::overload_cast<const Positions&>(&TensorView::rFactor), "positions"_a)
      .def("rfactor", nb::overload_cast<const Positions&, const Tensors&>(&TensorView::rFactor),
           "positions"_a, "outputs"_a)
      .def("accumulate_in_place", &TensorView::accumulateInPlace)
      .def("inline_at", &TensorView::inlineAt, "position"_a, "best_effort"_a = false)
      .def_prop_ro("compute_at_position", &TensorView::getComputeAtPosition)
      .def("compute_at",
           nb::overload_cast<TensorView*, int64_t, ComputeAtMode>(&TensorView::computeAt),
           "consumer"_a, "position"_a, "mode"_a.noconvert())
      .def("compute_with", &TensorView::computeWith, "position"_a, "best_effort"_a = false)
      .def("compute_at", nb::overload_cast<TensorView*, int64_t, bool>(&TensorView::computeAt),
           "consumer"_a, "position"_a, "best_effort"_a = false)
      .def("skip_idle_steps", &TensorView::skipIdleSteps)
      .def("fold", &TensorView::fold);
}

// Comparisons are elementwise, as PyTorch's are, so a tensor hashes by identity.
void defineOperators(nb::class_<TensorView>& type) {
  const auto unary = [&](const char* name, Opcode opcode) {
    type.def(name, [opcode](TensorView* a) { return pointwise(opcode, {a}); });
  };
  const auto binary = [&](const char* name, const char* reflected, Opcode opcode) {
    type.def(
        name, [opcode](TensorView* a, const Val& b) { return pointwise(opcode, {a, b}); },
        nb::is_operator());
    if (reflected == nullptr) return;
    type.def(
        reflected, [opcode](TensorView* b, const Val& a) { return pointwise(opcode, {a, b}); },
        nb::is_operator());
  };
  unary("__neg__", Opcode::Neg);
  unary("__abs__", Opcode::Abs);
  unary("__invert__", Opcode::BitwiseNot);
  binary("__add__", "__radd__", Opcode::Add);
  binary("__sub__", "__rsub__", Opcode::Sub);
  binary("__mul__", "__rmul__", Opcode::Mul);
  binary("__truediv__", "__rtruediv__", Opcode::Div);
  binary("__floordiv__", "__rfloordiv__", Opcode::FloorDivide);
  binary("__mod__", "__rmod__", Opcode::Remainder);
  binary("__pow__", "__rpow__", Opcode::Pow);
  binary("__and__", "__rand__", Opcode::BitwiseAnd);
  binary("__or__", "__ror__", Opcode::BitwiseOr);
  binary("__xor__", "__rxor__", Opcode::BitwiseXor);
  binary("__lshift__", "__rlshift__", Opcode::LeftShift);
  binary("__rshift__", "__rrshift__", Opcode::RightShift);
  binary("__lt__", nullptr, Opcode::Lt);
  binary("__le__", nullptr, Opcode::Le);
  binary("__gt__", nullptr, Opcode::Gt);
  binary("__ge__", nullptr, Opcode::Ge);
  binary("__eq__", nullptr, Opcode::Eq);
  binary("__ne__", nullptr, Opcode::Ne);
  type.def("__matmul__", &matmul, nb::is_operator());
  type.def("__hash__",
           [](const TensorView* self) { return reinterpret_cast<intptr_t>(self) / 16; });
  type.def("__bool__", [](const TensorView* self) -> bool {
    throw Error(describe(self) +
                " has no value until a run; choose with where(), or compare tensors with `is`");
  });
}

}  // namespace

void bindTensorView(nb::module_& m) {
  bindAxis(m);
  nb::class_<TensorView> type(m, "TensorView", "A tensor in a fusion.", nb::is_final());
  type.def_prop_ro(
          "fusion", [](const TensorView* self) { return self->fusion(); }, nb::rv_policy::none)
      .def_prop_ro("dtype", &TensorView::dtype)
      .def_prop_ro("name", &TensorView::name)
      .def_prop_rw("label", &TensorView::label,
                   [](TensorView* self, const std::string& label) { self->setLabel(label); })
      .def("set_label", &TensorView::setLabel, "label"_a)
      .def_prop_ro("rank", &TensorView::rank)
      .def_prop_ro("sizes", &TensorView::sizes)
      .def_prop_ro("ndim", &TensorView::rank)
      .def("shape", &TensorView::sizes)
      .def("size", &TensorView::size, "axis"_a)
      .def_prop_ro("is_fusion_input", &TensorView::isFusionInput)
      .def_prop_ro("is_fusion_output", &TensorView::isFusionOutput)
      .def("__repr__", [](const TensorView* self) { return toString(self); });
  definePrimitives(type);
  defineOperators(type);

  m.def(
      "inline_most",
      [](const std::optional<Tensors>& tensors) { tensors ? inlineMost(*tensors) : inlineMost(); },
      "tensors"_a = nb::none());
  m.def("row_start", &rowStart, "tensor"_a);
  m.def("inline_all_at", &inlineAllAt, "reference"_a, "position"_a);
  m.def("inline_selected_at", &inlineSelectedAt, "selected"_a, "reference"_a, "position"_a,
        "best_effort"_a = false);
  m.def("group_reductions", &groupReductions, "reductions"_a);
  m.def("parallel_dim", &parallelDim, "type"_a,
        "The extent that Fusion.set_launch_params will give.");
  m.def("transform_all_like", &transformAllLike, "reference"_a, "selected"_a = nb::tuple());
  m.def("parallelize_all_like", &parallelizeAllLike, "reference"_a, "selected"_a = nb::tuple());
}

}  // namespace fusewright::python
