// ops/recurrence.h.
#include "module.h"

namespace fusewright::python {
namespace {

using StatesAndOutputs = std::tuple<Tensors, Tensors>;

StatesAndOutputs recurrenceByTuples(
    const Tensors& initial, const Tensors& sequences,
    const nb::typed<nb::callable, StatesAndOutputs(Tensors, Tensors)>& body,
    const std::optional<Expr>& length) {
  const auto step = [&](const Tensors& states, const Tensors& inputs) {
    const nb::object returned = body(states, inputs);
    StatesAndOutputs results;
    FW_CHECK(nb::try_cast(returned, results),
             "recurrence: the body must return two lists of tensors, the next states and the "
             "step's outputs, but returned ",
             nb::repr(returned).c_str());
    return Recurrence{std::get<0>(results), std::get<1>(results)};
  };
  const auto [last, stacked] = recurrence(initial, sequences, step, length);
  return {last, stacked};
}

}  // namespace

void bindRecurrence(nb::module_& m) {
  m.def("recurrence", &recurrenceByTuples, "initial"_a, "sequences"_a, "body"_a,
        "length"_a = nb::none(),
        "Steps along the first axis of the sequences. `body(states, inputs)` gives the next states "
        "and the step's outputs. The result is the last states and the stacked outputs.");
}

}  // namespace fusewright::python
