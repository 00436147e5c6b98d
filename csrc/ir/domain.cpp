#include "ir/domain.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "ir/fusion.h"
#include "machine/target.h"

namespace fusewright {

Expr IterDomain::extent() const { return fusion_->resolve(extent_); }

void IterDomain::padToMultipleOfWarp(std::optional<int64_t> threads) {
  const int64_t multiple = threads.value_or(kWarpSize);
  if (parallel_type_ != ParallelType::TIDx)
    throw ScheduleError(
        str("the axis (", *this, ") cannot be padded to warps; bind it to TIDx first"));
  if (multiple < 1 || multiple % kWarpSize != 0)
    throw ScheduleError(str("the axis (", *this, ") cannot be padded to ", multiple,
                            " threads; use a multiple of ", kWarpSize));
  thread_multiple_ = multiple;
}

std::string toString(const IterDomain& axis) {
  const ParallelType type = axis.getParallelType();
  return str(axis.isReduction()   ? "r:"
             : axis.isBroadcast() ? "b:"
                                  : "",
             axis.extent(), type == ParallelType::Serial ? "" : str(" ", type),
             axis.threadMultiple() > 1 ? str(" padded to ", axis.threadMultiple()) : "");
}

Domain::Domain(const Fusion* fusion, const std::vector<Expr>& extents,
               const std::vector<IterType>& types)
    : fusion_(fusion) {
  FW_CHECK(extents.size() <= kMaxRank, "a tensor may have at most ", kMaxRank,
           " axes, but this one has ", extents.size());
  for (size_t i = 0; i < extents.size(); ++i) {
    IterType type = types.empty() ? IterType::Iteration : types[i];
    if (type == IterType::Iteration && fusion->resolve(extents[i]) == 1) type = IterType::Broadcast;
    root_.push_back(addAxis(extents[i], type));
    if (type != IterType::Reduction) logical_.push_back(root_.back());
  }
  loop_ = root_;
}

IterDomain* Domain::addAxis(Expr extent, IterType type) {
  return axes_.emplace_back(std::make_unique<IterDomain>(fusion_, std::move(extent), type)).get();
}

bool Domain::isLoopAxis(const IterDomain* axis) const {
  return std::ranges::count(loop_, axis) > 0;
}

const Transform* Domain::consumerOf(const IterDomain* axis) const {
  const auto found =
      std::ranges::find_if(transforms_, [&](const Transform& each) { return each.consumes(axis); });
  return found == transforms_.end() ? nullptr : &*found;
}

Axes Domain::ancestry(Axes axes) const {
  const auto has = [&](IterDomain* axis) { return std::ranges::count(axes, axis) > 0; };
  for (const Transform& transform : std::views::reverse(transforms_)) {
    if (transform.isSplit()) {
      if (has(transform.outer) || has(transform.inner)) axes.push_back(transform.whole);
    } else if (has(transform.whole)) {
      axes.insert(axes.end(), {transform.outer, transform.inner});
    }
  }
  return axes;
}

Axes Domain::loopAxesOf(IterDomain* axis) const {
  const Transform* next = consumerOf(axis);
  if (next == nullptr) return {axis};
  if (!next->isSplit()) return loopAxesOf(next->whole);
  Axes axes = loopAxesOf(next->outer);
  for (IterDomain* inner : loopAxesOf(next->inner)) {
    std::erase(axes, inner);
    axes.push_back(inner);
  }
  return axes;
}

Transform Domain::split(IterDomain* whole, const Expr& factor, bool inner_split,
                        const Expr& offset) {
  const Expr rest = Transform{.offset = offset}.rest(whole->extent(), factor);
  IterDomain* outer = addAxis(inner_split ? rest : factor, whole->type());
  IterDomain* inner = addAxis(inner_split ? factor : rest, whole->type());
  const auto place = std::ranges::find(loop_, whole);
  *place = inner;
  loop_.insert(place, outer);
  return transforms_.emplace_back(
      Transform{inner_split ? Transform::Kind::InnerSplit : Transform::Kind::OuterSplit, whole,
                outer, inner, factor, offset});
}

Transform Domain::merge(IterDomain* outer, IterDomain* inner) {
  FW_ASSERT(outer->isReduction() == inner->isReduction());
  IterDomain* whole = addAxis(outer->extent() * inner->extent(),
                              outer->isBroadcast() ? inner->type() : outer->type());
  *std::ranges::find(loop_, outer) = whole;
  std::erase(loop_, inner);
  return transforms_.emplace_back(Transform{Transform::Kind::Merge, whole, outer, inner});
}

IterDomain* Domain::addPlaceholder() { return loop_.emplace_back(addAxis(1, IterType::Broadcast)); }

void Domain::reset() {
  const auto isLogical = [&](IterDomain* axis) { return std::ranges::count(logical_, axis) > 0; };
  if (!std::ranges::all_of(allocation_, isLogical)) allocation_.clear();
  std::erase_if(transforms_, [&](const Transform& transform) {
    return !partial_ || !(transform.isSplit() ? transform.whole : transform.outer)->isReduction();
  });
  if (!partial_) {
    loop_ = root_;
    return;
  }
  std::erase_if(loop_, [](const IterDomain* axis) { return !axis->isReduction(); });
  loop_.insert(loop_.begin(), logical_.begin(), logical_.end());
}

void Domain::keepPartials(const Axes& kept) {
  FW_CHECK(logical_.size() + kept.size() <= kMaxRank, "rFactor would give a tensor more than ",
           kMaxRank, " axes");
  for (IterDomain* axis : kept) {
    axis->type_ = IterType::Iteration;
    logical_.push_back(axis);
  }
  partial_ = true;
}

void Domain::setResultSizes(const std::vector<Expr>& sizes) {
  logical_.clear();
  for (const Expr& size : sizes) {
    const bool is_one = fusion_->resolve(size) == 1;
    logical_.push_back(addAxis(size, is_one ? IterType::Broadcast : IterType::Iteration));
  }
}

Domain Domain::clone(const Fusion* fusion) const {
  Domain copy;
  copy.fusion_ = fusion;
  copy.partial_ = partial_;
  std::unordered_map<const IterDomain*, IterDomain*> twin;
  for (const auto& axis : axes_) {
    twin[axis.get()] = copy.addAxis(axis->extent_, axis->type_);
    twin[axis.get()]->parallelize(axis->parallel_type_);
    twin[axis.get()]->thread_multiple_ = axis->thread_multiple_;
  }
  const auto twins = [&](Axes axes) {
    for (IterDomain*& axis : axes) axis = twin.at(axis);
    return axes;
  };
  copy.root_ = twins(root_);
  copy.logical_ = twins(logical_);
  copy.loop_ = twins(loop_);
  copy.allocation_ = twins(allocation_);
  for (const auto& [kind, whole, outer, inner, factor, offset] : transforms_) {
    copy.transforms_.push_back(
        {kind, twin.at(whole), twin.at(outer), twin.at(inner), factor, offset});
  }
  return copy;
}

}  // namespace fusewright
