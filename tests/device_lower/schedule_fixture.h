// A fixture for kernels that are scheduled, or written, by hand.
#pragma once

#include <fusewright.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "codegen/kernel_builder.h"

namespace fusewright::test {

using enum ParallelType;
using ::testing::HasSubstr;

inline const LowerOptions kStack = {.shared_allocator = SharedAllocator::Stack};
inline const LowerOptions kPacked = {.shared_allocator = SharedAllocator::Packed};

class ScheduleTest : public ::testing::Test {
 protected:
  // These add an input, and an argument for it.
  TensorView* input(const Shape& sizes, DataType dtype = DataType::Float);
  TensorView* symbolicInput(const Shape& sizes, DataType dtype = DataType::Float);
  Scalar integerInput(int64_t value);
  TensorView* output(TensorView* tensor);

  // Lowers into `kernel`, and validates it on the current device. The simulator runs it in any
  // case, since a race seldom shows in a GPU's values.
  MemoryPlan run(const LowerOptions& options = {});
  // The same for `kernel` as it is, on other arguments.
  MemoryPlan rerun(const Arguments& others);
  // The message of the ScheduleError that compiling gives.
  std::string refusal();
  // How many of the kernel's barriers can each be removed without a report from the simulator.
  int needlessBarriers() const;

  // Runs the passes on hand-built IR, into `kernel`. They choose the offsets anew.
  MemoryPlan lowerBuilt(const KernelBuilder& builder, const LowerOptions& options = {});
  // The values of the last output, on which the simulator and the current device must agree.
  std::vector<double> runBuilt(const Arguments& inputs) const;

  Fusion fusion;
  FusionGuard guard{&fusion};
  Arguments arguments;
  kir::Kernel kernel;
};

TensorView* shared(TensorView* tensor, const std::string& label);
// Binds the leading loop axes.
TensorView* bindAxes(TensorView* tensor, const std::vector<ParallelType>& types);
// The last axis backwards, as part of the consumer's index.
TensorView* reversed(TensorView* tensor);

// Whether two shared buffers have a byte in common.
bool shareBytes(const MemoryPlan& plan, std::string_view a, std::string_view b);
// After the last read of `earlier` and before the first write of `later`.
int barriersBetween(const MemoryPlan& plan, std::string_view earlier, std::string_view later);
// Whether a barrier or a shuffle lies in a branch on a thread index.
bool synchronizesInBranch(const kir::Kernel& kernel);
// The most elements that one access to the buffer moves.
int widestAccess(const kir::Kernel& kernel, const TensorView* tensor);

// A string that holds each of the parts.
::testing::Matcher<const std::string&> mentions(const std::vector<std::string>& parts);
// The message of the ScheduleError that `action` throws.
std::string refusalOf(const std::function<void()>& action);

}  // namespace fusewright::test
