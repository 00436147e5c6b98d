// Splitting and ordering a tensor's loops by the axes themselves, rather than by their positions.
#pragma once

#include <algorithm>
#include <optional>

#include "ir/fusion.h"

namespace fusewright {

// Merges `count` axes from `first` on; with none, there is no axis.
inline IterDomain* mergeRun(TensorView* tensor, size_t first, size_t count) {
  if (count == 0) return nullptr;
  for (size_t i = 1; i < count; ++i) tensor->merge(static_cast<int64_t>(first));
  return tensor->axis(static_cast<int64_t>(first));
}

// Collects loop axes with their bindings, to be put in order at the end.
class Loops {
 public:
  explicit Loops(TensorView* tensor) : tensor_(tensor) {}

  // Splits `factor` elements off the inside of `axis`, which becomes the rest.
  IterDomain* peel(IterDomain*& axis, const Expr& factor,
                   const std::optional<Expr>& start = std::nullopt) {
    if (axis == nullptr || factor == 1) return nullptr;
    const int64_t position = positionOf(axis);
    start ? tensor_->splitAligned(position, factor.offset(), *start)
          : tensor_->split(position, factor);
    axis = tensor_->axis(position);
    return tensor_->axis(position + 1);
  }

  // Gives a loop of one step around `axis`.
  IterDomain* wrap(IterDomain*& axis) {
    if (axis == nullptr) return nullptr;
    const int64_t position = positionOf(axis);
    axis = tensor_->split(position, 1, /*inner_split=*/false)->axis(position + 1);
    return tensor_->axis(position);
  }

  IterDomain* merge(IterDomain* outer, IterDomain* inner) {
    if (outer == nullptr || inner == nullptr) return outer == nullptr ? inner : outer;
    const int64_t position = positionOf(outer) - (positionOf(inner) < positionOf(outer) ? 1 : 0);
    tensor_->merge(positionOf(outer), positionOf(inner));
    return tensor_->axis(position);
  }

  using Bound = std::vector<std::pair<IterDomain*, ParallelType>>;
  void arrange(const Bound& loops) {
    std::unordered_map<int64_t, int64_t> old_to_new;
    for (const auto& [axis, type] : loops) {
      if (axis == nullptr) continue;
      old_to_new.emplace(positionOf(axis), old_to_new.size());
      axis->parallelize(type);
    }
    tensor_->reorder(old_to_new);
  }

 private:
  int64_t positionOf(const IterDomain* axis) const {
    const Axes& loop = tensor_->domain().loop();
    return std::ranges::find(loop, axis) - loop.begin();
  }

  TensorView* tensor_;
};

}  // namespace fusewright
