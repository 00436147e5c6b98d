#include "scheduler/emitted_interface.h"

#include "base/text.h"

namespace fusewright {

EmittedInterface::EmittedInterface(const Segment& segment, const Schedule& schedule,
                                   const Updates& updates, EmittedFusion& emitted)
    : segment_(segment),
      schedule_(schedule),
      updates_(updates),
      emitted_(emitted),
      fusion_(*emitted.fusion) {
  for (size_t axis = 0; axis < schedule.order.size(); ++axis)
    renamed_[coordinate(schedule.order[axis])] = coordinate(axis);
  for (const size_t axis : schedule.order) extents_.push_back(rename(segment.extents[axis]));
}

std::optional<Expr> EmittedInterface::rowStart(const Situation& situation) {
  if (!schedule_.anchor) return std::nullopt;
  const TensorView* source = nullptr;
  Expr start;
  if (const std::optional<Segment::NodeId> load = schedule_.anchor->load) {
    Substitution at_row_start;
    for (size_t axis = 0; axis < segment_.reduced.size(); ++axis) {
      if (segment_.reduced[axis]) at_row_start.emplace(coordinate(axis), 0);
    }
    source = segment_.nodes[*load].source;
    start = substitute(segment_.nodes[*load].address, at_row_start);
  } else {
    const Segment::Store& store = segment_.stores[schedule_.anchor->store.value_or(0)];
    if (updates_.contains(store.tensor)) source = updates_.at(store.tensor);
    for (size_t axis = 0; axis < segment_.reduced.size(); ++axis) {
      if (!segment_.reduced[axis]) start = start + coordinate(axis) * store.strides[axis];
    }
  }
  start = rename(start);
  return source == nullptr || situation.misalignmentOf(source) == 0
             ? start
             : start + fusion_.placementOf(inputFor(source)).start;
}

Expr EmittedInterface::addSize(const Expr& value, Expr::Role role) {
  const Expr symbol = Expr::symbol(str("n", emitted_.sources.size()), role);
  fusion_.addInput(Scalar(symbol));
  emitted_.sources.push_back({.scalar = value});
  return symbol;
}

Expr EmittedInterface::rename(const Expr& expr) {
  for (const Expr& symbol : symbolsOf(expr)) {
    if (symbol.varies() || renamed_.contains(symbol)) continue;
    renamed_[symbol] =
        addSize(symbol, symbol.plainlyNonNegative() ? Expr::Role::Size : Expr::Role::Integer);
  }
  if (!in_column_) return substitute(expr, renamed_);
  std::vector<Expr> shifted(schedule_.row_rank, 0);
  for (size_t axis = 0; shifted.size() < extents_.size(); ++axis)
    shifted.push_back(coordinate(axis));
  return substitute(substitute(expr, renamed_), atCoordinates(shifted));
}

Guard EmittedInterface::rename(Guard guard) {
  for (Condition& condition : guard) condition.slack = rename(condition.slack);
  return guard;
}

std::vector<Expr> EmittedInterface::rename(std::vector<Expr> exprs) {
  for (Expr& expr : exprs) expr = rename(expr);
  return exprs;
}

Scalar EmittedInterface::rename(const Scalar& scalar) {
  if (scalar.asExpr() != nullptr) return rename(*scalar.asExpr());
  if (scalar.asParameter() == nullptr) return scalar;
  if (!parameters_.contains(scalar.asParameter()->id)) {
    fusion_.addInput(
        parameters_.emplace(scalar.asParameter()->id, fusion_.defineScalar(scalar.dtype()))
            .first->second);
    emitted_.sources.push_back({.scalar = scalar});
  }
  return parameters_.at(scalar.asParameter()->id);
}

size_t EmittedInterface::rankOf(bool per_element) const {
  return per_element ? extents_.size() : schedule_.row_rank;
}

std::vector<Expr> EmittedInterface::sizesOf(bool per_element) const {
  if (in_column_)
    return {extents_.begin() + static_cast<ptrdiff_t>(schedule_.row_rank), extents_.end()};
  return {extents_.begin(), extents_.begin() + static_cast<ptrdiff_t>(rankOf(per_element))};
}

std::vector<Expr> EmittedInterface::stridesOf(const Segment::Store& store) const {
  std::vector<Expr> strides;
  const size_t end = rankOf(store.per_element || store.per_column);
  for (size_t axis = store.per_column ? schedule_.row_rank : 0; axis < end; ++axis)
    strides.push_back(store.strides[schedule_.order[axis]]);
  return strides;
}

const Segment::Store* EmittedInterface::storeOver(const TensorView* input) const {
  for (const Segment::Store& store : segment_.stores) {
    if (updates_.contains(store.tensor) && updates_.at(store.tensor) == input) return &store;
  }
  return nullptr;
}

TensorView* EmittedInterface::inputFor(const TensorView* source, std::optional<DataType> dtype) {
  if (inputs_.contains(source)) return inputs_.at(source);
  EmittedFusion::Source passed{source};
  TensorView* input = nullptr;
  if (const Segment::Store* store = storeOver(source)) {
    for (size_t axis = 0; axis < rankOf(store->per_element); ++axis)
      passed.sizes.push_back(segment_.extents[schedule_.order[axis]]);
    passed.strides = stridesOf(*store);
    passed.is_flat = false;
    input =
        fusion_.defineInput(sizesOf(store->per_element), source->dtype(), rename(passed.strides));
  } else {
    input = fusion_.defineInput({-1}, dtype.value_or(source->dtype()), /*contiguous=*/true);
  }
  fusion_.addInput(input);
  emitted_.sources.push_back(std::move(passed));
  return inputs_[source] = input;
}

void EmittedInterface::addOutput(const Segment::Store& store, TensorView* output) {
  if (const auto update = updates_.find(store.tensor); update != updates_.end()) {
    fusion_.aliasOutputToInput(output, inputFor(update->second));
  } else {
    fusion_.addOutput(output, rename(stridesOf(store)));
  }
}

}  // namespace fusewright
