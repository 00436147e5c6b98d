#include "kernel_ir/value.h"

#include <absl/container/flat_hash_set.h>

#include "base/error.h"

namespace fusewright::kir {
namespace {

using Kind = ValueNode::Kind;

Value make(ValueNode node) { return std::make_shared<const ValueNode>(std::move(node)); }

// Such a float is a value of `type` already, so rounding it would change nothing.
bool onlyChangesSign(const ValueNode& node, DataType type) {
  return node.kind == Kind::Apply && node.dtype == DataType::Float &&
         (node.opcode == Opcode::Neg || node.opcode == Opcode::Abs) &&
         node.operands[0]->kind == Kind::Cast && node.operands[0]->operands[0]->dtype == type;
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
  if (dtype == DataType::Float && isHalfType(value->dtype)) {
    if (value->kind == Kind::Cast && onlyChangesSign(*value->operands[0], value->dtype))
      return value->operands[0];
    if (value->kind == Kind::Choose &&
        (value->operands[0]->kind == Kind::Cast || value->operands[1]->kind == Kind::Cast)) {
      return choose(value->guard, cast(value->operands[0], dtype), cast(value->operands[1], dtype));
    }
  }
  return make({.kind = Kind::Cast, .dtype = dtype, .operands = {value}});
}

Value apply(Opcode opcode, std::vector<Value> operands, bool approximate) {
  FW_ASSERT(std::ssize(operands) == info(opcode).arity, opcode);
  const DataType type = operands.back()->dtype;
  FW_ASSERT(!isNarrowReal(type), opcode);
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool is_condition = i == 0 && info(opcode).typing == Typing::Select;
    FW_ASSERT(operands[i]->dtype == (is_condition ? DataType::Bool : type), opcode);
  }
  return make({.kind = Kind::Apply,
               .dtype = resultType(opcode, type),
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

}  // namespace fusewright::kir
