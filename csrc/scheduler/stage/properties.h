// What every strategy wants to know of a stage, for the sizes at hand.
#pragma once

#include "machine/machine.h"
#include "scheduler/stage/traffic.h"

namespace fusewright {

// The order of a stage's loops, and its vectors.
struct StageLayout {
  // The stage's axes, outermost first: those of the rows, then the reduced ones.
  std::vector<size_t> order;
  size_t row_rank = 0;
  bool along_rows = false;  // vectors run along the reduced axes
  int64_t vector = 1;
  // Where rows start anywhere within a vector: the load or the store that vectors align to.
  std::optional<MemoryStream> anchor = std::nullopt;
  std::vector<bool> is_uniform = {};  // by node: a load that is the same in every lane of a vector

  std::vector<size_t> rowAxes() const {
    return {order.begin(), order.begin() + static_cast<ptrdiff_t>(row_rank)};
  }
  std::vector<size_t> reducedAxes() const {
    return {order.begin() + static_cast<ptrdiff_t>(row_rank), order.end()};
  }
  std::vector<size_t> vectorAxes() const { return along_rows ? reducedAxes() : rowAxes(); }
};

// Whether `stream` moves along `axes`, outermost first, in aligned and packed runs of `width`.
bool packs(const MemoryStream& stream, const Shape& extents, const std::vector<size_t>& axes,
           int64_t width);

// Those of a graph's main stage.
struct StageProperties {
  StageProperties(const BoundFusion& bound, SharedGraph kernel, const Target& target);

  // The stream that decides the order of the loops. Pointwise kernels follow their stores, since a
  // scattered load costs less than a scattered store.
  const MemoryStream& dominant() const;
  // Sets the widest vector, of at most `most` elements, that suits most of the bytes along it.
  void chooseVector(int64_t most, StageLayout& chosen) const;
  // Enough vectors for about `bytes` of loads in flight in each thread.
  int64_t unrollFor(int64_t bytes, int64_t vector) const;
  int64_t vectorsInRow(const StageLayout& chosen) const;
  // Equal for stages that take the same time.
  Shape fingerprint() const;
  // Whether it moves a good part of the bytes, as a weight or a row's result does not.
  bool isLarge(const MemoryStream& stream) const;
  // For one element of each of the nodes.
  int64_t bytesOf(const std::vector<bool>& nodes, int at_least = 1) const;

  const BoundFusion& bound;
  SharedGraph graph;
  const Stage& stage;
  const Target& target;
  Budgets budgets = machineOf(target).budgets;
  Shape extents;
  std::vector<MemoryStream> streams;
  int64_t rows = 1;
  int64_t width = 1;
  int64_t instructions = 1;          // for one element
  std::vector<size_t> memory_order;  // the axes as the dominant stream has them, outermost first
  // An axis along which neighbouring blocks go, so that the L2 cache serves the loads that lag.
  std::optional<size_t> interleaved;
  StageLayout layout;  // that follows the dominant stream
};

}  // namespace fusewright
