#include "scheduler/stage/bound_fusion.h"

#include <algorithm>

#include "base/text.h"
#include "machine/target.h"
#include "ops/bounded_mean.h"
#include "ops/define.h"

namespace fusewright {

BoundFusion::BoundFusion(const Fusion& fusion, const Signature& signature, Bindings bindings)
    : fusion_(fusion), precision_(fusion), bindings_(std::move(bindings)), assumptions_(bindings_) {
  std::vector<std::pair<const TensorView*, const Signature::Input*>> inputs;
  std::unordered_map<Expr, bool> leads;
  const std::vector<Operation*> operations = fusion.operations();
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const auto* const* tensor = std::get_if<TensorView*>(&fusion.inputs()[i]);
    if (tensor == nullptr) continue;
    inputs.emplace_back(*tensor, &signature.inputs[i]);
    for (int64_t axis = 0; axis < (*tensor)->rank(); ++axis) {
      bool& always_leads = leads.emplace((*tensor)->size(axis), true).first->second;
      always_leads &= axis == 0;
    }
  }
  for (const Operation* operation : operations) {
    if (operation->kind != Operation::Kind::Move) continue;
    bool is_first = true;
    for (const Expr& size : operation->outputs[0]->sizes()) {
      if (const auto found = leads.find(size); found != leads.end()) found->second &= is_first;
      is_first &= size == 1;
    }
  }
  // A batch of one runs well enough in the general kernel. Further in, an axis of one element would
  // still be scheduled outermost, and so split a contiguous run.
  for (const auto& [size, always_leads] : leads) {
    if (!always_leads && size.kind() == Expr::Kind::Symbol &&
        holds(equalTo(size, 1), "drop an axis"))
      known_.emplace(size, 1);
  }
  // A gather's index may be smaller than its source, but seldom is.
  for (const Signature::Requirement& requirement : signature.requirements) {
    const Expr part = specialize(requirement.left);
    const Expr whole = specialize(requirement.right);
    const auto isSize = [](const Expr& each) {
      return each.kind() == Expr::Kind::Symbol && each.plainlyNonNegative();
    };
    if (part == whole || !isSize(part) || !isSize(whole) ||
        !holds(equalTo(part, whole), "take two axes as one"))
      continue;
    for (auto& [symbol, value] : known_) value = substitute(value, {{part, whole}});
    known_.emplace(part, whole);
  }
  for (const Operation* operation : operations) {
    if (operation->kind != Operation::Kind::Move) continue;
    for (const IterDomain* axis : operation->domain.root()) noteEvenDivisions(axis->extent());
  }
  for (const auto& [tensor, input] : inputs) {
    std::vector<Expr>& strides = strides_[tensor] = input->strides;
    const std::vector<Expr>& sizes = sizesOf(tensor);
    for (Expr& stride : strides) stride = specialize(stride);
    // From the innermost in memory outwards, name each stride by the one that it packs around.
    std::vector<size_t> order;
    for (size_t axis = strides.size(); axis-- > 0;) order.push_back(axis);
    std::ranges::stable_sort(order, {}, [&](size_t axis) { return hint(strides[axis]); });
    Expr packed = 1;
    for (const size_t axis : order) {
      if (holds(equalTo(strides[axis], packed), "take an axis as packed")) {
        strides[axis] = packed;
      } else if (holds(equalTo(strides[axis], 0), "take an axis as expanded")) {
        strides[axis] = 0;
        continue;
      }
      packed = strides[axis] * sizes[axis];
    }
    misalignments_[tensor] = fix(input->symbol.value_or(0), "rely on an alignment");
  }
  for (const auto& [id, layout] : fusion.layouts()) {
    std::vector<Expr>& strides = strides_[fusion.tensor(id)] = layout;
    for (Expr& stride : strides) stride = specialize(stride);
  }
  for (const Operation* operation : operations) {
    const TensorView* result = operation->outputs[0];
    if (const TensorView* old = overwrittenBy(result)) {
      strides_[result] = stridesOf(old);
      misalignments_[result] = misalignmentOf(old);
    }
  }
  for (size_t i = 0; i < fusion.outputs().size(); ++i) {
    const Fusion::Output& output = fusion.outputs()[i];
    std::vector<Expr> strides = signature.outputs[i].strides;
    for (Expr& stride : strides) stride = specialize(stride);
    strides_[output.tensor] = output.updates != nullptr ? strides_.at(output.updates) : strides;
    if (output.updates != nullptr)
      misalignments_[output.tensor] = misalignments_.at(output.updates);
  }
  for (const Operation* operation : operations) {
    if (operation->role == Operation::Role::InParts) placeParts(*operation);
  }
}

void BoundFusion::placeParts(const Operation& cat) {
  constexpr size_t kMostSymbolsInStride = 8;
  const TensorView* whole = cat.outputs[0];
  const std::vector<Expr> strides = stridesOf(whole);
  // A kernel takes such a stride as one number, rather than every size that it is the sum of.
  std::vector<Expr> named = strides;
  for (Expr& stride : named) {
    if (symbolsOf(stride).size() <= kMostSymbolsInStride) continue;
    const Expr name =
        Expr::symbol(str(whole->name(), "_step", &stride - named.data()), Expr::Role::Size);
    bindings_[name] = hint(quotients_[name] = substitute(stride, quotients_));
    stride = name;
  }
  for (const Operand& part : cat.operands) {
    Expr offset = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis)
      offset = offset + specialize(coordinate(axis) - part.map.coordinates[axis]) * named[axis];
    parts_[part.tensor] = {whole, offset};
    strides_[part.tensor] = named;
    const int bytes = sizeOf(whole->dtype());
    misalignments_[part.tensor] =
        holds(multipleOf(offset * bytes, kMaxVectorBytes), "store a part in vectors") ? 0 : bytes;
  }
}

const BoundFusion::Part* BoundFusion::partOf(const TensorView* tensor) const {
  const auto found = parts_.find(tensor);
  return found == parts_.end() ? nullptr : &found->second;
}

void BoundFusion::noteEvenDivisions(const Expr& extent) {
  for (const Expr& operand : extent.operands()) noteEvenDivisions(operand);
  if (extent.kind() != Expr::Kind::FloorDiv) return;
  const Expr& whole = extent.operands()[0];
  const int64_t parts = extent.operands()[1].asConstant().value_or(0);
  if (whole.kind() != Expr::Kind::Symbol || !whole.plainlyNonNegative() || parts == 0 ||
      known_.contains(whole) || !holds(multipleOf(whole, parts), "divide an axis evenly"))
    return;
  const Expr part = Expr::symbol(whole.name() + "_part", Expr::Role::Size);
  bindings_[part] = hint(quotients_[part] = substitute(extent, quotients_));
  for (auto& [symbol, value] : known_) value = substitute(value, {{whole, part * parts}});
  known_.emplace(whole, part * parts);
}

bool BoundFusion::holds(const Condition& condition, const char* purpose) const {
  return assumptions_.ask({substitute(condition.slack, quotients_), condition.is_equality},
                          purpose);
}

int64_t BoundFusion::fix(const Expr& specialized, const char* purpose) const {
  holds(equalTo(specialized, hint(specialized)), purpose);
  return hint(specialized);
}

const TensorView* BoundFusion::addIntermediate(const std::vector<Expr>& sizes, DataType dtype,
                                               const char* label) const {
  return defineMove(&intermediates_, label, sizes, {{}}, dtype)->setLabel(label);
}

Expr BoundFusion::specialize(const Expr& expr) const {
  return substitute(fusion_.resolve(expr), known_);
}

const std::vector<Expr>& BoundFusion::sizesOf(const TensorView* tensor) const {
  const auto [entry, is_new] = sizes_.try_emplace(tensor);
  if (is_new) {
    for (const Expr& size : tensor->sizes()) entry->second.push_back(specialize(size));
  }
  return entry->second;
}

std::vector<Expr> BoundFusion::stridesOf(const TensorView* tensor) const {
  const auto found = strides_.find(tensor);
  return found != strides_.end() ? found->second : rowMajorStrides(sizesOf(tensor));
}

int64_t BoundFusion::elementsOf(const TensorView* tensor) const {
  return hint(productOf(sizesOf(tensor)));
}

bool BoundFusion::isNeedlessBound(const Operation& operation) const {
  if (!isBoundOfMean(operation)) return false;
  Expr length = 1;
  for (const IterDomain* axis : operation.domain.root()) {
    if (axis->isReduction()) length = length * specialize(axis->extent());
  }
  return holds(atMost(length, longestExactRow(operation)), "leave a mean unclamped");
}

int64_t BoundFusion::misalignmentOf(const TensorView* tensor) const {
  const auto found = misalignments_.find(tensor);
  return found == misalignments_.end() ? 0 : found->second;
}

}  // namespace fusewright
