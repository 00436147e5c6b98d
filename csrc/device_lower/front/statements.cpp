#include "device_lower/front/statements.h"

#include <algorithm>

#include "base/text.h"
#include "device_lower/front/batch.h"
#include "device_lower/front/held_rows.h"
#include "kernel_ir/combiners.h"
#include "symbolic/slacks.h"

namespace fusewright {
namespace {

using kir::Value;

// Builds the value of an operation's operands, expanding folded tensors on the way.
class ValueBuilder {
 public:
  ValueBuilder(const Frame& frame, Indexer& indexer) : frame_(frame), indexer_(indexer) {}

  // `at` gives the operation's coordinates; the value matters only where `valid` holds.
  Value evaluate(const Operation& operation, Substitution at, const Guard& valid) {
    const std::vector<Operand>& operands = operation.operands;
    const DataType type = operation.outputs[0]->dtype();
    if (operation.kind == Operation::Kind::Pointwise) {
      std::vector<Value> values;
      for (const Operand& each : operands) {
        const bool is_condition = values.empty() && info(operation.opcode).typing == Typing::Select;
        values.push_back(kir::cast(operand(each, at, valid),
                                   is_condition ? DataType::Bool : operation.operand_type));
      }
      return kir::cast(kir::apply(operation.opcode, std::move(values),
                                  frame_.precision.mayApproximate(operation)),
                       type);
    }
    if (operation.kind == Operation::Kind::Gather) {
      const Expr extent = frame_.fusion.resolve(operation.gather_extent);
      const Expr position = lookUp(operation, operand(operands[0], at, valid), extent, valid);
      at[gatheredIndex()] = position;
      return kir::cast(operand(operands[1], at, both(valid, {lessThan(position, extent)})), type);
    }
    const auto piece = [&](const Operand& source) {
      return kir::cast(operand(source, at, valid), type);
    };
    Value result = piece(operands.back());
    for (size_t i = operands.size() - 1; i-- > 0;) {
      result = kir::choose(indexer_.index(validity(operands[i], at)), piece(operands[i]), result);
    }
    return result;
  }

  Value operand(const Operand& source, const Substitution& at, const Guard& valid) {
    if (source.tensor == nullptr) return scalar(source.scalar, at);
    const Read read{source.tensor, coordinatesOf(source, at)};
    const Guard where = both(valid, validity(source, at));
    for (const Known& known : known_[read.tensor]) {
      if (known.coordinates == read.coordinates && known.valid == where) return known.value;
    }
    Value value;
    if (const Operation& definition = *read.tensor->definition(); definition.folded) {
      value = evaluate(definition, atCoordinates(read.coordinates), where);
    } else {
      const kir::Access access = indexer_.read(read);
      value = kir::load(access, frame_.kernel.buffers[access.buffer].dtype, indexer_.index(where));
    }
    known_[read.tensor].push_back({read.coordinates, where, value});
    return value;
  }

  kir::Assign scatter(const Operation& operation, Substitution at) {
    const Value value = operand(operation.operands[2], at, {});
    const Value index = operand(operation.operands[0], at, {});
    const Expr position =
        lookUp(operation, index, frame_.fusion.resolve(operation.gather_extent), {});
    at[gatheredIndex()] = position;
    const Read target{operation.outputs[0], coordinatesOf(operation.operands[1], at)};
    return {{indexer_.read(target)}, {value}, std::move(lookups)};
  }

  std::vector<kir::Lookup> lookups;

 private:
  struct Known {
    std::vector<Expr> coordinates;
    Guard valid;
    Value value;
  };

  std::vector<Expr> coordinatesOf(const Operand& source, const Substitution& at) const {
    std::vector<Expr> coordinates = source.map.coordinates;
    for (Expr& each : coordinates) each = rejoin(substitute(frame_.fusion.resolve(each), at));
    return coordinates;
  }

  Guard validity(const Operand& source, const Substitution& at) const {
    const auto resolve = [&](const Expr& expr) { return frame_.fusion.resolve(expr); };
    return substitute(mapSlacks(source.map.valid, resolve), at);
  }

  Value scalar(const Scalar& source, const Substitution& at) const {
    if (const Number* number = source.asNumber()) return kir::constant(*number, source.dtype());
    if (const Expr* expr = source.asExpr()) {
      return kir::indexValue(indexer_.index(substitute(frame_.fusion.resolve(*expr), at)));
    }
    const std::vector<Fusion::Input>& inputs = frame_.fusion.inputs();
    const auto input = std::ranges::find_if(inputs, [&](const Fusion::Input& each) {
      const auto* candidate = std::get_if<Scalar>(&each);
      return candidate != nullptr && candidate->asParameter() != nullptr &&
             *candidate->asParameter() == *source.asParameter();
    });
    return kir::parameter(input - inputs.begin(), source.dtype());
  }

  Expr lookUp(const Operation& user, const Value& index, const Expr& extent, const Guard& valid) {
    std::vector<std::string>& faults = frame_.kernel.faults;
    const Expr symbol = Expr::symbol(str("g", faults.size()), Expr::Role::Index);
    lookups.push_back({symbol, kir::cast(index, DataType::Int64), extent, indexer_.index(valid),
                       faults.size(), user.scatters()});
    if (user.combines) lookups.back().combines = opcodeOf(user.combiner);
    if (user.role == Operation::Role::Masked) lookups.back().skipped = kSkippedIndex;
    faults.push_back(str(
        user.name, ": an index is negative, or not below the extent of the axis that it indexes"));
    indexer_.bound(symbol, extent + 1);
    return symbol;
  }

  const Frame& frame_;
  Indexer& indexer_;
  std::unordered_map<const TensorView*, std::vector<Known>> known_;
};

// Also of a scan or a sort, which fills its accumulators and then works on them in place.
class ReductionCode {
 public:
  ReductionCode(const Frame& frame, const Operation& operation)
      : frame_(frame),
        operation_(operation),
        result_(frame, operation, Indexer::Extent::ResultOnly),
        depth_(frame.storage.accumulatorDepth(&operation)),
        outer_depth_(frame.nests.placementOf(&operation).computed) {}

  void initialize(OperationCode& code) const {
    for (size_t i = 0; i < operation_.outputs.size(); ++i) {
      if (const Layout* running = frame_.storage.runningTotalOf(operation_.outputs[i]))
        code.before[outer_depth_].push_back(reset(*running, i, outer_depth_));
    }
    kir::Body& body = code.before[depth_];
    if (const Operand* start = operation_.start()) return body.push_back(startingAt(*start));
    for (size_t i = 0; i < operation_.outputs.size(); ++i)
      body.push_back(reset(frame_.storage.accumulatorOf(operation_.outputs[i]), i, depth_));
  }

  void update(OperationCode& code) const {
    Indexer indexer(frame_, operation_, Indexer::Extent::Everything);
    Guard guard = guardOfAccumulator(indexer);
    ValueBuilder builder(frame_, indexer);
    const Substitution at = atCoordinates(ownCoordinates(operation_));
    kir::Assign assignment;
    std::vector<Value> total;
    std::vector<Value> next;
    for (size_t i = 0; i < operation_.outputs.size(); ++i) {
      const kir::Access access = indexer.write(frame_.storage.accumulatorOf(operation_.outputs[i]));
      const DataType type = frame_.kernel.buffers[access.buffer].dtype;
      assignment.targets.push_back(access);
      total.push_back(kir::load(access, type));
      next.push_back(kir::cast(builder.operand(operation_.operands[i], at, {}), type));
    }
    if (Batch batch = batchOfInnermostLoops(code.own_loops); !batch.loops.empty()) {
      batch.element = next[0];
      batch.guard = std::move(guard);
      batch.lookups = std::move(builder.lookups);
      code.inner = foldBatch(frame_.kernel, operation_.combiner, batch);
      return;
    }
    assignment.values = operation_.runsAlongAxis()
                            ? next
                            : kir::combine(operation_.combiner, total, next,
                                           frame_.precision.mayApproximate(operation_));
    assignment.lookups = std::move(builder.lookups);
    code.inner.push_back(kir::guarded(std::move(guard), {std::move(assignment)}));
  }

  void finish(OperationCode& code) const {
    kir::Collective collective{operation_.combiner,
                               {},
                               frame_.storage.collectiveTypes(&operation_),
                               frame_.precision.mayApproximate(operation_)};
    for (const TensorView* output : operation_.outputs)
      collective.buffers.push_back(frame_.storage.accumulatorOf(output).buffer);
    if (operation_.runsAlongAxis() && !hasNoResults())
      (operation_.kind == Operation::Kind::Scan ? writeScan : writeSort)(frame_, operation_, code);
    if (!collective.across.empty() && !hasNoResults())
      code.combination[depth_].push_back({std::move(collective)});
    const bool has_running_total = frame_.storage.runningTotalOf(operation_.outputs[0]) != nullptr;
    if (has_running_total) code.stores[depth_].push_back(foldIntoRunningTotal());
    const size_t depth = has_running_total ? outer_depth_ : depth_;
    for (const TensorView* output : operation_.outputs) {
      const Layout& from = has_running_total ? *frame_.storage.runningTotalOf(output)
                                             : frame_.storage.accumulatorOf(output);
      const Layout& to = frame_.storage.layoutOf(output);
      if (from.buffer == to.buffer || (has_running_total && memoryOf(to) == MemoryType::Local))
        continue;
      code.stores[depth].push_back(overResult(
          guardOfStore(to), kir::assign(result_.write(to), kir::cast(load(from), output->dtype())),
          depth));
    }
  }

 private:
  Value load(const Layout& layout) const {
    return kir::load(result_.write(layout), frame_.kernel.buffers[layout.buffer].dtype);
  }

  Guard guardOfStore(const Layout& layout) const {
    return both(result_.guard(), result_.singleWriter(memoryOf(layout)));
  }

  kir::Stmt reset(const Layout& layout, size_t part, size_t depth) const {
    const DataType type = frame_.kernel.buffers[layout.buffer].dtype;
    const Value identity = kir::constant(operation_.identity(part), type);
    // Registers are set unguarded, so that idle threads bring the identity to a collective.
    return overResult(memoryOf(layout) == MemoryType::Local ? Guard{} : guardOfStore(layout),
                      kir::assign(result_.write(layout), identity), depth);
  }

  kir::Stmt foldIntoRunningTotal() const {
    kir::Assign assignment;
    std::vector<Value> total;
    std::vector<Value> next;
    for (const TensorView* output : operation_.outputs) {
      assignment.targets.push_back(result_.write(*frame_.storage.runningTotalOf(output)));
      total.push_back(load(*frame_.storage.runningTotalOf(output)));
      next.push_back(load(frame_.storage.accumulatorOf(output)));
    }
    assignment.values =
        kir::combine(operation_.combiner, total, next, frame_.precision.mayApproximate(operation_));
    return overResult(guardOfStore(*frame_.storage.runningTotalOf(operation_.outputs[0])),
                      {std::move(assignment)}, depth_);
  }

  MemoryType memoryOf(const Layout& layout) const {
    return frame_.kernel.buffers[layout.buffer].memory;
  }

  Guard guardOfAccumulator(const Indexer& indexer) const {
    const MemoryType memory = memoryOf(frame_.storage.accumulatorOf(operation_.outputs[0]));
    const Guard guard = both(indexer.guard(), indexer.singleWriter(memory));
    return isStoredGloballyOnly()
               ? both(guard, indexer.singleWriter(MemoryType::Global, unreducedBlockTypes()))
               : guard;
  }

  kir::Stmt startingAt(const Operand& start) const {
    const TensorView* output = operation_.outputs[0];
    Indexer indexer = result_;
    ValueBuilder builder(frame_, indexer);
    const Value value = builder.operand(start, atCoordinates(ownCoordinates(operation_)), {});
    return overResult(guardOfAccumulator(result_),
                      {kir::Assign{{result_.write(frame_.storage.accumulatorOf(output))},
                                   {kir::cast(value, output->dtype())},
                                   std::move(builder.lookups)}},
                      depth_);
  }

  // Without loops if the elements are better folded in one by one. Otherwise it sets `own_loops`.
  Batch batchOfInnermostLoops(size_t& own_loops) const {
    Batch batch;
    if (!gainsFromBatches(operation_.combiner) || operation_.operands[1].tensor != nullptr)
      return batch;
    const LoopNests::Placement& placement = frame_.nests.placementOf(&operation_);
    size_t depth = placement.levels.size();
    for (; depth > depth_; --depth) {
      const LoopNests::Level& level = placement.levels[depth - 1];
      kir::For loop = frame_.loops.loop(level.loop);
      const bool is_unrolled = loop.type == ParallelType::Unroll || isVector(loop.type);
      if (!frame_.nests.hasOneMember(level.loop) || !(is_unrolled || isLaunch(loop.type))) break;
      if (!is_unrolled) continue;
      loop.type = ParallelType::Unroll;
      (level.axis->isReduction() ? batch.loops : batch.outer_loops).push_back(std::move(loop));
    }
    if (batch.loops.empty()) return batch;
    own_loops = placement.levels.size() - depth;
    for (const TensorView* output : operation_.outputs)
      batch.totals.push_back(result_.write(frame_.storage.accumulatorOf(output)));
    return batch;
  }

  bool hasNoResults() const {
    return std::ranges::any_of(frame_.nests.placementOf(&operation_).levels,
                               [&](const LoopNests::Level& level) {
                                 return level.axis != nullptr && !level.axis->isReduction() &&
                                        frame_.loops.loop(level.loop).extent == 0;
                               });
  }

  bool isStoredGloballyOnly() const {
    return std::ranges::count(operation_.outputs, MemoryType::Global, &TensorView::getMemoryType) ==
           std::ssize(operation_.outputs);
  }

  std::vector<ParallelType> unreducedBlockTypes() const {
    std::vector<ParallelType> types(kBlockTypes.begin(), kBlockTypes.end());
    std::erase_if(types, [&](ParallelType type) {
      return frame_.nests.levelBoundTo(&operation_, type) != nullptr;
    });
    return types;
  }

  // Within its loops from `first` on that are not reduced.
  kir::Stmt overResult(Guard guard, kir::Stmt stmt, size_t first) const {
    stmt = kir::guarded(std::move(guard), std::move(stmt));
    const LoopNests::Placement& placement = frame_.nests.placementOf(&operation_);
    for (size_t depth = placement.levels.size(); depth-- > first;) {
      kir::For loop = frame_.loops.loop(placement.levels[depth].loop);
      if (placement.levels[depth].axis->isReduction() || isLaunch(loop.type)) continue;
      if (loop.type == ParallelType::Unswitch) loop.type = ParallelType::Serial;
      if (isTile(loop.type)) loop.type = ParallelType::Unroll;
      loop.body.push_back(std::move(stmt));
      stmt = {std::move(loop)};
    }
    return stmt;
  }

  const Frame& frame_;
  const Operation& operation_;
  Indexer result_;
  size_t depth_;
  size_t outer_depth_;
};

kir::Stmt assignment(const Frame& frame, const Operation& operation) {
  const TensorView* output = operation.outputs[0];
  Indexer indexer(frame, operation, Indexer::Extent::Everything);
  const Guard single_writer = both(indexer.singleWriter(output->getMemoryType()),
                                   indexer.firstOfExpanded(frame.storage.layoutOf(output)));
  ValueBuilder builder(frame, indexer);
  const Substitution at = atCoordinates(ownCoordinates(operation));
  if (operation.scatters())
    return kir::guarded(both(indexer.guard(), single_writer), {builder.scatter(operation, at)});
  const Value value = builder.evaluate(operation, at, {});
  return kir::guarded(
      both(indexer.guard(), single_writer),
      {kir::Assign{
          {indexer.write(frame.storage.layoutOf(output))}, {value}, std::move(builder.lookups)}});
}

}  // namespace

OperationCode generate(const Frame& frame, const Operation& operation) {
  OperationCode code;
  const size_t shared = frame.nests.placementOf(&operation).shared;
  const size_t inside = operation.takesRows() ? frame.storage.accumulatorDepth(&operation) : shared;
  for (const TensorView* output : operation.outputs) {
    const kir::BufferId own = frame.storage.layoutOf(output).buffer;
    const kir::BufferId accumulator = frame.storage.accumulatorOf(output).buffer;
    if (output->getMemoryType() != MemoryType::Global && operation.kind != Operation::Kind::Carry)
      code.before[accumulator == own ? inside : shared].push_back({kir::Allocate{own}});
    if (accumulator != own) code.before[inside].push_back({kir::Allocate{accumulator}});
  }
  if (!operation.takesRows()) {
    code.inner.push_back(assignment(frame, operation));
    return code;
  }
  const ReductionCode reduction(frame, operation);
  reduction.initialize(code);
  reduction.update(code);
  reduction.finish(code);
  return code;
}

}  // namespace fusewright
