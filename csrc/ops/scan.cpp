#include "ops/scan.h"

#include <limits>

#include "base/error.h"
#include "ops/define.h"
#include "ops/pointwise.h"

namespace fusewright {
namespace {

using TensorTuple = std::vector<TensorView*>;

Merge traceMerge(const char* name, const TensorTuple& tuple, const MergeTuples& combine,
                 const std::vector<Number>& identity, Fusion& fusion) {
  const FusionGuard guard(&fusion);
  std::array<TensorTuple, 2> sides;
  std::unordered_map<const TensorView*, size_t> numbers;
  for (TensorTuple& side : sides) {
    for (const TensorView* component : tuple) {
      side.push_back(fusion.defineInput({}, component->dtype(), /*contiguous=*/true));
      numbers.emplace(side.back(), numbers.size());
    }
  }
  const TensorTuple results = combine(sides[0], sides[1]);
  FW_CHECK(results.size() == tuple.size(), name, ": the merge must give ", tuple.size(),
           " tensors, but gave ", results.size());
  for (TensorView* result : results) fusion.addOutput(result);

  Merge merge;
  const auto add = [&](Merge::Step step) {
    merge.steps.push_back(std::move(step));
    return 2 * tuple.size() + merge.steps.size() - 1;
  };
  const auto valueOf = [&](const Operand& operand, DataType type) {
    if (const TensorView* tensor = operand.tensor)
      return tensor->dtype() == type ? numbers.at(tensor) : add({type, {numbers.at(tensor)}});
    FW_CHECK(operand.scalar.asNumber() != nullptr, name, ": the merge uses ", operand.scalar,
             ", which is not a constant; make it a component of the tuple");
    return add({.dtype = type, .constant = castNumber(*operand.scalar.asNumber(), type)});
  };
  for (const Operation* operation : fusion.operations()) {
    const TensorView* result = operation->outputs[0];
    if (numbers.contains(result)) continue;
    const bool moves = operation->kind == Operation::Kind::Move && operation->operands.size() == 1;
    FW_CHECK(result->rank() == 0 && (moves || operation->kind == Operation::Kind::Pointwise), name,
             ": the merge must be pointwise, on its own arguments, but has ", operation->name);
    if (moves) {
      numbers[result] = valueOf(operation->operands[0], result->dtype());
      continue;
    }
    Merge::Step step{resultType(operation->opcode, operation->operand_type), {}, operation->opcode};
    for (const Operand& operand : operation->operands) {
      const bool is_condition = step.operands.empty() && operation->opcode == Opcode::Where;
      step.operands.push_back(
          valueOf(operand, is_condition ? DataType::Bool : operation->operand_type));
    }
    const bool rounds = step.dtype != result->dtype();
    numbers[result] = add(std::move(step));
    if (rounds) numbers[result] = add({result->dtype(), {numbers[result]}});
  }
  for (size_t i = 0; i < tuple.size(); ++i) {
    FW_CHECK(results[i]->dtype() == tuple[i]->dtype(), name, ": component ", i, " is ",
             tuple[i]->dtype(), ", but the merge makes it ", results[i]->dtype());
    merge.results.push_back(numbers.at(results[i]));
    merge.identity.push_back(castNumber(identity[i], tuple[i]->dtype()));
  }
  return merge;
}

TensorTuple defineScan(const char* name, const TensorTuple& tuple, int64_t axis,
                       const MergeTuples& combine, const std::vector<Number>& identity,
                       Fusion* scratch = nullptr) {
  Fusion own;
  return defineAlongAxis(
      {.kind = Operation::Kind::Scan,
       .name = name,
       .merge = std::make_shared<const Merge>(
           traceMerge(name, tuple, combine, identity, scratch != nullptr ? *scratch : own))},
      tuple, axis);
}

template <class Fold>
TensorView* scanTotals(const char* name, TensorView* x, int64_t axis, Fold fold, Number identity) {
  const DataType type = isFloating(nonNull(x, name)->dtype()) ? x->dtype() : DataType::Int64;
  const auto merge = [&](const TensorTuple& a, const TensorTuple& b) -> TensorTuple {
    return {fold(a[0], b[0])};
  };
  return inType(type, defineScan(name, {inType(computeType(type), x)}, axis, merge, {identity})[0]);
}

// The position -1 marks the identity, which an element of the same value must beat.
ValuesAndIndices scanExtremes(const char* name, TensorView* x, int64_t axis, Combiner combiner) {
  const DataType wide = computeType(nonNull(x, name)->dtype());
  const auto merge = [&](const TensorTuple& a, const TensorTuple& b) -> TensorTuple {
    TensorView* wins = combiner == Combiner::Max ? ge(b[0], a[0]) : le(b[0], a[0]);
    wins = bitwiseAnd(bitwiseOr(wins, isnan(b[0])), ge(b[1], 0));
    return {where(wins, b[0], a[0]), where(wins, b[1], a[1])};
  };
  const TensorTuple best = defineScan(name, {inType(wide, x), positionsAlong(x, axis, name)}, axis,
                                      merge, {identityOf(combiner, 0, wide), int64_t{-1}});
  return {inType(x->dtype(), best[0]), inType(DataType::Int64, best[1])};
}

}  // namespace

// -0 + x is x even for a zero.
TensorView* cumsum(TensorView* x, int64_t axis) {
  return scanTotals("cumsum", x, axis, add<TensorView*, TensorView*>, -0.0);
}

TensorView* cumprod(TensorView* x, int64_t axis) {
  return scanTotals("cumprod", x, axis, mul<TensorView*, TensorView*>, 1.0);
}

TensorView* logcumsumexp(TensorView* x, int64_t axis) {
  realComputeType(x, "logcumsumexp");
  return scanTotals("logcumsumexp", x, axis, logaddexp, -std::numeric_limits<double>::infinity());
}

ValuesAndIndices cummax(TensorView* x, int64_t axis) {
  return scanExtremes("cummax", x, axis, Combiner::Max);
}

ValuesAndIndices cummin(TensorView* x, int64_t axis) {
  return scanExtremes("cummin", x, axis, Combiner::Min);
}

std::vector<TensorView*> associativeScan(const std::vector<TensorView*>& tuple, int64_t axis,
                                         const MergeTuples& merge,
                                         const std::vector<Number>& identity, Fusion* scratch) {
  constexpr const char* kName = "associativeScan";
  FW_CHECK(!tuple.empty(), kName, " needs at least one tensor");
  for (TensorView* component : tuple) nonNull(component, kName);
  FW_CHECK(identity.empty() || identity.size() == tuple.size(), kName, ": the identity must have ",
           tuple.size(), " numbers, but has ", identity.size());
  if (!identity.empty()) return defineScan(kName, tuple, axis, merge, identity, scratch);

  // One more component says whether a tuple is there at all, which makes an identity.
  TensorTuple marked = tuple;
  marked.push_back(
      defineMove(tuple[0]->fusion(), "full", tuple[0]->sizes(), {{.scalar = true}}, DataType::Bool)
          ->fold());
  const auto mergeMarked = [&](const TensorTuple& a, const TensorTuple& b) {
    TensorTuple both = merge({a.begin(), a.end() - 1}, {b.begin(), b.end() - 1});
    FW_CHECK(both.size() == tuple.size(), kName, ": the merge must give ", tuple.size(),
             " tensors, but gave ", both.size());
    for (size_t i = 0; i < both.size(); ++i)
      both[i] = where(a.back(), where(b.back(), both[i], a[i]), b[i]);
    both.push_back(bitwiseOr(a.back(), b.back()));
    return both;
  };
  TensorTuple results = defineScan(kName, marked, axis, mergeMarked,
                                   std::vector<Number>(marked.size(), false), scratch);
  results.pop_back();
  return results;
}

}  // namespace fusewright
