#include "ir/fusion_key.h"

#include <algorithm>
#include <type_traits>

#include "base/error.h"

namespace fusewright {

// Each part is taken apart by a structured binding, so that a new field stops the build until it
// is in the key too. Lists and optional values record their length, so no two fusions write alike.
class FusionKeyWriter {
 public:
  FusionKeyWriter(const Fusion& fusion, FusionKey& key) : fusion_(fusion), key_(key) {}

  void writeFusion() {
    // Expressions are written with the equal extents resolved, and only a new scalar needs the
    // count. Offers and the mode of computeAt do not reach lowering.
    const auto& [operations, tensors, inputs, outputs, cuts, cluster, layouts, offers, declared,
                 requirements, equal_extents, scalar_count, compute_at_mode, launch] = fusion_;
    const std::vector<Operation*> used = fusion_.operations();
    write(used.size());
    for (const Operation* operation : used) {
      write(*operation);
      for (const TensorView* tensor : operation->outputs)
        writeAll(*tensor, entryOf(layouts, tensor), entryOf(declared, tensor));
    }
    writeAll(inputs, outputs, cuts, cluster, requirements);
    for (const ParallelType type : kLaunchTypes) write(launch[type]);
  }

 private:
  template <class T>
  static std::optional<T> entryOf(const std::unordered_map<size_t, T>& by_id,
                                  const TensorView* tensor) {
    const auto found = by_id.find(tensor->id());
    return found == by_id.end() ? std::nullopt : std::optional(found->second);
  }

  template <class... Parts>
  void writeAll(const Parts&... parts) {
    (write(parts), ...);
  }

  // By its bits, which tell 0.0 from -0.0.
  template <class T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void write(T value) {
    key_.bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  void write(const std::string& text) {
    write(text.size());
    key_.bytes_ += text;
  }
  void write(const Expr& expr) { write(key_.exprs_.emplace_back(fusion_.resolve(expr)).hash()); }
  template <class T>
  void write(const std::vector<T>& items) {
    write(items.size());
    for (const T& item : items) write(item);
  }
  template <class T>
  void write(const std::optional<T>& item) {
    write(item.has_value());
    if (item) write(*item);
  }
  template <class... Types>
  void write(const std::variant<Types...>& item) {
    write(item.index());
    std::visit([this](const auto& held) { this->write(held); }, item);
  }

  // A reference to a tensor, which may be null.
  void write(const TensorView* tensor) { write(tensor != nullptr ? tensor->id() + 1 : 0); }

  void write(const TensorView& tensor) {
    const auto& [fusion, definition, id, dtype, label, memory, memory_note, padding, stages,
                 swizzle, is_trimmed, promote_reuse, skips_idle_steps, prefetch_distance, role,
                 role_registers] = tensor;
    const auto& [run, gap] = padding;
    writeAll(id, dtype, label, memory, memory_note, run, gap, stages, swizzle, is_trimmed,
             promote_reuse, skips_idle_steps, prefetch_distance, role, role_registers);
  }

  void write(const Domain& domain) {
    const auto& [fusion, axes, root, logical, loop, transforms, is_partial, allocation] = domain;
    const auto position = [&](const IterDomain* axis) {
      return std::ranges::find(domain.axes_, axis, &std::unique_ptr<IterDomain>::get) -
             domain.axes_.begin();
    };
    writeAll(is_partial, axes.size(), transforms.size());
    for (const std::unique_ptr<IterDomain>& axis : axes) {
      const auto& [owner, extent, type, parallel_type, thread_multiple] = *axis;
      writeAll(extent, type, parallel_type, thread_multiple);
    }
    for (const auto& [kind, whole, outer, inner, factor, offset] : transforms)
      writeAll(kind, position(whole), position(outer), position(inner), factor, offset);
    for (const Axes* list : {&root, &logical, &loop, &allocation}) {
      write(list->size());
      for (const IterDomain* axis : *list) write(position(axis));
    }
  }

  void write(const Scalar& scalar) {
    writeAll(scalar.asNumber() != nullptr, scalar.asExpr() != nullptr);
    if (const Number* number = scalar.asNumber()) return write(*number);
    if (const Expr* expr = scalar.asExpr()) return write(*expr);
    const auto& [id, dtype] = *scalar.asParameter();
    writeAll(id, dtype);
  }

  void write(const Condition& condition) {
    const auto& [slack, is_equality] = condition;
    writeAll(slack, is_equality);
  }

  void write(const Operand& operand) {
    const auto& [tensor, map, scalar] = operand;
    const auto& [coordinates, valid] = map;
    writeAll(tensor, coordinates, valid, scalar);
  }

  void write(const Steps& steps) {
    const auto& [index, length] = steps;
    writeAll(index, length);
  }

  void write(const Operation& operation) {
    const auto& [kind, name, operands, outputs, opcode, operand_type, combiner, gather_extent,
                 external_id, steps, approximate, domain, inline_position, folded, role,
                 library_call, overwrites, compute_with, is_grouped, combines, along, merge,
                 leading] = operation;
    FW_ASSERT(!external_id && !library_call, name, " is not part of a kernel");
    writeAll(kind, name, operands, outputs, opcode, operand_type, combiner, gather_extent, steps,
             approximate, domain, inline_position, folded, role, overwrites, compute_with,
             is_grouped, combines, along, leading);
    if (merge == nullptr) return;
    const auto& [merge_steps, results, identity] = *merge;
    writeAll(merge_steps, results, identity);
  }
  void write(const Merge::Step& step) {
    const auto& [dtype, operands, opcode, constant] = step;
    writeAll(dtype, operands, opcode, constant);
  }

  void write(const Signature::Input& input) {
    const auto& [name, dtype, is_tensor, sizes, strides, symbol] = input;
    writeAll(name, dtype, is_tensor, sizes, strides, symbol);
  }

  void write(const Signature::Requirement& requirement) {
    const auto& [left, right, is_equality, what] = requirement;
    writeAll(left, right, is_equality, what);
  }

  void write(const Fusion::Output& output) {
    const auto& [tensor, strides, updates] = output;
    writeAll(tensor, strides, updates);
  }

  const Fusion& fusion_;
  FusionKey& key_;
};

FusionKey::FusionKey(const Fusion& fusion) { FusionKeyWriter(fusion, *this).writeFusion(); }

}  // namespace fusewright
