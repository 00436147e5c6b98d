// The parts of the Python module, one for each file, in the order that they are bound.
#pragma once

#include "casters.h"

namespace fusewright::python {

void bindOptions(nb::module_& m);
void bindScalars(nb::module_& m);
void bindTensorView(nb::module_& m);
void bindFusion(nb::module_& m);
void bindPointwise(nb::module_& m);
void bindOperations(nb::module_& m);
void bindScansAndSorts(nb::module_& m);
void bindExternal(nb::module_& m);
void bindComposites(nb::module_& m);
void bindProducts(nb::module_& m);
void bindTiles(nb::module_& m);
void bindRecurrence(nb::module_& m);
void bindPlans(nb::module_& m);
void bindExecutors(nb::module_& m);
void bindSavedPrograms(nb::module_& m);

}  // namespace fusewright::python
