// One call of an executor from Python: on PyTorch's device and stream, with its allocator.
#pragma once

#include "torch_tensors.h"

namespace fusewright::python {

class Call {
 public:
  // Any of the handles may be None, and they must outlive the call.
  struct Options {
    nb::handle externals = nb::none();
    bool simulate = false;
    nb::handle progress = nb::none();
    nb::handle device = nb::none();
    Copies copies = Copies::OfNegatedViews;
    nb::handle before_step = nb::none();
  };

  Call(nb::handle arguments, const Options& options);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const Arguments& arguments() const { return arguments_; }
  const RunOptions& options() const { return options_; }

  // Without the GIL, which the hooks take back for as long as they need it.
  template <class Executor>
  nb::list run(Executor& executor) {
    std::vector<Tensor> outputs;
    {
      const nb::gil_scoped_release release;
      outputs = executor.run(arguments_, options_);
    }
    return listOf(outputs);
  }

 private:
  static nb::list listOf(const std::vector<Tensor>& tensors);
  static std::vector<Tensor> runExternal(nb::handle externals, const ExecutionPlan::External& step,
                                         std::vector<Tensor> inputs, int device);

  Arguments arguments_;
  std::optional<TorchDeviceScope> device_scope_;
  RunOptions options_;
};

}  // namespace fusewright::python
