// saved/, for python/fusewright/saving.py.
#include <nanobind/stl/map.h>

#include "call.h"
#include "module.h"

namespace fusewright::python {
namespace {

using Range = std::tuple<size_t, size_t, int64_t, int64_t>;

SavedProgram saveFusion(const Fusion& original, const nb::list& example, const std::string& path,
                        const std::vector<AnyTarget>& targets, const std::vector<Range>& ranges,
                        std::vector<std::string> names, size_t weights,
                        std::optional<std::vector<size_t>> returned, bool allows_handlers) {
  SaveOptions options{.names = std::move(names),
                      .weights = weights,
                      .returned = std::move(returned),
                      .allows_handlers = allows_handlers};
  for (const AnyTarget& target : targets) options.targets.push_back(targetOf(target));
  for (const auto& [input, axis, least, most] : ranges)
    options.ranges.push_back({input, axis, least, most});
  const Arguments arguments = standInsFor(example);
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): another thread may change it
  const Fusion fusion = original;
  const nb::gil_scoped_release release;
  return saveProgram(fusion, arguments, path, options);
}

void saveWeights(const std::map<std::string, nb::handle>& objects, const std::string& path) {
  NamedTensors tensors;
  for (const auto& [name, object] : objects)
    tensors.emplace(name, tensorFrom(object, "weight", tensors.size()));
  const nb::gil_scoped_release release;
  saveSafetensors(tensors, path);
}

}  // namespace

void bindSavedPrograms(nb::module_& m) {
  nb::class_<SavedProgram>(m, "_SavedProgram")
      .def(nb::init<const std::string&>(), "path"_a)
      .def_prop_ro("weight_names", &SavedProgram::weightNames)
      .def(
          "load_weights",
          [](SavedProgram& self, const std::string& path, nb::handle device) {
            self.setWeights(loadSafetensors(path), ordinalOf(device));
          },
          "path"_a, "device"_a)
      .def(
          "run",
          [](SavedProgram& self, const nb::list& arguments, nb::handle externals, bool simulate,
             nb::handle device) {
            return Call(arguments, {externals, simulate, nb::none(), device}).run(self);
          },
          "arguments"_a, "externals"_a.none(), "simulate"_a, "device"_a.none(),
          nb::sig("def run(self, arguments: list[typing.Any], externals: object, simulate: bool, "
                  "device: object) -> list[torch.Tensor]"))
      .def("describe", &SavedProgram::describe);
  m.def("_save", &saveFusion, "fusion"_a, "example"_a, "path"_a, "targets"_a, "ranges"_a, "names"_a,
        "weights"_a, "returned"_a.none(), "allows_handlers"_a,
        nb::sig("def _save(fusion: Fusion, example: list[typing.Any], path: str, "
                "targets: list[Target | str], ranges: list[tuple[int, int, int, int]], "
                "names: list[str], weights: int, returned: list[int] | None, "
                "allows_handlers: bool) -> _SavedProgram"));
  m.def("_save_weights", &saveWeights, "tensors"_a, "path"_a);
}

}  // namespace fusewright::python
