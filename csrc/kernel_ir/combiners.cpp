#include "kernel_ir/combiners.h"

#include <array>
#include <limits>

namespace fusewright::kir {
namespace {

using Tuple = std::vector<Value>;

bool isConstant(const Value& value, double expected) {
  return value->kind == ValueNode::Kind::Constant && toDouble(value->constant) == expected;
}

template <Opcode kOpcode>
Tuple mergeBy(const Tuple& a, const Tuple& b, bool approximate) {
  return {apply(kOpcode, {a[0], b[0]}, approximate)};
}

// The order is not defined, so the one instruction that may pick either zero will do.
template <Opcode kOpcode>
Tuple mergeExtreme(const Tuple& a, const Tuple& b, bool /*approximate*/) {
  return mergeBy<kOpcode>(a, b, true);
}

// The order of a sum is not defined, so nothing can rely on how its terms round.
Tuple mergeSum(const Tuple& a, const Tuple& b, bool approximate) {
  const ValueNode& term = *b[0];
  if (term.kind == ValueNode::Kind::Apply && term.opcode == Opcode::Mul && isFloating(term.dtype))
    return {apply(Opcode::Fma, {term.operands[0], term.operands[1], a[0]})};
  return mergeBy<Opcode::Add>(a, b, approximate);
}

void orderWelford(Tuple& a, Tuple& b) {
  const Value swaps =
      apply(Opcode::Where, {apply(Opcode::Eq, {a[2], b[2]}), apply(Opcode::Lt, {b[0], a[0]}),
                            apply(Opcode::Lt, {a[2], b[2]})});
  for (size_t i = 0; i < a.size(); ++i) {
    const Value first = apply(Opcode::Where, {swaps, b[i], a[i]});
    b[i] = apply(Opcode::Where, {swaps, a[i], b[i]});
    a[i] = first;
  }
}

Tuple mergeWelford(const Tuple& a, const Tuple& b, bool /*approximate*/) {
  const bool is_one_element = isConstant(b[2], 1) && isConstant(b[1], 0);

  const DataType real = a[0]->dtype;
  const auto op = [](Opcode opcode, const Value& x, const Value& y) {
    return apply(opcode, {x, y});
  };
  const Value count = op(Opcode::Add, a[2], b[2]);
  const Value delta = op(Opcode::Sub, b[0], a[0]);
  // An infinite mean stays so, where a step towards the other would give NaN.
  const auto moved = [&](const Value& shift) {
    return apply(Opcode::Where, {apply(Opcode::IsInf, {a[0]}), op(Opcode::Add, a[0], b[0]),
                                 op(Opcode::Add, a[0], shift)});
  };
  if (is_one_element) {
    const Value mean = moved(op(Opcode::Mul, delta, shareOf(cast(count, real))));
    return {mean, apply(Opcode::Fma, {delta, op(Opcode::Sub, b[0], mean), a[1]}), count};
  }
  // Against an empty side the other must come through exactly.
  const Value weight =
      apply(Opcode::Where, {op(Opcode::Eq, count, b[2]), constant(1.0, real),
                            op(Opcode::Mul, cast(b[2], real), shareOf(cast(count, real)))});
  const Value shift = op(Opcode::Mul, delta, weight);
  // In this order an empty side's zero comes first. A large delta times the count could overflow,
  // and infinity times zero is NaN.
  const Value squares = apply(
      Opcode::Fma, {op(Opcode::Mul, shift, cast(a[2], real)), delta, op(Opcode::Add, a[1], b[1])});
  return {moved(shift), squares, count};
}

Tuple mergeMaxSum(const Tuple& a, const Tuple& b, bool /*approximate*/) {
  const Value highest = apply(Opcode::Maximum, {a[0], b[0]}, /*approximate=*/true);
  const Value pivot = pivotOf(highest);
  const auto rescaled = [&](const Tuple& side) {
    return apply(Opcode::Mul, {side[1], weightOf(side[0], pivot)});
  };
  return {highest, apply(Opcode::Add, {rescaled(a), rescaled(b)})};
}

template <Opcode kBetter>
Tuple mergeArg(const Tuple& a, const Tuple& b, bool /*approximate*/) {
  const auto either = [](const Value& x, const Value& y) {
    return apply(Opcode::BitwiseOr, {x, y});
  };
  const Value earlier = apply(Opcode::Lt, {b[1], a[1]});
  Value wins = either(apply(kBetter, {b[0], a[0]}),
                      apply(Opcode::BitwiseAnd, {apply(Opcode::Eq, {b[0], a[0]}), earlier}));
  if (isFloating(a[0]->dtype)) {
    const Value over_nan = either(apply(Opcode::Eq, {a[0], a[0]}), earlier);
    wins = apply(Opcode::Where, {apply(Opcode::IsNan, {b[0]}), over_nan, wins});
  }
  return {apply(Opcode::Where, {wins, b[0], a[0]}), apply(Opcode::Where, {wins, b[1], a[1]})};
}

struct Arithmetic {
  Tuple (*merge)(const Tuple&, const Tuple&, bool approximate);
  void (*order)(Tuple&, Tuple&);
};

const Arithmetic& arithmeticOf(Combiner combiner) {
  static constexpr std::array kTable = {
#define FW_COMBINER(Name, name, merge, order, ...) Arithmetic{merge, order},
#include "base/combiners.inc"
  };
  return kTable.at(static_cast<size_t>(combiner));
}

}  // namespace

Tuple loadTuple(const Kernel& kernel, const std::vector<BufferId>& buffers, const Expr& index,
                const Guard& guard) {
  Tuple tuple;
  tuple.reserve(buffers.size());
  for (const BufferId id : buffers)
    tuple.push_back(load({id, index}, kernel.buffers[id].dtype, guard));
  return tuple;
}

Stmt storeTuple(const std::vector<BufferId>& buffers, const Expr& index, Tuple tuple) {
  Assign assignment{.values = std::move(tuple)};
  for (const BufferId id : buffers) assignment.targets.push_back({id, index});
  return {std::move(assignment)};
}

Tuple combine(Combiner combiner, const Tuple& total, const Tuple& next, bool approximate) {
  return arithmeticOf(combiner).merge(total, next, approximate);
}

Tuple combineAlike(Combiner combiner, Tuple own, Tuple other, bool approximate) {
  if (const auto order = arithmeticOf(combiner).order) order(own, other);
  return combine(combiner, own, other, approximate);
}

// An error in its last place moves a mean by as little, relative to the deviations.
Value shareOf(const Value& count) {
  return apply(Opcode::Reciprocal, {count}, /*approximate=*/true);
}

Value pivotOf(const Value& maximum) {
  const Value lowest = constant(-std::numeric_limits<double>::infinity(), maximum->dtype);
  return apply(Opcode::Where,
               {apply(Opcode::Eq, {maximum, lowest}), constant(0.0, maximum->dtype), maximum});
}

// The fast exponential loses digits only in terms that are too small to matter beside the 1 that
// the maximum adds, so it serves results of any type.
Value weightOf(const Value& x, const Value& pivot) {
  return apply(Opcode::ExpFlushed, {apply(Opcode::Sub, {x, pivot})}, /*approximate=*/true);
}

}  // namespace fusewright::kir
