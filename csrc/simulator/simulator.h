// Runs a lowered kernel on the CPU and checks every access. It uses none of the planner's analyses.
#pragma once

#include <vector>

#include "base/error.h"
#include "kernel_ir/kernel.h"

namespace fusewright {

// The kernel did something whose result a GPU does not define.
class SimulatorError : public Error {
 public:
  enum class Kind : uint8_t {
    Race,
    UnwrittenRead,
    ClobberedRead,  // the bytes were last written on behalf of another buffer
    OutOfBounds,
    Misaligned,
    EarlyAccess,  // to the target of a copy in flight, or to a block that may not be running

    Divergence,  // a barrier or shuffle that not all of its threads reach
    Deadlock,
    UnwrittenOutput,
  };

  SimulatorError(Kind kind, const std::string& report) : Error(report), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// Takes host tensors, and gives one for each of the signature's outputs. Limits are
// kernel.target's.
std::vector<Tensor> simulate(const kir::Kernel& kernel, const Arguments& arguments);

}  // namespace fusewright
