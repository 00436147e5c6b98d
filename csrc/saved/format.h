// What a saved program's file holds; see docs/saving.md. Every later release must read it, so a
// change to these fields, or to those of the types that they use, needs a new version.
#pragma once

#include <array>
#include <string_view>

#include "codegen/cuda.h"
#include "kernel_ir/launch.h"
#include "plan/range_plan.h"

namespace fusewright::saved {

inline constexpr uint32_t kFormatVersion = 1;

// All that a launch needs of a kernel.
struct KernelRecord {
  std::string name;
  std::string entry;
  size_t binary = 0;
  bool is_ptx = false;
  Signature signature;
  std::vector<Assumption> assumptions;
  std::vector<kir::Buffer> buffers;  // the global ones
  std::vector<kir::TensorMap> tensor_maps;
  std::vector<CudaParameter> parameters;
  std::array<Expr, 6> launch;
  Expr shared_bytes;
  bool is_cooperative = false;
  bool starts_early = false;
  std::vector<std::string> faults;
  std::optional<kir::IndexUses> int32_indices;  // unless they cannot overflow
  std::string memory_plan;
};

struct StepRecord {
  std::string name;
  std::optional<size_t> kernel;  // else it is an external step
  bool overlaps_previous = false;
  size_t id = 0;
  std::optional<size_t> overwrites;
  std::vector<std::optional<size_t>> inputs;  // slots; a number has none
  std::vector<size_t> outputs;
  std::vector<size_t> begins;
  std::vector<std::optional<size_t>> wholes;
  RangePlan::Step values;
};

struct SlotRecord {
  std::string name;
  std::optional<size_t> value;
  bool is_overwritten = false;
  std::optional<int64_t> offset;  // in the arena, at the sizes that it was planned for
};

struct PlanRecord {
  std::vector<Assumption> guards;
  std::vector<std::pair<Expr, Expr>> definitions;
  std::vector<SymbolicValue> values;
  std::vector<SlotRecord> slots;
  std::vector<StepRecord> steps;
  std::vector<std::pair<size_t, size_t>> outputs;  // a slot and its value
  std::string explanation;
  std::string memory_plan;
};

struct TargetRecord {
  std::string name;
  int64_t architecture = 0;
  int64_t sm_count = 0;
  double bytes_per_microsecond = 0;
  std::vector<KernelRecord> kernels;
  std::vector<PlanRecord> plans;
};

struct ProgramRecord {
  Signature signature;
  std::vector<bool> shapes_plans;    // by input, as Planner::dependsOnValueOf
  std::vector<std::string> weights;  // the names of the last inputs
  std::vector<size_t> returned;      // among the signature's outputs
  std::vector<std::string> needs;    // the steps that only a handler can do
  std::string compiler;
  std::vector<TargetRecord> targets;
  std::vector<std::string> binaries;
};

std::string encode(const ProgramRecord& program);
// Throws an Error for anything but a whole file in which each number refers to something.
ProgramRecord decode(std::string_view bytes);

// In consistency.cpp.
void checkReferences(const ProgramRecord& program);

}  // namespace fusewright::saved
