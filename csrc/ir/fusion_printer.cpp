#include "ir/fusion_printer.h"

#include <algorithm>

namespace fusewright {

std::string FusionPrinter::print(const TensorView& tensor) {
  const auto& [fusion, definition, id, dtype, label, memory, memory_note, padding, stages, swizzle,
               is_trimmed, promote_reuse, skips_idle_steps, prefetch_distance, role,
               role_registers] = tensor;
  const auto& [run, gap] = padding;
  cpp::Fields fields;
  fields.addIf(!label.empty(), "label", cpp::quoted(label))
      .addIf(memory != MemoryType::Local, "memory", cpp::code(memory))
      .addIf(!memory_note.empty(), "memory_note", cpp::quoted(memory_note))
      .addIf(run != 1 || gap != 0, "padding", cpp::braces(Shape{run, gap}))
      .addIf(stages != 0, "stages", str(stages))
      .addIf(swizzle != 0, "swizzle", str(swizzle))
      .addIf(is_trimmed, "is_trimmed", "true")
      .addIf(promote_reuse, "promote_reuse", "true")
      .addIf(skips_idle_steps, "skips_idle_steps", "true")
      .addIf(prefetch_distance.has_value(), "prefetch_distance", str(prefetch_distance.value_or(0)))
      .addIf(role != 0, "role", str(role))
      .addIf(role_registers != 0, "role_registers", str(role_registers));
  return str("r.tensor(", cpp::code(dtype), fields.empty() ? "" : ", " + fields.text(), ")");
}

std::string FusionPrinter::print(const Domain& domain) {
  const auto& [fusion, axes, root, logical, loop, transforms, is_partial, allocation] = domain;
  const auto position = [&](const IterDomain* axis) {
    return str(std::ranges::find(domain.axes_, axis, &std::unique_ptr<IterDomain>::get) -
               domain.axes_.begin());
  };
  const auto print_axis = [&](const std::unique_ptr<IterDomain>& axis) {
    return cpp::Fields()
        .add("extent", expr_(axis->extent()))
        .addIf(axis->type() != IterType::Iteration, "type", cpp::code(axis->type()))
        .addIf(axis->getParallelType() != ParallelType::Serial, "parallel_type",
               cpp::code(axis->getParallelType()))
        .addIf(axis->threadMultiple() != 1, "thread_multiple", str(axis->threadMultiple()))
        .text();
  };
  const auto print_transform = [&](const Transform& transform) {
    const auto& [kind, whole, outer, inner, factor, offset] = transform;
    return cpp::braces(std::vector{cpp::code(kind), position(whole), position(outer),
                                   position(inner), expr_(factor), expr_(offset)});
  };
  cpp::Fields fields;
  fields.addIf(!axes.empty(), "axes", cpp::braces(axes, print_axis))
      .addIf(!root.empty(), "root", cpp::braces(root, position))
      .addIf(!logical.empty(), "logical", cpp::braces(logical, position))
      .addIf(!loop.empty(), "loop", cpp::braces(loop, position))
      .addIf(!transforms.empty(), "transforms", cpp::braces(transforms, print_transform))
      .addIf(is_partial, "is_partial", "true")
      .addIf(!allocation.empty(), "allocation", cpp::braces(allocation, position));
  return str("r.domain(", fields.text(), ")");
}

std::string FusionPrinter::print(const Operand& operand) {
  const auto& [tensor, map, scalar] = operand;
  const auto& [coordinates, valid] = map;
  const auto print_condition = [&](const Condition& condition) {
    const auto& [slack, is_equality] = condition;
    return str("Condition{", expr_(slack), ", ", cpp::code(is_equality), "}");
  };
  cpp::Fields map_fields;
  map_fields.addIf(!coordinates.empty(), "coordinates", expr_(coordinates))
      .addIf(!valid.empty(), "valid", cpp::braces(valid, print_condition));
  return cpp::Fields()
      .addIf(tensor != nullptr, "tensor", tensor != nullptr ? tensor->name() : "")
      .addIf(!map_fields.empty(), "map", map_fields.text())
      .addIf(tensor == nullptr, "scalar", expr_(scalar))
      .text();
}

std::string FusionPrinter::print(const LibraryArgument& argument) {
  const auto print_value = [&]<class T>(const T& value) -> std::string {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return "{}";
    } else if constexpr (std::is_same_v<T, Expr>) {
      return str("Expr(", expr_(value), ")");
    } else if constexpr (std::is_same_v<T, std::string>) {
      return str("std::string(", cpp::quoted(value), ")");
    } else if constexpr (std::is_same_v<T, LibraryArgument::View>) {
      const auto& [tensor, sizes, strides, offset] = value;
      return "LibraryArgument::View" +
             cpp::braces(std::vector{str(tensor), expr_(sizes), expr_(strides), expr_(offset)});
    } else if constexpr (std::is_same_v<T, LibraryArgument::Handle>) {
      return str("LibraryArgument::Handle{", value.tensor, "}");
    } else if constexpr (std::is_same_v<T, LibraryArgument::List>) {
      return "LibraryArgument::List" + cpp::braces(value, [&](const auto& x) { return print(x); });
    } else {
      return cpp::code(value);
    }
  };
  const auto& [value, is_optional] = argument;
  return str("LibraryArgument{", std::visit(print_value, value), ", ", cpp::code(is_optional), "}");
}

std::string FusionPrinter::print(const LibraryCall& call) {
  const auto& [name, overload, arguments, returns] = call;
  return str("std::make_shared<LibraryCall>(LibraryCall{", cpp::quoted(name), ", ",
             cpp::quoted(overload), ", ",
             cpp::braces(arguments, [&](const LibraryArgument& each) { return print(each); }), ", ",
             cpp::braces(returns, [](LibraryReturn each) { return cpp::code(each); }), "})");
}

std::string FusionPrinter::print(const Operation& operation) {
  const auto& [kind, name, operands, outputs, opcode, operand_type, combiner, gather_extent,
               external_id, steps, approximate, domain, inline_position, folded, role, library_call,
               overwrites, compute_with, is_grouped, combines, along, merge, leading] = operation;
  const Operation usual;
  const bool is_pointwise = kind == Operation::Kind::Pointwise;
  return cpp::Fields()
      .add("kind", cpp::code(kind))
      .add("name", cpp::quoted(name))
      .addIf(!operands.empty(), "operands",
             cpp::braces(operands, [&](const Operand& each) { return print(each); }))
      .add("outputs", cpp::braces(outputs, [](const TensorView* each) { return each->name(); }))
      .addIf(is_pointwise || opcode != usual.opcode, "opcode", cpp::code(opcode))
      .addIf(operand_type != usual.operand_type, "operand_type", cpp::code(operand_type))
      .addIf(kind == Operation::Kind::Reduce || combiner != usual.combiner, "combiner",
             cpp::code(combiner))
      .addIf(gather_extent != 0, "gather_extent", expr_(gather_extent))
      .addIf(external_id.has_value(), "external_id", str(external_id.value_or(0), "U"))
      .addIf(steps.has_value(), "steps",
             steps ? "Steps" + expr_(std::vector{steps->index, steps->length}) : "")
      .addIf(approximate.has_value(), "approximate", cpp::code(approximate.value_or(false)))
      .add("domain", print(domain))
      .addIf(inline_position != 0, "inline_position", str(inline_position))
      .addIf(folded, "folded", "true")
      .addIf(role != usual.role, "role", cpp::code(role))
      .addIf(library_call != nullptr, "library_call", library_call ? print(*library_call) : "")
      .addIf(overwrites.has_value(), "overwrites", str(overwrites.value_or(0), "U"))
      .addIf(compute_with != 0, "compute_with", str(compute_with))
      .addIf(is_grouped, "is_grouped", "true")
      .addIf(combines, "combines", "true")
      .addIf(along != 0, "along", str(along))
      .addIf(merge != nullptr, "merge",
             merge ? str("std::make_shared<Merge>(", cpp::code(*merge), ")") : "")
      .addIf(leading != 0, "leading", str(leading))
      .text(",\n            ");
}

std::string FusionPrinter::print(const Signature::Input& declaration) {
  const auto& [name, dtype, is_tensor, sizes, strides, symbol] = declaration;
  return cpp::Fields()
      .add("dtype", cpp::code(dtype))
      .add("sizes", expr_(sizes))
      .add("strides", expr_(strides))
      .addIf(symbol.has_value(), "symbol", expr_(symbol.value_or(0)))
      .text();
}

std::string FusionPrinter::statements(const Fusion& fusion) {
  // The requirements give the equal extents back, and only a new scalar would need the count.
  // A reproducer has no library to take offers from.
  const auto& [operations, tensors, inputs, outputs, cuts, cluster, layouts, offers, declared,
               requirements, equal_extents, scalar_count, compute_at_mode, launch] = fusion;
  std::string text;
  const auto write = [&](const auto&... parts) { text += str("  ", parts..., ";\n"); };
  write("Rebuilder r(fusion)");
  for (const auto& tensor : tensors) write("TensorView* ", tensor->name(), " = ", print(*tensor));
  for (const auto& operation : operations) write("r.define(", print(*operation), ")");
  for (const auto& tensor : tensors) {
    if (const auto found = declared.find(tensor->id()); found != declared.end()) {
      write("r.declare(", tensor->name(), ", ", print(found->second), ")");
    }
    if (const auto found = layouts.find(tensor->id()); found != layouts.end()) {
      write("r.setStrides(", tensor->name(), ", ", expr_(found->second), ")");
    }
  }
  for (const auto& [left, right, is_equality, what] : requirements) {
    const std::string sides = join(std::vector{expr_(left), expr_(right)});
    write(is_equality ? "fusion.requireEqual(" : "fusion.requireAtMost(", sides, ", ",
          cpp::quoted(what), ")");
  }
  for (const Fusion::Input& input : inputs) {
    const auto* tensor = std::get_if<TensorView*>(&input);
    write("fusion.addInput(",
          tensor != nullptr ? (*tensor)->name() : expr_(std::get<Scalar>(input)), ")");
  }
  for (const auto& [tensor, strides, updates] : outputs) {
    cpp::Fields fields;
    fields.add("tensor", tensor->name())
        .addIf(!strides.empty(), "strides", expr_(strides))
        .addIf(updates != nullptr, "updates", updates != nullptr ? updates->name() : "");
    write("r.addOutput(", fields.text(), ")");
  }
  for (const size_t id : cuts) write("fusion.cutAfter(", fusion.tensor(id)->name(), ")");
  if (cluster) write("fusion.setCluster(", cpp::code(*cluster), ")");
  if (launch != LaunchParams()) {
    const auto extent = [&](ParallelType type) {
      return str(fusion.launch_[type].value_or(LaunchParams::kUnset));
    };
    write("fusion.setLaunchParams({", join(kLaunchTypes, ", ", extent), "})");
  }
  return text;
}

}  // namespace fusewright
