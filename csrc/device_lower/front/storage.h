// Gives each stored tensor its buffer and its layout.
#pragma once

#include <unordered_map>

#include "device_lower/front/loop_table.h"
#include "device_lower/front/stored_axes.h"
#include "kernel_ir/kernel.h"

namespace fusewright {

// Element `sum of position(axis) * stride` of `buffer`. A global tensor lays out its logical axes,
// and a temporary its widened ones too. Any other lays out loop axes, less those that are inlined,
// reduced, or spread over its memory: blocks for shared memory, blocks and threads for registers.
struct Layout {
  kir::BufferId buffer;
  std::vector<std::pair<const IterDomain*, Expr>> strides;
  TensorView::Padding padding;
  // The halves of a buffer that alternates.
  Expr read_at;
  Expr written_at;
  Axes left_out;  // expanded axes, written at position 0 alone

  Expr padded(const Expr& element) const {
    return element + floorDiv(element, padding.run) * padding.gap;
  }
};

class Storage {
 public:
  // Adds the buffers to `kernel`, whose signature and launch are set.
  Storage(const Fusion& fusion, const LoopNests& nests, const LoopTable& loops,
          Assumptions& assumptions, kir::Kernel& kernel);

  const Layout& layoutOf(const TensorView* tensor) const { return layouts_.at(tensor); }
  // Where a reduction, a scan or a sort builds the tensor up: in its own buffer, or in registers.
  const Layout& accumulatorOf(const TensorView* tensor) const;
  // How many of its loops lie around the accumulators.
  size_t accumulatorDepth(const Operation* operation) const { return depths_.at(operation); }
  // Where a reduced loop is among those: the total in global memory that each result is folded
  // into.
  const Layout* runningTotalOf(const TensorView* tensor) const;
  // The launch dimensions that a reduction combines across.
  std::vector<ParallelType> collectiveTypes(const Operation* operation) const;

 private:
  void addInputs(const Fusion& fusion, Assumptions& assumptions);
  void addResult(const Fusion& fusion, const TensorView* tensor);
  void addReduction(const Fusion& fusion, const Operation& operation);
  // Empty if it is not a constant.
  std::optional<int64_t> accumulatorCount(const Operation& operation, size_t depth) const;
  size_t depthOfOneRow(const Operation& operation) const;
  void addScanOrSort(const Fusion& fusion, const Operation& operation);
  bool isUnused(const TensorView* tensor) const;
  void addCarry(const Operation& carry);
  Layout addGlobal(const TensorView* tensor, const std::vector<Expr>& strides, kir::Buffer buffer);
  Layout addOnChip(const TensorView* tensor, kir::Buffer buffer, size_t depth);
  std::vector<LoopNests::Level> storedLevels(const Operation* operation, MemoryType memory,
                                             size_t depth) const;

  const LoopNests& nests_;
  const LoopTable& loops_;
  kir::Kernel& kernel_;
  ExpandedAxes expanded_;
  Substitution known_strides_;
  std::unordered_map<const TensorView*, Layout> layouts_;
  std::unordered_map<const TensorView*, Layout> accumulators_;
  std::unordered_map<const TensorView*, Layout> running_totals_;
  std::unordered_map<const Operation*, size_t> depths_;
};

}  // namespace fusewright
