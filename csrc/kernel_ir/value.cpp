#include "kernel_ir/value.h"

#include <absl/container/flat_hash_set.h>

#include "base/error.h"

namespace fusewright::kir {
namespace {

using Kind = ValueNode::Kind;

Value make(ValueNode node) { return std::make_shared<const ValueNode>(std::move(node)); }

bool isConstant(const Value& value, double expected) {
  return value->kind == Kind::Constant && toDouble(value->constant) == expected;
}

// Two threads that exchange tuples must get the same bits, so the pair is put in a fixed order.
void orderWelfordPair(std::vector<Value>& a, std::vector<Value>& b) {
  const Value swaps =
      apply(Opcode::Where, {apply(Opcode::Eq, {a[2], b[2]}), apply(Opcode::Lt, {b[0], a[0]}),
                            apply(Opcode::Lt, {a[2], b[2]})});
  for (size_t i = 0; i < a.size(); ++i) {
    const Value first = apply(Opcode::Where, {swaps, b[i], a[i]});
    b[i] = apply(Opcode::Where, {swaps, a[i], b[i]});
    a[i] = first;
  }
}

std::vector<Value> combineWelford(std::vector<Value> a, std::vector<Value> b) {
  const bool is_one_element = isConstant(b[2], 1) && isConstant(b[1], 0);
  if (!is_one_element) orderWelfordPair(a, b);
  const DataType real = a[0]->dtype;
  const auto op = [](Opcode opcode, const Value& x, const Value& y) {
    return apply(opcode, {x, y});
  };
  const Value count = op(Opcode::Add, a[2], b[2]);
  const Value delta = op(Opcode::Sub, b[0], a[0]);
  if (is_one_element) {
    const Value mean = op(Opcode::Add, a[0], apply(Opcode::Div, {delta, cast(count, real)}));
    return {mean, apply(Opcode::Fma, {delta, op(Opcode::Sub, b[0], mean), a[1]}), count};
  }
  // Two empty sides would give 0 / 0.
  const Value divisor = op(Opcode::Maximum, count, constant(int64_t{1}, count->dtype));
  const Value shift =
      op(Opcode::Mul, delta, apply(Opcode::Div, {cast(b[2], real), cast(divisor, real)}));
  const Value squares = apply(
      Opcode::Fma, {op(Opcode::Mul, delta, cast(a[2], real)), shift, op(Opcode::Add, a[1], b[1])});
  return {op(Opcode::Add, a[0], shift), squares, count};
}

std::vector<Value> combineArg(Opcode better, const std::vector<Value>& a,
                              const std::vector<Value>& b) {
  const auto either = [](const Value& x, const Value& y) {
    return apply(Opcode::BitwiseOr, {x, y});
  };
  const Value earlier = apply(Opcode::Lt, {b[1], a[1]});
  Value wins = either(apply(better, {b[0], a[0]}),
                      apply(Opcode::BitwiseAnd, {apply(Opcode::Eq, {b[0], a[0]}), earlier}));
  if (isFloating(a[0]->dtype)) {
    const Value over_nan = either(apply(Opcode::Eq, {a[0], a[0]}), earlier);
    wins = apply(Opcode::Where, {apply(Opcode::IsNan, {b[0]}), over_nan, wins});
  }
  return {apply(Opcode::Where, {wins, b[0], a[0]}), apply(Opcode::Where, {wins, b[1], a[1]})};
}

}  // namespace

Value constant(const Number& number, DataType dtype) {
  return make({.kind = Kind::Constant, .dtype = dtype, .constant = castNumber(number, dtype)});
}

Value parameter(size_t input, DataType dtype) {
  return make({.kind = Kind::Parameter, .dtype = dtype, .input = input});
}

Value indexValue(const Expr& index) {
  if (const auto value = index.asConstant()) return constant(*value, DataType::Int64);
  return make({.kind = Kind::Index, .dtype = DataType::Int64, .index = index});
}

Value load(Access access, DataType dtype, Guard guard) {
  return make(
      {.kind = Kind::Load, .dtype = dtype, .access = std::move(access), .guard = std::move(guard)});
}

Value cast(const Value& value, DataType dtype) {
  if (value->dtype == dtype) return value;
  if (value->kind == Kind::Constant) return constant(value->constant, dtype);
  return make({.kind = Kind::Cast, .dtype = dtype, .operands = {value}});
}

Value apply(Opcode opcode, std::vector<Value> operands, bool approximate) {
  FW_ASSERT(std::ssize(operands) == info(opcode).arity, opcode);
  const DataType type = operands.back()->dtype;
  FW_ASSERT(!isHalfType(type), opcode);
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool is_condition = i == 0 && info(opcode).typing == Typing::Select;
    FW_ASSERT(operands[i]->dtype == (is_condition ? DataType::Bool : type), opcode);
  }
  return make({.kind = Kind::Apply,
               .dtype = info(opcode).typing == Typing::Predicate ? DataType::Bool : type,
               .operands = std::move(operands),
               .opcode = opcode,
               .approximate = approximate && type == DataType::Float});
}

Value choose(Guard guard, const Value& where_true, const Value& where_false) {
  FW_ASSERT(where_true->dtype == where_false->dtype);
  if (guard.empty()) return where_true;
  return make({.kind = Kind::Choose,
               .dtype = where_true->dtype,
               .operands = {where_true, where_false},
               .guard = std::move(guard)});
}

std::vector<const ValueNode*> nodesOf(const std::vector<Value>& roots) {
  std::vector<const ValueNode*> order;
  absl::flat_hash_set<const ValueNode*> seen;
  std::vector<std::pair<const ValueNode*, size_t>> path;  // each with its next operand
  for (const Value& root : roots) {
    if (seen.insert(root.get()).second) path.emplace_back(root.get(), 0);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next == node->operands.size()) {
        order.push_back(node);
        path.pop_back();
      } else if (const ValueNode* operand = node->operands[next++].get();
                 seen.insert(operand).second) {
        path.emplace_back(operand, 0);
      }
    }
  }
  return order;
}

std::vector<Value> combine(Combiner combiner, const std::vector<Value>& total,
                           const std::vector<Value>& next, bool approximate) {
  const auto plain = [&](Opcode opcode) {
    return std::vector{apply(opcode, {total[0], next[0]}, approximate)};
  };
  switch (combiner) {
    case Combiner::Sum: return plain(Opcode::Add);
    case Combiner::Product: return plain(Opcode::Mul);
    case Combiner::Max: return plain(Opcode::Maximum);
    case Combiner::Min: return plain(Opcode::Minimum);
    case Combiner::Welford: return combineWelford(total, next);
    case Combiner::ArgMax: return combineArg(Opcode::Gt, total, next);
    case Combiner::ArgMin: return combineArg(Opcode::Lt, total, next);
  }
  FW_BUG("unknown combiner");
}

}  // namespace fusewright::kir
