#include "scheduler/chain/chain_writer.h"

#include <limits>
#include <map>
#include <numbers>

#include "base/arithmetic.h"
#include "ops/define.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/recurrence_builder.h"
#include "ops/reduction.h"
#include "ops/tile.h"
#include "scheduler/chain/chain_layout.h"
#include "symbolic/slacks.h"

namespace fusewright {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

TensorView* approximately(TensorView* tensor) {
  tensor->definition()->approximate = true;
  return tensor;
}

class ChainWriter {
 public:
  ChainWriter(KernelWriter& writer, const KernelGraph& graph, const ChainTiles& tiles)
      : writer_(writer),
        stage_(graph.stages[0]),
        chain_(*graph.chain),
        tiles_(tiles),
        layout_(tiles),
        batches_(rename(chain_.extents[0]) * chain_.parts),
        // A constant 1 would make an axis that is broadcast, and has no threads.
        rows_(chain_.extents[1] == 1 ? writer.addSize(1) : rename(chain_.extents[1])),
        columns_(rename(chain_.extents[2])),
        row_sizes_{batches_, ceilDiv(rows_, tiles.rows), tiles.rows},
        loop_(&writer.fusion, ceilDiv(columns_, tiles.columns * chain_.parts)),
        first_step_(floorMod(coordinate(0), chain_.parts) * loop_.steps().length),
        step_(first_step_ + loop_.steps().index),
        row_(coordinate(1) * tiles.rows + coordinate(2)),
        column_(step_ * tiles.columns + coordinate(3)),
        readers_(stage_.nodes.size()) {}

  void write() {
    for (const Chain::Scores& scores : chain_.scores) operandTile(scores.resident, true);
    for (const Chain::RowSum& sum : chain_.sums) countReaders(sum.total.term);
    for (const Chain::Product& product : chain_.products) countReaders(product.total.term);
    if (chain_.maximum) countReaders(chain_.maximum->term);
    writeStep();
    carryStates();
    for (size_t i = 0; i < chain_.sums.size(); ++i) {
      TensorView* total = finished(chain_.sums[i].total, sums_[i].last);
      totals_[chain_.sums[i].node] = total;
    }
    for (size_t i = 0; i < chain_.products.size(); ++i)
      storeProduct(chain_.products[i], products_[i].last);
    for (size_t i = chain_.products.size(); i < stage_.stores.size(); ++i)
      storeRows(stage_.stores[i]);
  }

 private:
  using NodeId = Stage::NodeId;
  using Kind = Stage::Node::Kind;
  struct State {
    TensorView* before;
    TensorView* next = nullptr;
    TensorView* last = nullptr;
  };

  Expr rename(const Expr& expr) {
    return writer_.rename(expr, {{coordinate(0), floorDiv(coordinate(0), chain_.parts)}});
  }
  Expr inTile(const Expr& expr) {
    return substitute(rename(expr), {{coordinate(1), row_}, {coordinate(2), column_}});
  }
  Guard inTile(const Guard& guard) {
    return mapSlacks(guard, [&](const Expr& slack) { return inTile(slack); });
  }
  std::vector<Expr> sizesWith(int64_t columns) const {
    std::vector<Expr> sizes = row_sizes_;
    if (columns > 0) sizes.emplace_back(columns);
    return sizes;
  }
  static Guard within(const Expr& position, const Expr& extent, int64_t tile) {
    return floorMod(extent, tile) == 0 ? Guard{} : Guard{lessThan(position, extent)};
  }
  Guard isColumn(const Expr& column) const {
    return within(column, columns_, tiles_.columns * chain_.parts);
  }

  TensorView* move(const char* name, const std::vector<Expr>& sizes, std::vector<Operand> operands,
                   DataType dtype, bool is_in_step) {
    TensorView* tensor = defineMove(&writer_.fusion, name, sizes, std::move(operands), dtype);
    if (is_in_step) tensor->definition()->steps = loop_.steps();
    return tensor;
  }
  TensorView* load(const std::vector<Expr>& sizes, const TensorView* source, const Expr& address,
                   const Guard& valid, bool is_in_step) {
    std::vector<Operand> operands = {{writer_.inputFor({source}), {{address}, valid}}};
    if (!valid.empty()) operands.emplace_back();
    return move("load", sizes, operands, source->dtype(), is_in_step);
  }
  static TensorView* spread(TensorView* rows) { return unsqueeze(rows, -1)->fold(); }

  TensorView* operandTile(const Chain::Matrix& matrix, bool is_resident) {
    for (const auto& [known, resident, tile] : operand_tiles_) {
      if (known == matrix && resident == is_resident) return tile;
    }
    const int64_t height = is_resident ? tiles_.rows : tiles_.columns;
    std::vector<Expr> sizes = {batches_, ceilDiv(matrix.width, kPanelWidth), height, kPanelWidth};
    if (is_resident) sizes.insert(sizes.begin() + 1, row_sizes_[1]);
    const size_t last = sizes.size() - 1;
    const Expr row = (is_resident ? coordinate(1) : step_) * height + coordinate(last - 1);
    const Expr position = coordinate(last - 2) * kPanelWidth + coordinate(last);
    const Expr address =
        substitute(rename(matrix.address), {{coordinate(1), row}, {coordinate(2), position}});
    const Guard valid = both(is_resident ? within(row, rows_, height) : isColumn(row),
                             within(position, matrix.width, kPanelWidth));
    TensorView* tile =
        layout_.asOperand(load(sizes, matrix.source, address, valid, !is_resident), is_resident);
    operand_tiles_.emplace_back(matrix, is_resident, tile);
    return tile;
  }

  void countReaders(NodeId id) {
    if (readers_[id]++ > 0 || stage_.nodes[id].kind == Kind::Reduce) return;
    if (isBelowMaximum(stage_.nodes[id])) return;
    for (const NodeId operand : stage_.nodes[id].operands) countReaders(operand);
  }

  // The rewrite for one pass has left the maximum no other use within a step.
  bool isBelowMaximum(const Stage::Node& node) const {
    return chain_.maximum && isWeight(node) &&
           stage_.nodes[node.operands[0]].operands[1] == chain_.maximum->node;
  }

  // Beside the 1 of the row's maximum, a subnormal weight does not count.
  TensorView* weightOf(TensorView* term, TensorView* shift) const {
    const double scale = chain_.maximum ? chain_.maximum->scale : 1;
    TensorView* weight =
        approximately(exp2(mul(sub(term, shift)->fold(), scale * std::numbers::log2e)->fold()));
    weight->definition()->opcode = Opcode::Exp2Flushed;
    return weight;
  }

  Operand operandFor(NodeId id, bool is_in_step) {
    const Stage::Node& node = stage_.nodes[id];
    if (node.kind == Kind::Reduce) return whole(totals_.at(id));
    const Expr* index = node.scalar.asExpr();
    if (node.kind == Kind::Scalar && !(index != nullptr && node.per_element)) {
      if (index != nullptr) return {.scalar = inTile(*index)};
      return {.scalar = node.scalar.asParameter() != nullptr ? writer_.addScalar(node.scalar)
                                                             : node.scalar};
    }
    if (!values_.contains(id)) {
      TensorView* tensor = define(node, is_in_step);
      // Scores that are used twice stay in registers, and so does what a row's scores share.
      const bool is_kept = node.per_element ? readers_[id] > 1 && follows_scores_[id]
                                            : readers_[id] > 0 && follows_loads_[id];
      values_[id] = is_kept ? layout_.inFragments(tensor) : tensor->fold();
    }
    return whole(values_.at(id));
  }

  // A load in the middle of a step would leave the tensor cores waiting for memory.
  bool isStaged(const Stage::Node& load) const {
    const auto [slope, start] = divideTerms(load.address, coordinate(2));
    const bool is_by_column =
        slope == 1 && !start.contains(coordinate(1)) && !start.contains(coordinate(2));
    return tiles_.on_hopper && is_by_column && load.valid.empty() && sizeOf(load.dtype) == 4 &&
           floorMod(start, kMaxVectorBytes / 4) == 0;
  }

  TensorView* define(const Stage::Node& node, bool is_in_step) {
    const std::vector<Expr> sizes = sizesWith(node.per_element ? tiles_.columns : 0);
    if (isBelowMaximum(node)) return weightOf(candidates_, spread(shift_));
    if (node.kind == Kind::Scalar)
      return move("index", sizes, {{.scalar = inTile(*node.scalar.asExpr())}}, node.dtype, true);
    if (node.kind == Kind::Load && isStaged(node)) {
      const Expr column = step_ * tiles_.columns + coordinate(1);
      TensorView* slot =
          load({batches_, tiles_.columns}, node.source,
               substitute(rename(node.address), {{coordinate(2), column}}), isColumn(column), true);
      return move("spread", sizes, {{layout_.asColumns(slot), {{coordinate(0), coordinate(3)}}}},
                  node.dtype, false);
    }
    if (node.kind == Kind::Load) {
      const auto varies = [&](size_t axis) { return node.address.contains(coordinate(axis)); };
      const Guard valid = both(varies(1) ? within(row_, rows_, tiles_.rows) : Guard{},
                               varies(2) ? isColumn(column_) : Guard{});
      return load(sizes, node.source, inTile(node.address), both(valid, inTile(node.valid)),
                  node.per_element);
    }
    std::vector<Operand> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(operandFor(operand, is_in_step));
    for (size_t i = 0; i < node.guards.size(); ++i) operands[i].map.valid = inTile(node.guards[i]);
    if (node.kind == Kind::Select)
      return move("select", sizes, operands, node.dtype, node.per_element);
    TensorView* tensor = writer_.defineNode(node, std::move(operands), sizes);
    if (isWeight(node)) tensor->definition()->opcode = Opcode::ExpFlushed;
    return tensor;
  }

  bool isWeight(const Stage::Node& node) const {
    const auto applies = [](const Stage::Node& each, Opcode opcode) {
      return each.kind == Kind::Apply && each.operation->opcode == opcode;
    };
    return node.per_element && applies(node, Opcode::Exp) &&
           applies(stage_.nodes[node.operands[0]], Opcode::Sub);
  }

  // In registers, with `fill` past the last column.
  TensorView* termOf(NodeId id, double fill) {
    Operand value = operandFor(id, true);
    value.map.valid = isColumn(column_);
    if (value.map.valid.empty() && value.tensor != nullptr && !value.tensor->definition()->folded &&
        value.tensor->rank() == 4 && value.tensor->dtype() == DataType::Float)
      return value.tensor;
    TensorView*& term = terms_[{id, fill}];
    std::vector<Operand> operands = {value};
    if (!value.map.valid.empty()) operands.push_back({.scalar = fill});
    if (term == nullptr)
      term = layout_.inFragments(
          move("term", sizesWith(tiles_.columns), operands, DataType::Float, true));
    return term;
  }

  State startAt(double value, int64_t columns = 0) {
    TensorView* initial =
        move("full", sizesWith(columns), {{.scalar = value}}, DataType::Float, false);
    return {layout_.inFragments(loop_.state(initial->fold()))};
  }

  // What a total that was right for the old maximum must be multiplied by.
  TensorView* rescaled(TensorView* total, int degree) const {
    for (int i = 0; i < degree; ++i)
      total = mul(total, total->rank() == 4 ? spread(correction_) : correction_)->fold();
    return total;
  }

  void writeStep() {
    for (const Chain::Scores& scores : chain_.scores) {
      values_[scores.node] =
          layout_.inFragments(contract(operandTile(scores.resident, true), {0, 1, 4, 2, 4},
                                       operandTile(scores.streamed, false), {0, 4, 3, 4}, {4}));
    }
    if (chain_.maximum) {
      maximum_ = startAt(kMinusInfinity);
      candidates_ = termOf(chain_.maximum->term, kMinusInfinity);
      TensorView* own = approximately(max(candidates_, {3}));
      maximum_.next =
          layout_.inFragments(approximately(maximum(maximum_.before, layout_.inFragments(own))));
      // While a mask has hidden all of a row, its weights must be 0 rather than NaN.
      shift_ =
          layout_.inFragments(where(eq(maximum_.next, kMinusInfinity)->fold(), 0.0, maximum_.next));
      correction_ = layout_.inFragments(weightOf(maximum_.before, shift_));
    }
    for (const Chain::RowSum& row_sum : chain_.sums) {
      State& state = sums_.emplace_back(startAt(0));
      TensorView* own = layout_.inFragments(sum(termOf(row_sum.total.term, 0), {3}));
      state.next = layout_.inFragments(add(rescaled(state.before, row_sum.total.degree), own));
    }
    std::vector<TensorView*> factors;
    for (const Chain::Product& product : chain_.products) {
      TensorView* term = termOf(product.total.term, 0);
      factors.push_back(layout_.inFragments(castOp(product.streamed.source->dtype(), term),
                                            ParallelType::Vectorize));
    }
    for (const Chain::Product& product : chain_.products) {
      State& state =
          products_.emplace_back(startAt(0, roundUp(product.streamed.width, kPanelWidth)));
      TensorView* more =
          layout_.inFragments(contract(factors[products_.size() - 1], {0, 1, 2, 4},
                                       operandTile(product.streamed, false), {0, 3, 4, 3}, {4}));
      state.next = add(rescaled(state.before, product.total.degree), more)->accumulateInPlace();
    }
  }

  // The steps in which some element of the block's tile meets each of the chain's conditions.
  std::pair<std::optional<Expr>, std::optional<Expr>> unmaskedSteps() {
    std::optional<Expr> first;
    std::optional<Expr> last;
    for (const Condition& condition : chain_.unmasked) {
      const auto [across, rest] = divideTerms(rename(condition.slack), coordinate(2));
      const auto [down, offset] = divideTerms(rest, coordinate(1));
      if (!across.asConstant() || across == 0 || !down.asConstant() ||
          offset.contains(coordinate(1)) || offset.contains(coordinate(2)))
        continue;
      const Expr most =
          offset + down * (coordinate(1) * tiles_.rows + (down.offset() > 0 ? tiles_.rows - 1 : 0));
      if (across.offset() < 0) {
        const Expr step = floorDiv(most, -across * tiles_.columns) - first_step_;
        last = minOf(last.value_or(step), step);
      } else {
        const Expr step = floorDiv(-floorDiv(most, across), tiles_.columns) - first_step_;
        first = maxOf(first.value_or(step), step);
      }
    }
    return {first, last};
  }

  void carryStates() {
    const auto [first, last] = unmaskedSteps();
    std::vector<State*> states;
    if (chain_.maximum) states.push_back(&maximum_);
    for (std::vector<State>* some : {&sums_, &products_}) {
      for (State& state : *some) states.push_back(&state);
    }
    for (State* state : states) {
      const auto index = [&](const Expr& value, bool is_in_step) {
        return move("index", state->before->sizes(), {{.scalar = value}}, DataType::Int64,
                    is_in_step)
            ->fold();
      };
      if (!first && !last) break;
      TensorView* step = index(loop_.steps().index, true);
      TensorView* is_active = last ? le(step, index(*last, false))->fold() : nullptr;
      if (first) {
        TensorView* has_begun = ge(step, index(*first, false))->fold();
        is_active = last ? bitwiseAnd(is_active, has_begun)->fold() : has_begun;
      }
      state->next = where(is_active, state->next, state->before)->fold();
    }
    for (State* state : states)
      state->last = layout_.inFragments(loop_.carry(state->before, state->next));
    if (first || last) states[0]->last->skipIdleSteps();
    if (!chain_.maximum) return;
    TensorView*& result = totals_[chain_.maximum->node] = maximum_.last;
    if (!chain_.maximum->scaling) return;
    const Stage::Node& scaling = stage_.nodes[*chain_.maximum->scaling];
    result = writer_
                 .defineNode(scaling, {whole(result), operandFor(scaling.operands[1], false)},
                             row_sizes_)
                 ->fold();
  }

  TensorView* finished(const Chain::Total& total, TensorView* value) {
    if (chain_.parts > 1) return value;
    TensorView* scaled = withFactors(total, value);
    if (!total.gate) return scaled;
    const auto [id, closes_if_true] = *total.gate;
    TensorView* gate = spread(layout_.inFragments(
        move("gate", row_sizes_, {operandFor(id, false)}, DataType::Bool, false)));
    return layout_.inFragments(closes_if_true ? where(gate, 0.0, scaled)
                                              : where(gate, scaled, 0.0));
  }

  TensorView* withFactors(const Chain::Total& total, TensorView* value) {
    TensorView* scale = nullptr;
    // NaN, as every term would be, if the maximum is not finite.
    if (total.degree > 0) scale = add(sub(maximum_.last, maximum_.last)->fold(), 1.0)->fold();
    for (const auto& [id, divides] : total.factors) {
      TensorView* factor =
          move("factor", row_sizes_, {operandFor(id, false)}, DataType::Float, false)->fold();
      if (divides) factor = reciprocal(factor)->fold();
      scale = scale != nullptr ? mul(scale, factor)->fold() : factor;
    }
    if (scale == nullptr) return value;
    scale = layout_.inFragments(set(scale));
    return layout_.inFragments(mul(value, value->rank() == 4 ? spread(scale) : scale));
  }

  // It passes through shared memory, to be stored in whole vectors.
  void storeProduct(const Chain::Product& product, TensorView* total) {
    const DataType type = product.result->dtype();
    const int64_t inner = product.strides[1] == 1 ? 1 : 2;
    TensorView* staged =
        castOp(type, finished(product.total, total))->setMemoryType(MemoryType::Shared);
    Axes order = staged->getLogicalDomain();
    if (inner == 1) std::swap(order[2], order[3]);
    layout_.inFragments(staged, inner == 1 ? ParallelType::Unroll : ParallelType::Vectorize);
    staged->setAllocationDomain(order)->padStorage(order[3]->extent().offset(), 8);
    const Operand element{staged,
                          {{coordinate(0), floorDiv(coordinate(1), tiles_.rows),
                            floorMod(coordinate(1), tiles_.rows), coordinate(2)}}};
    TensorView* output =
        move("store", {batches_, rows_, product.streamed.width}, {element}, type, false);
    const BoundFusion& bound = writer_.bound;
    const bool is_aligned =
        bound.partOf(product.result) == nullptr || bound.misalignmentOf(product.result) == 0;
    layout_.asResult(output, inner, is_aligned ? ParallelType::TryVectorize : ParallelType::Unroll);
    writer_.fusion.addOutput(output, {rename(product.strides[0]), rename(product.strides[1]),
                                      rename(product.strides[2])});
  }

  void storeRows(const Stage::Store& store) {
    TensorView* rows =
        move("rows", row_sizes_, {operandFor(store.value, false)}, store.tensor->dtype(), false);
    writer_.fusion.addOutput(layout_.asRows(untile(rows->fold(), 1, rows_)),
                             {rename(store.strides[0]), rename(store.strides[1])});
  }

  KernelWriter& writer_;
  const Stage& stage_;
  const Chain& chain_;
  ChainTiles tiles_;
  ChainLayout layout_;
  Expr batches_, rows_, columns_;
  std::vector<Expr> row_sizes_;
  RecurrenceBuilder loop_;
  Expr first_step_, step_;    // among those of all parts
  Expr row_, column_;         // of the chain, at a tensor's coordinates
  std::vector<int> readers_;  // by node, within a step
  std::vector<bool> follows_scores_ = following(stage_, Kind::Linked);
  std::vector<bool> follows_loads_ = following(stage_, Kind::Load);
  std::vector<std::tuple<Chain::Matrix, bool, TensorView*>> operand_tiles_;
  std::unordered_map<NodeId, TensorView*> values_;
  std::map<std::pair<NodeId, double>, TensorView*> terms_;
  std::unordered_map<NodeId, TensorView*> totals_;
  State maximum_ = {};
  TensorView* candidates_ = nullptr;  // for the maximum
  TensorView* shift_ = nullptr;       // what a step subtracts for the maximum
  TensorView* correction_ = nullptr;
  std::vector<State> sums_;
  std::vector<State> products_;
};

}  // namespace

void writeChain(KernelWriter& writer, const KernelGraph& graph, const ChainTiles& tiles) {
  ChainWriter(writer, graph, tiles).write();
}

}  // namespace fusewright
