#include "call.h"

#include <algorithm>

#include "aten_calls.h"

namespace fusewright::python {
namespace {

int deviceOf(const Arguments& arguments, nb::handle device) {
  if (!device.is_none()) return ordinalOf(device);
  const auto first = std::ranges::find_if(arguments, &Argument::isTensor);
  return first == arguments.end() ? Tensor::kHost : first->tensor().device();
}

}  // namespace

Call::Call(nb::handle arguments, const Options& options)
    : arguments_(argumentsFrom(arguments, options.copies)) {
  const int device = deviceOf(arguments_, options.device);
  if (device != Tensor::kHost) {
    options_.stream = device_scope_.emplace(device).currentStream();
    options_.defer_faults = true;
  }
  if (!options.device.is_none()) options_.device = device;
  options_.simulate = options.simulate;
  options_.allocator = [](const Tensor& layout) {
    const nb::gil_scoped_acquire gil;
    return allocateInTorch(layout);
  };
  options_.library = [device](const ExecutionPlan::External& step,
                              const std::vector<Tensor>& tensors) {
    return callAten(step, tensors, device);
  };
  options_.release = [this](size_t argument) { arguments_[argument] = 0; };
  if (!options.externals.is_none()) {
    options_.externals = [externals = options.externals, device](
                             const ExecutionPlan::External& step, std::vector<Tensor> inputs) {
      const nb::gil_scoped_acquire gil;
      return runExternal(externals, step, std::move(inputs), device);
    };
  }
  if (!options.before_step.is_none()) {
    options_.before_step = [before_step = options.before_step](size_t step) {
      const nb::gil_scoped_acquire gil;
      before_step(step);
    };
  }
  if (!options.progress.is_none()) {
    options_.progress = [progress = options.progress](size_t done, size_t total) {
      const nb::gil_scoped_acquire gil;
      progress(done, total);
    };
  }
}

nb::list Call::listOf(const std::vector<Tensor>& tensors) {
  nb::list objects;
  for (const Tensor& tensor : tensors) objects.append(objectOf(tensor));
  return objects;
}

std::vector<Tensor> Call::runExternal(nb::handle externals, const ExecutionPlan::External& step,
                                      std::vector<Tensor> inputs, int device) {
  const nb::object objects = externals(step.id, listOf(inputs));
  inputs.clear();
  if (!PyList_Check(objects.ptr()) && !PyTuple_Check(objects.ptr())) {
    throw nb::type_error(str(step.name, " must give a list or tuple of tensors, but gave a ",
                             nb::inst_name(objects).c_str())
                             .c_str());
  }
  std::vector<Tensor> results;
  results.reserve(step.results.size());
  for (const nb::handle object : objects) {
    const size_t k = step.firstReturned() + results.size();
    Tensor result = tensorFrom(object, "external result", results.size(), Copies::WhereNeeded);
    if (k < step.results.size()) result = inLayout(std::move(result), step.results[k], device);
    results.push_back(std::move(result));
  }
  return results;
}

}  // namespace fusewright::python
