// The axes of an operation, and the splits and merges that turn them into loops.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/parallel_type.h"
#include "symbolic/expr.h"

namespace fusewright {

class Fusion;

enum class IterType : uint8_t {
  Iteration,
  Reduction,
  Broadcast,  // of extent 1, and stretched to match other operands
};

class IterDomain {
 public:
  IterDomain(const Fusion* fusion, Expr extent, IterType type)
      : fusion_(fusion), extent_(std::move(extent)), type_(type) {}

  Expr extent() const;
  IterType type() const { return type_; }
  bool isReduction() const { return type_ == IterType::Reduction; }
  bool isBroadcast() const { return type_ == IterType::Broadcast; }
  ParallelType getParallelType() const { return parallel_type_; }
  void parallelize(ParallelType type) { parallel_type_ = type; }
  // For an axis bound to TIDx: rounds blockDim.x up to whole warps, or to a multiple of `threads`.
  void padToMultipleOfWarp(std::optional<int64_t> threads = std::nullopt);
  int64_t threadMultiple() const { return thread_multiple_; }

 private:
  friend class Domain;
  friend class FusionKeyWriter;
  friend class Rebuilder;

  const Fusion* fusion_;
  Expr extent_;
  IterType type_;
  ParallelType parallel_type_ = ParallelType::Serial;
  int64_t thread_multiple_ = 1;
};

std::string toString(const IterDomain& axis);

// Relates three axes by whole = outer * extent(inner) + inner.
struct Transform {
  enum class Kind : uint8_t {
    InnerSplit,  // `inner` has `factor` elements
    OuterSplit,  // `outer` has `factor` elements
    Merge,
  };

  Kind kind;
  IterDomain* whole;
  IterDomain* outer;
  IterDomain* inner;
  Expr factor;
  // Of an inner split: `whole` starts this many places into the first run of `inner`, so that
  // whole + offset takes its place in the formula. It may use the coordinates of other root axes.
  Expr offset;

  bool isSplit() const { return kind != Kind::Merge; }
  // The extent of a split's other part, with room for any offset.
  Expr rest(const Expr& whole_extent, const Expr& by) const {
    return ceilDiv(offset == 0 ? whole_extent : whole_extent + by - 1, by);
  }
  bool consumes(const IterDomain* axis) const {
    return isSplit() ? axis == whole : axis == outer || axis == inner;
  }
};

using Axes = std::vector<IterDomain*>;

// A forest of transforms with three cuts through it:
//
//   root     the operation's iteration space, in which access maps are written
//   logical  the axes of the result: the root less its reduced axes, except after rFactor
//            and in a scatter
//   loop     the loops that compute it, outermost first
class Domain {
 public:
  Domain() = default;
  Domain(const Fusion* fusion, const std::vector<Expr>& extents,
         const std::vector<IterType>& types);

  const Axes& root() const { return root_; }
  const Axes& logical() const { return logical_; }
  const Axes& loop() const { return loop_; }
  // The order in which an on-chip buffer holds its axes, if one was chosen: a fourth cut.
  const Axes& allocation() const { return allocation_; }
  const std::vector<Transform>& transforms() const { return transforms_; }
  // Whether rFactor left some of the root's reduction for a consumer to finish.
  bool isPartial() const { return partial_; }

  bool isLoopAxis(const IterDomain* axis) const;
  // The transform that takes `axis` further towards the loops; null for a loop axis.
  const Transform* consumerOf(const IterDomain* axis) const;
  // `axes` and all that they were made from.
  Axes ancestry(Axes axes) const;
  // The loop axes that are made from `axis`, outer parts first.
  Axes loopAxesOf(IterDomain* axis) const;

  // These take loop axes, and put the result in the place of `whole` and of `outer`.
  Transform split(IterDomain* whole, const Expr& factor, bool inner_split, const Expr& offset = 0);
  Transform merge(IterDomain* outer, IterDomain* inner);
  void setLoop(Axes loop) { loop_ = std::move(loop); }
  void setAllocation(Axes allocation) { allocation_ = std::move(allocation); }
  // Adds a broadcast loop axis that the tensor lacks, so that it can follow a consumer's merge.
  IterDomain* addPlaceholder();
  // Undoes every transform, but for a partial reduction's on its reduced axes. An allocation order
  // goes too, if it names axes that they made.
  void reset();
  // Makes the reduced loop axes in `kept` axes of the result.
  void keepPartials(const Axes& kept);
  // Gives the result axes of its own, which no loop runs over.
  void setResultSizes(const std::vector<Expr>& sizes);

  // A deep copy, whose axes belong to `fusion`.
  Domain clone(const Fusion* fusion) const;

 private:
  friend class FusionKeyWriter;
  friend class FusionPrinter;
  friend class Rebuilder;

  IterDomain* addAxis(Expr extent, IterType type);

  const Fusion* fusion_ = nullptr;
  std::vector<std::unique_ptr<IterDomain>> axes_;
  Axes root_;
  Axes logical_;
  Axes loop_;
  std::vector<Transform> transforms_;
  bool partial_ = false;
  Axes allocation_;
};

}  // namespace fusewright
