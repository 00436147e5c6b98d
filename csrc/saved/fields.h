// The name under which each field is stored. `visit` reads it or writes it.
#pragma once

#include "saved/format.h"

namespace fusewright::saved {

// clang-format off
#define FW_RECORD(Type, ...) void forEachField(Type& record, auto&& visit) { __VA_ARGS__ }
#define FW_FIELD(name) visit(#name, record.name);

FW_RECORD(Condition, FW_FIELD(slack) FW_FIELD(is_equality))
FW_RECORD(Assumption, FW_FIELD(condition) FW_FIELD(answer) FW_FIELD(purpose))
FW_RECORD(Signature::Input, FW_FIELD(name) FW_FIELD(dtype) FW_FIELD(is_tensor) FW_FIELD(sizes)
          FW_FIELD(strides) FW_FIELD(symbol))
FW_RECORD(Signature::Output, FW_FIELD(name) FW_FIELD(dtype) FW_FIELD(sizes) FW_FIELD(strides)
          FW_FIELD(updates))
FW_RECORD(Signature::Requirement, FW_FIELD(left) FW_FIELD(right) FW_FIELD(is_equality)
          FW_FIELD(what))
FW_RECORD(Signature, FW_FIELD(inputs) FW_FIELD(outputs) FW_FIELD(requirements) FW_FIELD(divisions)
          FW_FIELD(overwritten) FW_FIELD(scattered))
FW_RECORD(kir::Buffer, FW_FIELD(name) FW_FIELD(dtype) FW_FIELD(elements) FW_FIELD(input)
          FW_FIELD(output) FW_FIELD(is_settled))
FW_RECORD(kir::TensorMap, FW_FIELD(buffer) FW_FIELD(width) FW_FIELD(height) FW_FIELD(row_stride)
          FW_FIELD(box_width) FW_FIELD(box_height) FW_FIELD(swizzle))
FW_RECORD(kir::IndexUses, FW_FIELD(extents) FW_FIELD(exprs))
FW_RECORD(CudaParameter, FW_FIELD(kind) FW_FIELD(id) FW_FIELD(dtype) FW_FIELD(symbol))
FW_RECORD(LibraryArgument::View, FW_FIELD(tensor) FW_FIELD(sizes) FW_FIELD(strides)
          FW_FIELD(offset))
FW_RECORD(LibraryArgument::Handle, FW_FIELD(tensor))
FW_RECORD(LibraryArgument, FW_FIELD(value) FW_FIELD(is_optional))
FW_RECORD(LibraryCall, FW_FIELD(name) FW_FIELD(overload) FW_FIELD(arguments) FW_FIELD(returns))
FW_RECORD(SymbolicValue, FW_FIELD(dtype) FW_FIELD(sizes) FW_FIELD(strides) FW_FIELD(misalignment)
          FW_FIELD(is_flat) FW_FIELD(number))
FW_RECORD(RangePlan::Step, FW_FIELD(inputs) FW_FIELD(results) FW_FIELD(call) FW_FIELD(offsets))
FW_RECORD(KernelRecord, FW_FIELD(name) FW_FIELD(entry) FW_FIELD(binary) FW_FIELD(is_ptx)
          FW_FIELD(signature) FW_FIELD(assumptions) FW_FIELD(buffers) FW_FIELD(tensor_maps)
          FW_FIELD(parameters) FW_FIELD(launch) FW_FIELD(shared_bytes) FW_FIELD(is_cooperative)
          FW_FIELD(starts_early) FW_FIELD(faults) FW_FIELD(int32_indices) FW_FIELD(memory_plan))
FW_RECORD(StepRecord, FW_FIELD(name) FW_FIELD(kernel) FW_FIELD(overlaps_previous) FW_FIELD(id)
          FW_FIELD(overwrites) FW_FIELD(inputs) FW_FIELD(outputs) FW_FIELD(begins) FW_FIELD(wholes)
          FW_FIELD(values))
FW_RECORD(SlotRecord, FW_FIELD(name) FW_FIELD(value) FW_FIELD(is_overwritten) FW_FIELD(offset))
FW_RECORD(PlanRecord, FW_FIELD(guards) FW_FIELD(definitions) FW_FIELD(values) FW_FIELD(slots)
          FW_FIELD(steps) FW_FIELD(outputs) FW_FIELD(explanation) FW_FIELD(memory_plan))
FW_RECORD(TargetRecord, FW_FIELD(name) FW_FIELD(architecture) FW_FIELD(sm_count)
          FW_FIELD(bytes_per_microsecond) FW_FIELD(kernels) FW_FIELD(plans))
FW_RECORD(ProgramRecord, FW_FIELD(signature) FW_FIELD(shapes_plans) FW_FIELD(weights)
          FW_FIELD(returned) FW_FIELD(needs) FW_FIELD(compiler) FW_FIELD(targets))

#undef FW_FIELD
#undef FW_RECORD
// clang-format on

// An enum's cases and a variant's alternatives, each in their order.
using Names = std::vector<std::string_view>;

inline Names namesOf(DataType /*type*/) {
  Names names;
  for (const TypeTraits& traits : kTypeTraits) names.emplace_back(traits.name);
  return names;
}
inline Names namesOf(CudaParameter::Kind /*kind*/) {
  return {"buffer", "scalar", "symbol", "grid_barrier", "tensor_map", "fault"};
}
inline Names namesOf(LibraryReturn /*use*/) {
  return {"unused_number", "unused_tensor", "tensor", "handle"};
}
inline Names namesOf(Expr::Kind /*kind*/) {
  return {"constant", "symbol", "floor_div", "mod", "min", "max", "product", "sum"};
}
inline Names namesOf(Expr::Role /*role*/) { return {"size", "integer", "index"}; }

using LibraryValue = decltype(LibraryArgument::value);
inline Names namesOf(const LibraryValue& /*value*/) {
  return {"none", "bool", "integer", "real", "text", "dtype", "view", "handle", "list"};
}

}  // namespace fusewright::saved
