#include "base/opcode.h"

#include <array>
#include <limits>

#include "base/error.h"

namespace fusewright {
namespace {

constexpr std::array kOpcodes = {
#define FW_OPCODE(Op, name, arity, typing, continuity) \
  OpcodeInfo{#name, arity, Typing::typing, Continuity::continuity},
#include "base/opcodes.inc"
};

using enum CombinerInfo::Identity;

constexpr std::array kCombiners = {
#define FW_COMBINER(Name, name, merge, order, result, ...) \
  CombinerInfo{#name, CombinerInfo::Result::result, {__VA_ARGS__}},
#include "base/combiners.inc"
};

Number extreme(DataType type, bool highest) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (isFloating(type)) return highest ? kInfinity : -kInfinity;
  if (type == DataType::Bool) return highest;
  if (type == DataType::UInt8) return int64_t{highest ? 255 : 0};
  const int64_t top = std::numeric_limits<int64_t>::max() >> (64 - 8 * sizeOf(type));
  return highest ? top : -top - 1;
}

}  // namespace

const OpcodeInfo& info(Opcode opcode) { return kOpcodes.at(static_cast<size_t>(opcode)); }

DataType resultType(Opcode opcode, DataType operand_type) {
  if (info(opcode).typing == Typing::Predicate) return DataType::Bool;
  if (info(opcode).typing != Typing::Bitcast) return operand_type;
  if (isFloating(operand_type))
    return sizeOf(operand_type) == 4 ? DataType::Int32 : DataType::Int64;
  return sizeOf(operand_type) == 4 ? DataType::Float : DataType::Double;
}

const CombinerInfo& info(Combiner combiner) { return kCombiners.at(static_cast<size_t>(combiner)); }

Opcode opcodeOf(Combiner combiner) {
  switch (combiner) {
    case Combiner::Sum: return Opcode::Add;
    case Combiner::Product: return Opcode::Mul;
    case Combiner::Max: return Opcode::Maximum;
    case Combiner::Min: return Opcode::Minimum;
    default: throw Error(str(combiner, " folds tuples; use Sum, Product, Max or Min"));
  }
}

Number identityOf(Combiner combiner, size_t component, DataType type) {
  const CombinerInfo::Identity identity = info(combiner).identity.at(component);
  if (identity == Lowest || identity == Highest) return extreme(type, identity == Highest);
  return castNumber(int64_t{identity == One ? 1 : 0}, type);
}

}  // namespace fusewright
