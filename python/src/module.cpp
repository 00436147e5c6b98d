#include "module.h"

NB_MODULE(_core, m) {
  using namespace fusewright;
  using namespace fusewright::python;

  // PyTorch's caches hold executors until after the interpreter has gone.
  nb::set_leak_warnings(false);

  // Later ones are tried first.
  const nb::exception<Error> error(m, "Error", PyExc_RuntimeError);
  const nb::exception<ScheduleError> schedule_error(m, "ScheduleError", error);
  const nb::exception<ResourceError> resource_error(m, "ResourceError", error);
  const nb::exception<SimulatorError> simulator_error(m, "SimulatorError", error);
  const nb::exception<InternalError> internal_error(m, "InternalError", PyExc_Exception);

  bindOptions(m);
  bindScalars(m);
  bindTensorView(m);
  bindFusion(m);
  bindPointwise(m);
  bindOperations(m);
  bindScansAndSorts(m);
  bindExternal(m);
  bindComposites(m);
  bindProducts(m);
  bindTiles(m);
  bindRecurrence(m);
  bindPlans(m);
  bindExecutors(m);
  bindSavedPrograms(m);
}
