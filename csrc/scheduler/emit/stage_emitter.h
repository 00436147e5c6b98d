// Writes one stage into a kernel's fusion, scheduled with the public primitives.
//
// Loads, reductions, row values and what is kept get buffers. The rest is folded, and so computed
// anew in each pass over a row that needs it.
#pragma once

#include <map>

#include "scheduler/emit/kernel_writer.h"
#include "scheduler/stage/properties.h"

namespace fusewright {

// Where a node waits for its later readers. A tile is a load that goes to shared memory in an order
// of its own, to be read there in others.
enum class NodeStorage : uint8_t { None, Registers, Shared, Tile };
std::vector<NodeStorage> storedIn(NodeStorage storage, const std::vector<bool>& nodes);

// A tensor has the rows' axes and, if it is per element, the reduced ones.
struct Role {
  bool per_element = false;
  bool moves_vectors = false;                        // a load or a store
  bool is_hoisted = false;                           // a weight, which has the reduced axes alone
  std::optional<Stage::NodeId> tile = std::nullopt;  // the load that it brings to shared memory
  std::optional<size_t> walk = std::nullopt;         // see StageSchedule::walks

  ParallelType laneType() const {
    return moves_vectors ? ParallelType::TryVectorize : ParallelType::Unroll;
  }
};

// All that the emitter knows of a strategy.
struct StageSchedule {
  enum class SerialLoop : uint8_t { None, AlongRow, OverRows };

  std::function<void(TensorView*, const Role&)> transform;  // the splits and bindings
  SerialLoop serial_loop = SerialLoop::None;
  int outer_loops = 0;              // serial ones around that loop
  bool loads_in_each_pass = false;  // rather than holding what an earlier pass loaded or computed
  bool hoists_weights = false;      // ahead of the loop over the rows
  std::vector<NodeStorage> storage = {};  // by node; it may be empty
  int64_t slots = 0;                      // above 0, what is in shared memory is a circular buffer
  // By store, if it has loops of its own, with all that it is computed from but the rows' values.
  // It is the number of the first store with the same loops.
  std::vector<size_t> walks = {};
  std::vector<bool> is_asynchronous = {};  // by node: a tile that needs no registers on its way
  std::function<void(TensorView*, const Stage::Node&)> after_load = {};
  std::function<TensorView*(Stage::NodeId)> take = {};    // gives the value of a Linked node
  std::unordered_map<Stage::NodeId, Operand> given = {};  // nodes that the strategy has written
};

class StageEmitter {
 public:
  using NodeId = Stage::NodeId;

  // Keeps references.
  StageEmitter(KernelWriter& writer, const Stage& stage, const StageLayout& layout);

  // In the layout's order.
  const std::vector<Expr>& extents() const { return extents_; }
  Expr rename(const Expr& expr) { return writer_.rename(expr, coordinates_); }
  Guard rename(Guard guard);
  // Where each row of the layout's anchor starts, if it has one.
  std::optional<Expr> rowStart();

  // Adds an output for each store, in order.
  void emit(StageSchedule schedule);
  // After `emit`: a reduction across the rows, not yet scheduled.
  TensorView* reduceAcrossRows(NodeId id) { return define(id, 0); }

 private:
  static constexpr int kAsIndex = -1;  // in the place of a pass: wanted folded, as a gather's index
  static constexpr int kFirstWalk = 1 << 16;  // likewise, for the stores' walks

  static Role roleIn(int pass, bool per_element, bool moves_vectors = false);
  std::vector<Expr> sizesOf(bool per_element) const;
  std::vector<Expr> sizesOf(const Stage::Store& store);
  std::vector<Expr> stridesOf(const Stage::Store& store, bool renamed);
  const Stage::Store* storeOver(const TensorView* input) const;
  TensorView* inputFor(const TensorView* source);
  TensorView* move(const char* name, bool per_element, std::vector<Operand> operands,
                   DataType dtype);
  TensorView* scheduleLoad(TensorView* tensor, const Stage::Node& node, int pass) const;
  TensorView* emitStore(const Stage::Store& store);
  TensorView* scatter(const Stage::Store& store, const Stage::Scatter& at, TensorView* values);
  Operand operandFor(NodeId id, int pass);
  TensorView* keptInShared(NodeId id);
  TensorView* tileOf(NodeId id);
  TensorView* rowValueIn(int walk, NodeId id);
  Operand hoisted(NodeId id);
  TensorView* place(NodeId id, TensorView* tensor, int pass);
  TensorView* define(NodeId id, int pass);
  TensorView* defineLoad(const Stage::Node& node, int pass);

  KernelWriter& writer_;
  const Stage& stage_;
  const StageLayout& layout_;
  Substitution coordinates_;
  std::vector<Expr> extents_;
  StageSchedule schedule_;
  std::vector<int> first_pass_;
  std::vector<bool> feeds_elements_;
  std::map<std::pair<NodeId, int>, TensorView*> tensors_;  // by node and pass
  std::unordered_map<NodeId, TensorView*> shared_;
};

// Shares the loops up to the first of this kind with the consumers, or to that after `skipped`.
TensorView* inlineInSerialLoop(TensorView* tensor, int skipped = 0);
TensorView* inlineInUnrolledLoop(TensorView* tensor, bool best_effort = false);

}  // namespace fusewright
