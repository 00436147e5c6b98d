#include "base/opcode.h"

#include <array>
#include <limits>

namespace fusewright {
namespace {

constexpr std::array kOpcodes = {
#define FW_OPCODE(Op, name, arity, typing, continuity) \
  OpcodeInfo{#name, arity, Typing::typing, Continuity::continuity},
#include "base/opcodes.inc"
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

std::string toString(Combiner combiner) {
  constexpr std::array kNames = {"sum",     "prod",   "max",    "min",
                                 "welford", "maxsum", "argmax", "argmin"};
  return kNames.at(static_cast<size_t>(combiner));
}

Number identityOf(Combiner combiner, size_t component, DataType type) {
  switch (combiner) {
    case Combiner::Product: return castNumber(int64_t{1}, type);
    case Combiner::Max:
    case Combiner::ArgMax: return extreme(type, component == 1);
    case Combiner::MaxSum: return component == 0 ? extreme(type, false) : Number(0.0);

    case Combiner::Min:
    case Combiner::ArgMin: return extreme(type, true);
    default: return castNumber(int64_t{0}, type);
  }
}

}  // namespace fusewright
