// The steps that run a fusion for some arguments. A closed value, with no pointer into the fusion.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "device_lower/arena_plan.h"
#include "device_lower/lower.h"

namespace fusewright {

// Made for particular sizes, strides and alignments. Values live in numbered slots: the fusion's
// inputs come first, in order.
struct ExecutionPlan {
  struct View {
    Shape sizes;
    Shape strides;
  };
  // A slot's value. With a view, it is a tensor of that layout at the same address, within the same
  // span: a kernel sees memory in the shape of its own loops.
  struct Slot {
    size_t index;
    std::optional<View> view = std::nullopt;
  };
  // Or a number that follows from the arguments' sizes.
  using Source = std::variant<Slot, int64_t>;

  // Work for the caller, who gives back tensors laid out as `results`, aligned to 16 bytes: a call
  // of a library, or else a callback.
  struct External {
    size_t id;
    std::string name;
    std::vector<Tensor> results;  // without data
    std::optional<BoundLibraryCall> call = std::nullopt;
    // The input that it changes in place, which is then its first result.
    std::optional<size_t> overwrites = std::nullopt;

    // The caller gives back the results from this one on. The plan provides those before.
    size_t firstReturned() const {
      return call ? results.size() - countReturnedResults(call->returns) : overwrites ? 1 : 0;
    }
  };
  // A tensor that kernels fill a part at a time, and the place of one part in it.
  struct Whole {
    size_t slot;
    Tensor layout;  // without data
  };
  struct Part {
    size_t whole;
    int64_t offset = 0;  // in elements
  };
  // A recurrence that runs step by step; it is defined below.
  struct Loop;
  // For reports, at the sizes that the plan was first made for.
  struct Account {
    std::vector<size_t> tensors = {};  // the ids of those of the fusion that the step computes
    int64_t bytes = 0;                 // that it must read and write
    std::optional<double> microseconds = std::nullopt;  // as the cost function expects
  };
  struct Step {
    // The same object for as long as the Planner finds it right, across steps and across plans.
    std::shared_ptr<const kir::Kernel> kernel;
    std::string scheduler;
    std::vector<Source> inputs;    // one for each input of the kernel's signature
    std::vector<size_t> outputs;   // likewise, the slots to fill
    std::vector<size_t> released;  // slots, of arguments too, that nothing reads after this step
    std::optional<External> external;             // in the place of a kernel
    std::shared_ptr<const Loop> loop;             // likewise
    std::vector<Whole> begins = {};               // those of which it writes the first part
    std::vector<std::optional<Part>> parts = {};  // by output, unless none is one
    // Its kernel starts while that of the step before ends.
    bool overlaps_previous = false;
    Account account = {};

    const Part* partOf(size_t output) const {
      return output < parts.size() && parts[output] ? &*parts[output] : nullptr;
    }
    // The layouts of the outputs, for a step that has no kernel.
    const std::vector<Tensor>& results() const;
  };

  size_t slot_count = 0;
  std::vector<Step> steps;
  std::vector<Slot> outputs;  // one for each output of the fusion
  // Each kernel, each cut with its reason, and where each intermediate lives.
  std::string explanation;
  ArenaPlan arena;
  std::vector<std::optional<int64_t>> offsets;  // in the arena, by slot; empty if there is none
  // What its division into kernels relies on. Each kernel has assumptions of its own besides.
  std::vector<Assumption> guards = {};
};

// Its operands are the stacked results, and then the step's inputs. Its outputs are the stacked
// results, and then the last states.
struct ExecutionPlan::Loop {
  // A view of an operand, which starts `offset + step * stride` elements on; or a number as it is.
  struct Window {
    size_t operand;
    View view;
    int64_t offset = 0;
    int64_t stride = 0;
  };
  struct Body {
    ExecutionPlan plan;
    Arguments example;  // laid out as the real ones will be, without data
  };

  int64_t length = 0;
  size_t stacks = 0;
  std::vector<Tensor> results;  // without data
  std::vector<Window> initial;
  std::vector<Window> windows;
  std::optional<Body> start;  // from `initial` to the first states, if there are any
  // From the states and `windows` to the next states. They take turns, since the alignment of a
  // window may differ from step to step.
  std::vector<Body> bodies;
};

inline const std::vector<Tensor>& ExecutionPlan::Step::results() const {
  return external ? external->results : loop->results;
}

}  // namespace fusewright
