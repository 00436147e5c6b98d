// Enumerations, targets and LowerOptions.
#include "machine/machine.h"
#include "module.h"

namespace fusewright::python {
namespace {

void bindEnumerations(nb::module_& m) {
  nb::enum_<DataType>(m, "DataType")
      .value("Bool", DataType::Bool)
      .value("UInt8", DataType::UInt8)
      .value("Int8", DataType::Int8)
      .value("Int16", DataType::Int16)
      .value("Int32", DataType::Int32)
      .value("Int64", DataType::Int64)
      .value("Half", DataType::Half)
      .value("BFloat16", DataType::BFloat16)
      .value("Float", DataType::Float)
      .value("Double", DataType::Double)
      .value("Float8_e4m3fn", DataType::Float8_e4m3fn)
      .value("Float8_e5m2", DataType::Float8_e5m2)
      .value("Float8_e8m0fnu", DataType::Float8_e8m0fnu)
      .def(
          "to_torch",
          [](DataType type) -> nb::object {
            return nb::module_::import_("torch").attr(torchNameOf(type));
          },
          nb::sig("def to_torch(self) -> torch.dtype"))
      .def_static("of", [](AnyDataType type) { return type.value; }, "dtype"_a);

  nb::enum_<ParallelType> parallel(m, "ParallelType");
  for (int i = 0; i <= static_cast<int>(ParallelType::TryVectorize); ++i) {
    parallel.value(toString(static_cast<ParallelType>(i)).c_str(), static_cast<ParallelType>(i));
  }
  nb::enum_<MemoryType>(m, "MemoryType")
      .value("Local", MemoryType::Local)
      .value("Shared", MemoryType::Shared)
      .value("Global", MemoryType::Global);
  nb::enum_<SharedAllocator>(m, "SharedAllocator")
      .value("Packed", SharedAllocator::Packed)
      .value("Stack", SharedAllocator::Stack);
  nb::enum_<ComputeAtMode>(m, "ComputeAtMode")
      .value("Standard", ComputeAtMode::Standard)
      .value("BestEffort", ComputeAtMode::BestEffort)
      .value("MostInlined", ComputeAtMode::MostInlined);
  nb::enum_<GeluKind>(m, "GeluKind").value("Exact", GeluKind::Exact).value("Tanh", GeluKind::Tanh);
}

}  // namespace

void bindOptions(nb::module_& m) {
  bindEnumerations(m);

  nb::class_<Target>(m, "Target", "A GPU's limits.")
      .def_static(
          "named", [](const std::string& name) { return Target::named(name); }, "name"_a,
          "By card, such as 'a100', or by architecture, such as 'sm_86'.")
      .def_ro("name", &Target::name)

      .def_prop_ro("_multiply_adds_per_microsecond",
                   [](const Target& self) {
                     const Rates rates = machineOf(self).rates;
                     return std::max(rates.warp_mma, rates.group_mma) *
                            static_cast<double>(self.sm_count);
                   })
      .def_ro("architecture", &Target::architecture)
      .def_ro("sm_count", &Target::sm_count)
      .def_ro("shared_bytes_per_block", &Target::shared_bytes_per_block)
      .def_ro("shared_bytes_per_sm", &Target::shared_bytes_per_sm)
      .def_ro("threads_per_sm", &Target::threads_per_sm)
      .def_ro("bytes_per_microsecond", &Target::bytes_per_microsecond)
      .def("__repr__", [](const Target& target) {
        return str("<Target ", target.name, ", sm_", target.architecture, ">");
      });

  const LowerOptions defaults;
  nb::class_<LowerOptions>(m, "LowerOptions", "Without a target, kernels suit the device.")
      .def(
          "__init__",
          [](LowerOptions* self, SharedAllocator allocator, bool promotion, bool fuse_always,
             const std::optional<AnyTarget>& target) {
            new (self) LowerOptions{.shared_allocator = allocator,
                                    .automatic_promotion = promotion,
                                    .fuse_always = fuse_always,
                                    .target = target ? targetOf(*target) : Target{}};
          },
          nb::kw_only(), "shared_allocator"_a = defaults.shared_allocator,
          "automatic_promotion"_a = defaults.automatic_promotion,
          "fuse_always"_a = defaults.fuse_always, "target"_a = nb::none())
      .def_ro("shared_allocator", &LowerOptions::shared_allocator)
      .def_ro("automatic_promotion", &LowerOptions::automatic_promotion)
      .def_ro("fuse_always", &LowerOptions::fuse_always)
      .def_ro("target", &LowerOptions::target);
}

}  // namespace fusewright::python
