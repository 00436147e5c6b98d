#include "ir/allocation.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "ir/fusion.h"

namespace fusewright {
namespace {

bool holdsElements(const IterDomain* axis) { return axis->type() == IterType::Iteration; }

// Whether each element has one place among `axes`, so that they lead to the loops as a whole.
bool isCut(const Domain& domain, Axes axes) {
  const auto take = [&](IterDomain* axis) {
    const auto found = std::ranges::find(axes, axis);
    if (found == axes.end()) return false;
    axes.erase(found);
    return true;
  };
  for (const Transform& transform : domain.transforms()) {
    if (transform.isSplit()) {
      if (take(transform.whole)) axes.insert(axes.end(), {transform.outer, transform.inner});
      continue;
    }
    const bool has_outer = take(transform.outer);
    const bool has_inner = take(transform.inner);
    if (has_outer != has_inner && holdsElements(has_outer ? transform.inner : transform.outer))
      return false;
    if (has_outer || has_inner) axes.push_back(transform.whole);
  }
  return std::ranges::all_of(domain.loop() | std::views::filter(holdsElements), take) &&
         std::ranges::none_of(axes, holdsElements);
}

struct StoredAxis {
  IterDomain* axis;
  bool is_contiguous;
};

// Undoes merges, and splits whose parts are neighbours, back to the logical axes.
std::vector<StoredAxis> inLogicalAxes(const TensorView* tensor, std::vector<StoredAxis> order) {
  const Axes& logical = tensor->domain().logical();
  const auto isLogical = [&](IterDomain* axis) { return std::ranges::count(logical, axis) > 0; };
  for (const Transform& transform : std::views::reverse(tensor->domain().transforms())) {
    IterDomain* made = transform.isSplit() ? transform.outer : transform.whole;
    const auto at = std::ranges::find(order, made, &StoredAxis::axis);
    if (at == order.end() || isLogical(made)) continue;
    if (!transform.isSplit()) {
      at->axis = transform.inner;
      order.insert(at, {transform.outer, true});
    } else if (at + 1 != order.end() && at[1].axis == transform.inner && at->is_contiguous) {
      order.erase(at)->axis = transform.whole;
    }
  }
  std::erase_if(order, [](const StoredAxis& each) { return !holdsElements(each.axis); });
  if (std::ranges::all_of(order, isLogical, &StoredAxis::axis)) return order;
  throw ScheduleError(
      str(describe(tensor), " is in global memory, where each axis has one stride; keep the parts ",
          "of each split together and in order, or give the tensor that shape with reshape"));
}

std::vector<Expr> stridesOf(const TensorView* tensor, const std::vector<StoredAxis>& order) {
  const Axes& logical = tensor->domain().logical();
  std::vector<Expr> strides(logical.size(), 1);
  Expr packed = 1;
  for (const std::vector<StoredAxis> axes = inLogicalAxes(tensor, order);
       const auto& [axis, is_contiguous] : std::views::reverse(axes)) {
    const size_t place = std::ranges::find(logical, axis) - logical.begin();
    strides[place] = is_contiguous || !tensor->isFusionInput()
                         ? packed
                         : Expr::symbol(str(tensor->name(), "_stride", place), Expr::Role::Size);
    packed = strides[place] * axis->extent();
  }
  return strides;
}

}  // namespace

std::vector<Expr> allocationStrides(const TensorView* tensor, const Axes& axes) {
  std::vector<StoredAxis> order;
  for (IterDomain* axis : axes) order.push_back({axis, true});
  return stridesOf(tensor, order);
}

TensorView* TensorView::setAllocationDomain(const Axes& axes, bool is_contiguous) {
  return setAllocationDomain(axes, std::vector<std::optional<bool>>(axes.size(), is_contiguous));
}

TensorView* TensorView::setAllocationDomain(const Axes& axes,
                                            const std::vector<std::optional<bool>>& contiguity) {
  const auto refuseIf = [&](bool wrong, const char* why) {
    if (wrong) throw ScheduleError(str(describe(this), ": ", why));
  };
  const Axes own = domain().ancestry(domain().loop());
  refuseIf(contiguity.size() != axes.size(), "give one contiguity for each allocation axis");
  refuseIf(
      std::ranges::any_of(axes, [&](auto* axis) { return std::ranges::count(own, axis) == 0; }) ||
          !isCut(domain(), axes),
      "an allocation domain must cover each of its axes once; give an order of "
      "getLogicalDomain() or of getLoopDomain()");
  const auto output = std::ranges::find(fusion_->outputs_, this, &Fusion::Output::tensor);
  const bool is_output = output != fusion_->outputs_.end();
  refuseIf((isGiven() && !isFusionInput()) || (is_output && output->updates != nullptr),
           "it lies in another tensor's memory; set the allocation domain of that one");
  refuseIf(
      definition_->kind == Operation::Kind::State || definition_->kind == Operation::Kind::Carry,
      "a state and its last value share a buffer, which follows their loops; reorder those");
  if (is_output) {
    output->strides = allocationStrides(this, axes);
  } else if (isFusionInput()) {
    std::vector<StoredAxis> order;
    for (size_t i = 0; i < axes.size(); ++i)
      order.push_back({axes[i], contiguity[i].value_or(true)});
    const std::vector<Expr>& strides = fusion_->declared_.at(id_).strides = stridesOf(this, order);
    for (Fusion::Output& each : fusion_->outputs_) {
      if (each.updates == this) each.strides = strides;
    }
  } else {
    Axes stored = axes;
    std::erase_if(stored, [](const IterDomain* axis) { return !holdsElements(axis); });
    domain().setAllocation(std::move(stored));
  }
  return this;
}

}  // namespace fusewright
