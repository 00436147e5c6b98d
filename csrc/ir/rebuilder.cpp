#include "ir/rebuilder.h"

namespace fusewright {

TensorView* Rebuilder::tensor(DataType dtype) { return tensor(dtype, {}); }

TensorView* Rebuilder::tensor(DataType dtype, TensorFields fields) {
  const size_t id = fusion_.tensors_.size();
  TensorView& made =
      *fusion_.tensors_.emplace_back(std::make_unique<TensorView>(&fusion_, nullptr, id, dtype));
  made.label_ = std::move(fields.label);
  made.memory_ = fields.memory;
  made.memory_note_ = std::move(fields.memory_note);
  made.padding_ = fields.padding;
  made.stages_ = fields.stages;
  made.swizzle_ = fields.swizzle;
  made.is_trimmed_ = fields.is_trimmed;
  made.promote_reuse_ = fields.promote_reuse;
  made.skips_idle_steps_ = fields.skips_idle_steps;
  made.prefetch_distance_ = fields.prefetch_distance;
  made.role_ = fields.role;
  made.role_registers_ = fields.role_registers;
  return &made;
}

Domain Rebuilder::domain(const DomainFields& fields) const {
  Domain made;
  made.fusion_ = &fusion_;
  made.partial_ = fields.is_partial;
  for (const Axis& axis : fields.axes) {
    made.addAxis(axis.extent, axis.type)->parallelize(axis.parallel_type);
    made.axes_.back()->thread_multiple_ = axis.thread_multiple;
  }
  const auto at = [&](size_t position) { return made.axes_.at(position).get(); };
  for (const size_t position : fields.root) made.root_.push_back(at(position));
  for (const size_t position : fields.logical) made.logical_.push_back(at(position));
  for (const size_t position : fields.loop) made.loop_.push_back(at(position));
  for (const size_t position : fields.allocation) made.allocation_.push_back(at(position));
  for (const auto& [kind, whole, outer, inner, factor, offset] : fields.transforms) {
    made.transforms_.push_back({kind, at(whole), at(outer), at(inner), factor, offset});
  }
  return made;
}

void Rebuilder::define(Operation operation) {
  Operation& added =
      *fusion_.operations_.emplace_back(std::make_unique<Operation>(std::move(operation)));
  for (TensorView* output : added.outputs) output->definition_ = &added;
}

void Rebuilder::declare(const TensorView* input, Signature::Input declaration) {
  fusion_.declared_[input->id()] = std::move(declaration);
}

void Rebuilder::setStrides(const TensorView* tensor, std::vector<Expr> strides) {
  fusion_.layouts_[tensor->id()] = std::move(strides);
}

void Rebuilder::addOutput(Fusion::Output output) { fusion_.outputs_.push_back(std::move(output)); }

}  // namespace fusewright
